//! Sends the worker's output through a chain of other processes, where a sandbox caps the output of each.
//!
//! A reader copies nothing. It lends the worker its standard output, and exits when the worker is done with that.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use pi_sbx_protocol::{ReaderRequest, limits};
use rustix::process::{self, DumpableBehavior, Pid, Signal, set_dumpable_behavior};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::stdio::dup2_stderr;
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWriteExt, Interest, copy_buf};
use tokio::net::unix::pipe;

use crate::os;
use crate::process::{receive_with_descriptors, send_with_descriptors};

pub struct Readers {
    /// A process that only keeps the worker's program at hand, since a command may remove or replace its
    /// file. The worker's own entry in `/proc` is closed to others.
    holder: Pid,
}

impl Readers {
    /// # Safety
    /// The process must have one thread.
    pub unsafe fn start() -> io::Result<Self> {
        let worker = process::getpid();
        let hold = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            // SAFETY: this is a forked copy, which uses no descriptor and never returns.
            unsafe { os::close_all_but(&[]) };
            dup2_stderr(os::null()?)?;
            // Only now, when it has nothing of the channel.
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            while process::getppid() == Some(worker) {
                rustix::event::pause();
            }
            Ok(())
        };
        // SAFETY: the caller has no other thread.
        Ok(Self { holder: unsafe { os::fork(hold) }? })
    }

    /// Carries `output` until its end. The requests for readers go to `controller`.
    pub async fn carry(
        &self,
        mut output: impl AsyncBufRead + Unpin,
        mut controller: pipe::Sender,
    ) -> io::Result<()> {
        loop {
            // They are dropped in the reverse order, so that a reader's output has ended when it exits.
            let (_lifeline, mut lent) = self.next(&mut controller).await?;
            if copy_buf(&mut (&mut output).take(limits::READER_BYTES), &mut lent).await?
                < limits::READER_BYTES
            {
                return Ok(());
            }
        }
    }

    /// Asks for a reader. Returns what keeps it running, and its standard output.
    async fn next(&self, controller: &mut pipe::Sender) -> io::Result<(OwnedFd, pipe::Sender)> {
        let request = ReaderRequest {
            pid: self.holder.as_raw_pid().unsigned_abs(),
            socket: random()?,
            token: random()?,
        };
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(request.socket_name())?)?;
        socket.set_nonblocking(true)?;
        let socket = tokio::net::UnixDatagram::from_std(socket)?;
        controller.write_all(request.to_string().as_bytes()).await?;
        loop {
            let (mut token, mut descriptors) = ([0; ReaderRequest::TOKEN_BYTES], Vec::new());
            let receive = || receive_with_descriptors(&socket, &mut token, &mut descriptors);
            socket.async_io(Interest::READABLE, receive).await?;
            if token == request.token_text().as_bytes()
                && let Ok([lifeline, lent]) = <[OwnedFd; 2]>::try_from(descriptors)
            {
                rustix::io::write(&lifeline, &[0])?;
                os::set_nonblocking(&lent)?;
                return Ok((lifeline, pipe::Sender::from_owned_fd_unchecked(lent)?));
            }
        }
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        process::kill_process(self.holder, Signal::KILL).ok();
        process::waitpid(Some(self.holder), process::WaitOptions::empty()).ok();
    }
}

fn random() -> io::Result<u128> {
    let mut bytes = [0; 16];
    // The kernel fills so few bytes whole.
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(u128::from_ne_bytes(bytes))
}

/// A reader's whole life. It fails if the worker does not take it.
pub fn lend_output(socket_name: &str) -> io::Result<()> {
    // Commands run as the same user, and could otherwise open the streams in `/proc`.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut token = [0; ReaderRequest::TOKEN_BYTES];
    io::stdin().read_exact(&mut token)?;
    let socket = UnixDatagram::unbound()?;
    socket.connect_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    let (mut watched, lifeline) = io::pipe()?;
    send_with_descriptors(&socket, &token, &[lifeline.as_fd(), io::stdout().as_fd()])?;
    drop(lifeline);
    match io::copy(&mut watched, &mut io::sink())? {
        0 => Err(io::Error::other("the worker did not take this reader")),
        _ => Ok(()),
    }
}
