//! The signals that this process passes on to its program.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::ptr;
use std::task::Poll;
use std::time::Duration;

use pi_sbx_protocol::Signal;
use rustix::process::{self as system, getpid, kill_process};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::timeout;

/// Enough for a control frame to leave this process.
const FLUSH_TIME: Duration = Duration::from_millis(50);
const ALL: [(i32, Received); 8] = [
    (libc::SIGHUP, Received::Signal(Signal::Hangup)),
    (libc::SIGINT, Received::Signal(Signal::Interrupt)),
    (libc::SIGQUIT, Received::Signal(Signal::Quit)),
    (libc::SIGTERM, Received::Signal(Signal::Terminate)),
    (libc::SIGUSR1, Received::Signal(Signal::User1)),
    (libc::SIGUSR2, Received::Signal(Signal::User2)),
    (libc::SIGTSTP, Received::Signal(Signal::Stop)),
    (libc::SIGWINCH, Received::Resize),
];

#[derive(Clone, Copy)]
pub enum Received {
    Signal(Signal),
    Resize,
}

pub struct Signals {
    streams: Vec<(i32, Received, unix::Signal)>,
    was_interrupted: bool,
}

impl Signals {
    pub fn listen() -> Self {
        // As under nohup, or in a script's background job.
        let wanted = ALL.into_iter().filter(|(number, _)| !is_ignored(*number));
        let streams = wanted.filter_map(|(number, meaning)| {
            Some((number, meaning, signal(SignalKind::from_raw(number)).ok()?))
        });
        Self { streams: streams.collect(), was_interrupted: false }
    }

    /// The next one, with its number. It is safe to cancel.
    pub async fn next(&mut self) -> (i32, Received) {
        let (number, meaning) = poll_fn(|cx| {
            let mut all = self.streams.iter_mut();
            let received = all.find_map(|(number, meaning, stream)| {
                stream.poll_recv(cx).is_ready().then_some((*number, *meaning))
            });
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.was_interrupted |= number == libc::SIGINT;
        (number, meaning)
    }

    /// For when there is no program to take a signal. Returns the status of one that it would have ended.
    pub async fn until_fatal(&mut self) -> u8 {
        loop {
            match self.next().await {
                (_, Received::Signal(Signal::Stop)) => suspend().await,
                (number, Received::Signal(_)) => return 128 + number as u8,
                (_, Received::Resize) => {}
            }
        }
    }

    /// Dies of Ctrl-C, if that was pressed. Only then does a shell leave its loop or its script too.
    #[expect(unsafe_code, reason = "Tokio cannot remove its handler")]
    pub fn end_by_interrupt(&self) {
        if self.was_interrupted {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
            kill_process(getpid(), system::Signal::INT).ok();
        }
    }
}

/// Stops this process, as Ctrl-Z would have, and returns once it is continued.
pub async fn suspend() {
    // A wrapper in the same job stops at once, so the shell may continue the job before this process has stopped.
    let Ok(mut continued) = signal(SignalKind::from_raw(libc::SIGCONT)) else { return };
    if timeout(FLUSH_TIME, continued.recv()).await.is_err() {
        kill_process(getpid(), system::Signal::STOP).ok();
    }
}

#[expect(unsafe_code, reason = "no safe call tells whether a signal is ignored")]
fn is_ignored(number: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action it only fills in `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(number, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
