//! The worker's ends of a program's standard streams.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use pi_sbx_protocol::WindowSize;
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use tokio::net::unix::pipe;

use crate::os;
use crate::process::Stdio;

pub struct Streams {
    pub input: pipe::Sender,
    pub stdout: pipe::Receiver,
    /// There is none if it goes with stdout, as on a terminal.
    pub stderr: Option<pipe::Receiver>,
    pub window: Option<Window>,
}

/// The program's side of a terminal. While it is open, the worker's side does not end.
pub struct Window(OwnedFd);

impl Streams {
    pub fn pipes(merges_output: bool) -> io::Result<(Self, Stdio)> {
        let ((its_input, input), (stdout, its_stdout)) = (io::pipe()?, io::pipe()?);
        let (stderr, its_stderr) = match merges_output {
            true => (None, its_stdout.try_clone()?),
            false => io::pipe().and_then(|(ours, its)| Ok((Some(receiver(ours)?), its)))?,
        };
        let stdio = Stdio::Apart([its_input.into(), its_stdout.into(), its_stderr.into()]);
        Ok((Self { input: sender(input)?, stdout: receiver(stdout)?, stderr, window: None }, stdio))
    }

    pub fn terminal(size: WindowSize) -> io::Result<(Self, Stdio)> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        let path = ptsname(&master, Vec::new())?;
        let window = Window(open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?);
        window.resize(size);
        let mut modes = tcgetattr(&window.0)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&window.0, OptionalActions::Now, &modes)?;
        let (input, stdout) = (sender(master.try_clone()?)?, receiver(master)?);
        Ok((Self { input, stdout, stderr: None, window: Some(window) }, Stdio::Terminal(path.into_bytes())))
    }
}

impl Window {
    pub fn resize(&self, WindowSize { rows, columns }: WindowSize) {
        tcsetwinsize(&self.0, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).ok();
    }
}

/// Tokio's pipes only read and write, and so serve for a terminal too.
fn sender(descriptor: impl AsFd + Into<OwnedFd>) -> io::Result<pipe::Sender> {
    os::set_nonblocking(&descriptor)?;
    pipe::Sender::from_owned_fd_unchecked(descriptor.into())
}

fn receiver(descriptor: impl AsFd + Into<OwnedFd>) -> io::Result<pipe::Receiver> {
    os::set_nonblocking(&descriptor)?;
    pipe::Receiver::from_owned_fd_unchecked(descriptor.into())
}
