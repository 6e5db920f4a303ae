//! The controller's end of a channel. It checks every frame, and disconnects at the first violation.

mod call;
mod ledger;

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use tokio_util::codec::FramedRead;

pub use call::{Answer, Call, CallEvent, Upload};
use ledger::Ledger;
pub use ledger::Violation;

use crate::{
    Codec, FrameError, FromWorker, Open, Outbox, PROTOCOL_REVISION, Request, ToWorker, WorkerInfo, limits,
};

/// Why a channel ended.
#[derive(Debug, thiserror::Error)]
pub enum Loss {
    #[error("the channel closed")]
    Closed,
    #[error("the channel closed in the middle of a message")]
    Cut,
    #[error("the channel failed: {0}")]
    Io(io::Error),
    #[error("the worker has not answered for {} s", .0.as_secs_f32())]
    Silent(Duration),
    /// The worker's own words.
    #[error("{0}")]
    NotReady(String),
    #[error("the worker broke the protocol: {0}")]
    Violation(#[from] Violation),
}

impl From<FrameError> for Loss {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Io(error) => Self::Io(error),
            FrameError::Cut => Self::Cut,
            other => Violation::Frame(other).into(),
        }
    }
}

/// Why a call was not sent.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the channel to the sandbox is closed")]
    Closed,
    #[error("{} calls are already running, which is the limit; wait for some to finish", limits::CALLS)]
    TooManyCalls,
    #[error("its parameters are over the limit of {} MiB; split it up", limits::REQUEST_FRAME_BYTES >> 20)]
    ParametersTooLarge,
    #[error("its text is over the limit of {} MiB; split it up", limits::FILE_BYTES >> 20)]
    BodyTooLarge,
    #[error(
        "the sandbox's own pi-sbx-worker is too old for it; replace that with the one that `pi-sbx worker export` writes"
    )]
    WorkerTooOld,
}

/// Starts calls. They make progress while their [`ClientIo`] is run.
#[derive(Clone)]
pub struct Client {
    ledger: Arc<Mutex<Ledger>>,
    outbox: Outbox<ToWorker>,
    revision: u32,
}

impl Client {
    /// Opens a channel whose greeting has been read. `heartbeat` is the time between pings.
    pub fn open<R, W>(
        frames: FramedRead<R, Codec<FromWorker>>,
        writer: W,
        open: Open,
        heartbeat: Duration,
    ) -> (Self, ClientIo<R>)
    where
        W: AsyncWrite + Send + Unpin + 'static,
    {
        let (outbox, writing) = Outbox::new(writer);
        let client = Self { ledger: Arc::default(), outbox, revision: PROTOCOL_REVISION };
        client.control(&ToWorker::Open(open));
        let mut ticks = interval_at(Instant::now() + heartbeat, heartbeat);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let session = ClientIo {
            client: client.clone(),
            frames,
            writing: Some(Box::pin(writing)),
            ticks,
            silent_ticks: 0,
            unanswered_pings: 0,
        };
        (client, session)
    }

    /// A client that refuses what a worker of this revision does not know.
    pub fn for_revision(self, revision: u32) -> Self {
        Self { revision, ..self }
    }

    /// Sends a call, once. Its body follows through [`Call::upload`].
    pub fn call(&self, request: Request) -> Result<Call, Refusal> {
        if request.body_bytes as usize > limits::FILE_BYTES {
            return Err(Refusal::BodyTooLarge);
        }
        if request.tool.revision() > self.revision {
            return Err(Refusal::WorkerTooOld);
        }
        let mut ledger = self.ledger();
        let (id, events, credit) = ledger.open(&request.tool)?;
        if self.outbox.control(&ToWorker::Call { id, request }).is_err() {
            ledger.forget(id);
            return Err(Refusal::ParametersTooLarge);
        }
        Ok(Call::new(id, self.clone(), events, credit))
    }

    pub fn close_and_kill_jobs(&self) {
        self.control(&ToWorker::CloseAndKillJobs);
    }

    /// Sends a control frame, which is always below the size limit.
    fn control(&self, frame: &ToWorker) {
        self.outbox.control(frame).expect("a control frame is far below the frame limit");
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The channel's I/O and heartbeat. Dropping it ends every call.
pub struct ClientIo<R> {
    client: Client,
    frames: FramedRead<R, Codec<FromWorker>>,
    /// `None` once a write has failed.
    writing: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
    ticks: Interval,
    silent_ticks: u32,
    unanswered_pings: u32,
}

impl<R: AsyncRead + Unpin> ClientIo<R> {
    /// Waits until the worker takes calls.
    pub async fn ready(&mut self, on_initializing: impl FnOnce()) -> Result<WorkerInfo, Loss> {
        let mut on_initializing = Some(on_initializing);
        loop {
            match self.next_frame().await? {
                FromWorker::Initializing => on_initializing.take().ok_or(Violation::OutOfTurn)?(),
                FromWorker::Ready(info) => return Ok(ledger::checked_info(info)?),
                FromWorker::NotReady { reason } => return Err(Loss::NotReady(reason)),
                _ => return Err(Violation::OutOfTurn.into()),
            }
        }
    }

    /// Serves calls until the channel is lost. It is safe to cancel and to call again.
    pub async fn run(&mut self) -> Loss {
        loop {
            let delivered =
                self.next_frame().await.and_then(|frame| Ok(self.client.ledger().deliver(frame)?));
            if let Err(loss) = delivered {
                return loss;
            }
        }
    }

    /// Asks the worker to end, and waits for the channel to close. Put a timeout around it.
    pub async fn close(mut self) {
        self.client.ledger().close();
        self.client.control(&ToWorker::Close);
        while self.next_frame().await.is_ok() {}
    }

    async fn next_frame(&mut self) -> Result<FromWorker, Loss> {
        loop {
            tokio::select! {
                biased;
                // What the worker said before it went explains more than a broken pipe does.
                _ = async { self.writing.as_mut()?.await.ok() }, if self.writing.is_some() => self.writing = None,
                _ = self.ticks.tick() => {
                    self.silent_ticks += 1;
                    if self.silent_ticks > limits::CONTROLLER_PATIENCE_TICKS {
                        return Err(Loss::Silent(self.ticks.period() * limits::CONTROLLER_PATIENCE_TICKS));
                    }
                    self.unanswered_pings += 1;
                    self.client.control(&ToWorker::Ping);
                }
                frame = self.frames.next() => {
                    self.silent_ticks = 0;
                    match frame.ok_or(Loss::Closed)?? {
                        FromWorker::Pong => {
                            self.unanswered_pings = self.unanswered_pings.checked_sub(1).ok_or(Violation::OutOfTurn)?;
                        }
                        frame => return Ok(frame),
                    }
                }
            }
        }
    }
}

impl<R> Drop for ClientIo<R> {
    fn drop(&mut self) {
        self.client.ledger().close();
    }
}
