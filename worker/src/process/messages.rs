//! The messages between the worker and a keeper. Descriptors travel beside the bytes.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use bincode::{Decode, Encode};
use pi_sbx_protocol::{Frame, encode};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(4));

#[derive(Encode, Decode)]
pub enum KeeperRequest {
    /// Starts a program. Its descriptors come with it.
    Run(Launch),
    /// Ends the program and all that it started.
    Kill,
    /// The call is over, and what still runs is a background job. With the output's reading end, if
    /// it is still open.
    Release { with_output: bool },
}

#[derive(Encode, Decode)]
pub struct Launch {
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// Each entry is `NAME=value`.
    pub environment: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
    /// For each descriptor, the numbers under which the program finds it.
    pub numbers: Vec<Vec<RawFd>>,
    /// The path of a terminal, which becomes its controlling one and its three standard streams.
    pub terminal: Option<Vec<u8>>,
}

#[derive(Encode, Decode)]
pub enum KeeperReport {
    Started { pid: i32 },
    NoDirectory { errno: i32 },
    NotStarted { errno: i32 },
    Exited { status: ExitStatus, left_jobs: bool },
    Killed { survivors: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    /// The exit code as a shell reports it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl Frame for KeeperRequest {
    /// This limit is above what Linux takes as a program's arguments and environment.
    const MAX_BYTES: usize = 7 << 20;
}

impl Frame for KeeperReport {
    const MAX_BYTES: usize = 32;
}

pub fn report(mut socket: &UnixStream, report: &KeeperReport) -> io::Result<()> {
    let mut wire = Vec::new();
    encode(report, &mut wire).map_err(io::Error::other)?;
    socket.write_all(&wire)
}

pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

pub fn receive(socket: impl AsFd, bytes: &mut [u8], fds: &mut impl Extend<OwnedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok(received.bytes)
}
