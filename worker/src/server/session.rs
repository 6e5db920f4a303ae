//! The conversation with the controller: greeting, readiness, heartbeat, and frames to their calls.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use pi_sbx_protocol::{
    CallId, Codec, FrameError, FromWorker, Hello, Open, Outbox, ProcessControl, Request, ToWorker, Tool,
    limits,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::codec::FramedRead;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::call::IncomingCall;
use super::responder::{Responder, failure};
use super::{STARTUP_VARIABLE, ServeError, Services, identity, readiness};
use crate::allocator::release_freed_memory;
use crate::capacity::Limit;

/// Serves one controller until it leaves. Dropping the future cancels every call.
pub async fn run(
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    services: Arc<Services>,
) -> Result<(), ServeError> {
    output.write_all(Hello::current().to_string().as_bytes()).await?;
    let (outbox, writing) = Outbox::new(output);
    let mut writing = pin!(writing);
    let session = Session {
        services,
        outbox,
        stage: Stage::Greeted,
        preparing: JoinSet::new(),
        tasks: JoinSet::new(),
        calls: HashMap::new(),
        last_id: None,
    };
    let outcome = tokio::select! {
        biased;
        // The controller has stopped reading, and so has gone.
        _ = &mut writing => return Ok(()),
        outcome = session.run(input) => outcome,
    };
    if matches!(outcome, Err(ServeError::NotReady(_))) {
        timeout(limits::HEARTBEAT, writing).await.ok();
    }
    outcome
}

#[derive(PartialEq)]
enum Stage {
    Greeted,
    Preparing,
    Ready,
}

struct Session {
    services: Arc<Services>,
    outbox: Outbox<FromWorker>,
    stage: Stage,
    preparing: JoinSet<Result<(), String>>,
    tasks: JoinSet<CallId>,
    calls: HashMap<CallId, OpenCall>,
    last_id: Option<CallId>,
}

/// The handles through which frames reach a call's task.
struct OpenCall {
    chunks: mpsc::Sender<Vec<u8>>,
    controls: mpsc::UnboundedSender<ProcessControl>,
    /// `None` for a body with no end.
    body_bytes_due: Option<usize>,
    credit: Arc<Semaphore>,
    cancel: Option<DropGuard>,
}

