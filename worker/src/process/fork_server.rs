//! A small process, split off before the worker has threads, that forks keepers on request.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions, setsid, wait, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::messages::{self, KeeperReport};
use super::{binding, keeper};
use crate::os::{self, Signals};

/// How long the worker waits for its keepers at exit. It exceeds the time that a keeper spends on a kill.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ForkServer {
    pid: Pid,
    /// A pipe that every keeper sees close, however the worker ends. Nothing is ever read from it.
    lifeline: Option<PipeWriter>,
}

impl ForkServer {
    /// Starts the fork server. It also returns the socket on which to ask for keepers.
    ///
    /// # Safety
    /// The process must have one thread.
    pub unsafe fn start() -> io::Result<(Self, UnixStream)> {
        let (requests, theirs) = UnixStream::pair()?;
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the caller has no other thread.
        let pid = unsafe { os::fork(|| run(&theirs, &watched)) }?;
        Ok((Self { pid, lifeline: Some(lifeline) }, requests))
    }

    /// Makes every keeper kill its background jobs, which otherwise only get SIGHUP.
    pub fn kill_jobs(&mut self) {
        if let Some(lifeline) = &mut self.lifeline {
            lifeline.write_all(&[0]).ok();
        }
    }

    /// Makes every keeper end its program.
    pub fn close(&mut self) {
        self.lifeline = None;
    }
}

impl Drop for ForkServer {
    /// Waits for the keepers, so that a worker that has gone has left no command and no zombie.
    fn drop(&mut self) {
        self.close();
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while matches!(waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(500));
        }
    }
}

fn run(requests: &UnixStream, lifeline: &PipeReader) -> io::Result<()> {
    // Keepers must outlive a signal to the worker's group, to clean up after it.
    Signals::all().block();
    setsid()?;
    binding::enforce()?;
    rustix::thread::set_name(c"pi-sbx-keeper").ok();
    // SAFETY: this is a forked copy, which uses these two alone and never returns.
    unsafe { os::close_all_but(&[requests.as_raw_fd(), lifeline.as_raw_fd()]) };
    let null = os::null()?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    drop(null);
    // The kernel then reaps the keepers.
    os::ignore_signal(libc::SIGCHLD);

    loop {
        let mut events = [PollFd::new(requests, PollFlags::IN), PollFd::new(lifeline, PollFlags::IN)];
        os::wait_for(&mut events, None)?;
        let mut sockets = Vec::new();
        if !events[1].revents().is_empty() || messages::receive(requests, &mut [0], &mut sockets)? == 0 {
            break;
        }
        for socket in sockets.into_iter().map(UnixStream::from) {
            let keep = || {
                // SAFETY: the copy never returns to the owner of this descriptor.
                unsafe { libc::close(requests.as_raw_fd()) };
                keeper::run(&socket, lifeline.as_fd())
            };
            // SAFETY: the fork server starts no thread.
            if let Err(error) = unsafe { os::fork(keep) } {
                let errno = error.raw_os_error().unwrap_or_default();
                messages::report(&socket, &KeeperReport::NotStarted { errno }).ok();
            }
        }
    }
    while wait(WaitOptions::empty()).is_ok() {}
    Ok(())
}
