//! The signals that this process passes on to its program.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::ptr;
use std::task::Poll;

use pi_sbx_protocol::Signal;
use tokio::signal::unix::{self, SignalKind, signal};

const ALL: [(i32, Received); 7] = [
    (libc::SIGHUP, Received::Signal(Signal::Hangup)),
    (libc::SIGINT, Received::Signal(Signal::Interrupt)),
    (libc::SIGQUIT, Received::Signal(Signal::Quit)),
    (libc::SIGTERM, Received::Signal(Signal::Terminate)),
    (libc::SIGUSR1, Received::Signal(Signal::User1)),
    (libc::SIGUSR2, Received::Signal(Signal::User2)),
    (libc::SIGWINCH, Received::Resize),
];

#[derive(Clone, Copy)]
pub enum Received {
    Signal(Signal),
    Resize,
}

pub struct Signals(Vec<(i32, Received, unix::Signal)>);

impl Signals {
    pub fn listen() -> Self {
        let wanted = ALL.into_iter().filter(|(number, _)| *number != libc::SIGHUP || !is_under_nohup());
        Self(
            wanted
                .filter_map(|(number, meaning)| {
                    Some((number, meaning, signal(SignalKind::from_raw(number)).ok()?))
                })
                .collect(),
        )
    }

    /// The next one, with its number. It is safe to cancel.
    pub async fn next(&mut self) -> (i32, Received) {
        poll_fn(|cx| {
            let mut all = self.0.iter_mut();
            let received = all.find_map(|(number, meaning, stream)| {
                stream.poll_recv(cx).is_ready().then_some((*number, *meaning))
            });
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// For when there is no program to take a signal. Returns the status of one that it would have ended.
    pub async fn until_fatal(&mut self) -> u8 {
        loop {
            if let (number, Received::Signal(_)) = self.next().await {
                return 128 + number as u8;
            }
        }
    }
}

#[expect(unsafe_code, reason = "no safe call tells whether a signal is ignored")]
fn is_under_nohup() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action it only fills in `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(libc::SIGHUP, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
