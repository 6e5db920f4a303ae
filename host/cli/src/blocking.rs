//! Reads and writes on descriptors that other programs share, and whose flags must therefore stay as they are.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// No bytes mean the end.
pub fn read(from: impl AsFd, bytes: usize) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; bytes];
    let read = patiently(from.as_fd(), PollFlags::IN, || rustix::io::read(&from, &mut buffer[..]));
    buffer.truncate(read?);
    Ok(buffer)
}

pub fn wait_for_input(from: impl AsFd) {
    while poll(&mut [PollFd::new(&from, PollFlags::IN)], None) == Err(Errno::INTR) {}
}

pub fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[patiently(to.as_fd(), PollFlags::OUT, || rustix::io::write(&to, bytes))?..];
    }
    Ok(())
}

/// Waits where a parent, such as Node, has made the descriptor non-blocking.
fn patiently(
    descriptor: BorrowedFd,
    event: PollFlags,
    mut attempt: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&descriptor, event)], None),
            Err(Errno::INTR) => {}
            done => return Ok(done?),
        }
    }
}