impl Session {
    async fn run(mut self, input: impl AsyncRead + Unpin) -> Result<(), ServeError> {
        let mut frames = FramedRead::with_capacity(input, Codec::<ToWorker>::default(), limits::CHUNK_BYTES);
        let mut ticks = interval_at(Instant::now() + limits::HEARTBEAT, limits::HEARTBEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    self.calls.remove(&ended.map_err(std::io::Error::other)?);
                }
                Some(prepared) = self.preparing.join_next() => {
                    self.announce(prepared.unwrap_or_else(|panic| Err(panic.to_string())))?;
                }
                frame = frames.next() => {
                    silent_ticks = 0;
                    match frame {
                        None | Some(Ok(ToWorker::Close) | Err(FrameError::Cut | FrameError::Io(_))) => return Ok(()),
                        Some(Ok(ToWorker::CloseAndKillJobs)) => {
                            self.services.kills_jobs.store(true, Ordering::Relaxed);
                            return Ok(());
                        }
                        Some(frame) => self.accept(frame.map_err(ServeError::Frame)?)?,
                    }
                }
                _ = ticks.tick() => {
                    if self.calls.is_empty() {
                        release_freed_memory();
                    }
                    silent_ticks += 1;
                    if silent_ticks > limits::WORKER_PATIENCE_TICKS {
                        return Err(ServeError::Silence);
                    }
                }
            }
        }
    }

    fn accept(&mut self, frame: ToWorker) -> Result<(), ServeError> {
        match frame {
            ToWorker::Open(open) if self.stage == Stage::Greeted => {
                self.stage = Stage::Preparing;
                self.preparing.spawn(prepare(open, self.services.clone(), self.outbox.clone()));
            }
            ToWorker::Open(_) => return Err(ServeError::Protocol("it opened the channel twice")),
            ToWorker::Call { id, request } => self.start(id, request)?,
            ToWorker::Data { id, bytes } => {
                let Some(call) = self.calls.get_mut(&id) else { return Ok(()) };
                if let Some(due) = &mut call.body_bytes_due {
                    let left = due.checked_sub(bytes.len());
                    *due = left.ok_or(ServeError::Protocol("a body is longer than it said"))?;
                }
                if let Err(mpsc::error::TrySendError::Full(_)) = call.chunks.try_send(bytes) {
                    return Err(ServeError::Protocol("it sent more than it had credit for"));
                }
            }
            ToWorker::Credit { id, chunks } => {
                if let Some(OpenCall { credit, .. }) = self.calls.get(&id) {
                    credit.add_permits(
                        (chunks as usize).min(Semaphore::MAX_PERMITS / 2 - credit.available_permits()),
                    );
                }
            }
            ToWorker::Cancel { id } => drop(self.calls.get_mut(&id).and_then(|call| call.cancel.take())),
            ToWorker::Control { id, control } => {
                _ = self.calls.get(&id).map(|call| call.controls.send(control))
            }
            ToWorker::Ping => self.control(&FromWorker::Pong),
            ToWorker::Close | ToWorker::CloseAndKillJobs => {}
        }
        Ok(())
    }

    fn announce(&mut self, prepared: Result<(), String>) -> Result<(), ServeError> {
        if let Err(reason) = prepared {
            self.control(&FromWorker::NotReady { reason: reason.clone() });
            return Err(ServeError::NotReady(reason));
        }
        self.stage = Stage::Ready;
        self.control(&FromWorker::Ready(identity::describe(&self.services.image)));
        self.services.shell.warm_up();
        Ok(())
    }

    fn start(&mut self, id: CallId, request: Request) -> Result<(), ServeError> {
        if self.last_id.replace(id).is_some_and(|last| id <= last) {
            return Err(ServeError::Protocol("a call's id did not rise"));
        }
        let credit = Arc::new(Semaphore::new(request.tool.reply_window() as usize));
        let cancel = CancellationToken::new();
        let responder =
            Responder { id, outbox: self.outbox.clone(), credit: credit.clone(), cancel: cancel.clone() };
        if let Some(refusal) = self.refusal(&request) {
            self.tasks.spawn(async move {
                responder.finish(failure(refusal)).await;
                id
            });
            return Ok(());
        }

        let (sender, chunks) = mpsc::channel(limits::WINDOW_CHUNKS as usize);
        let (control_sender, controls) = mpsc::unbounded_channel();
        let body_bytes_due = (!request.tool.has_endless_body()).then_some(request.body_bytes as usize);
        self.calls.insert(
            id,
            OpenCall {
                chunks: sender,
                controls: control_sender,
                body_bytes_due,
                credit,
                cancel: Some(cancel.drop_guard()),
            },
        );
        let ticket = matches!(request.tool, Tool::Write | Tool::Edit { .. })
            .then(|| self.services.write_queue.join(id));
        let call = IncomingCall { request, chunks, controls, ticket, services: self.services.clone() };
        self.tasks.spawn(async move {
            call.run(responder).await;
            id
        });
        Ok(())
    }

    fn refusal(&self, request: &Request) -> Option<String> {
        let limit =
            if matches!(request.tool, Tool::Edit { .. }) { Limit::edit_texts() } else { Limit::file() };
        if self.stage != Stage::Ready {
            Some("The sandbox is not ready yet, and the call was not run.".into())
        } else if self.calls.len() >= limits::CALLS {
            Some(format!("{} calls are already running, which is the limit.", limits::CALLS))
        } else if request.body_bytes as usize > limit.bytes {
            Some(format!("The call's text is over the limit of {limit}. Split it up."))
        } else {
            None
        }
    }

    fn control(&self, frame: &FromWorker) {
        self.outbox.control(frame).expect("a control frame is far below the frame limit");
    }
}

async fn prepare(open: Open, services: Arc<Services>, outbox: Outbox<FromWorker>) -> Result<(), String> {
    if let Some(earlier) = open.retire {
        identity::retire(earlier).await;
    }
    if services.image.variable(STARTUP_VARIABLE).is_none() {
        return Ok(());
    }
    outbox.control(&FromWorker::Initializing).ok();
    readiness::wait(&services.image, &services.keepers).await
}
