//! One call between the extension and the worker. Credit passes through, so nothing piles up here.

use std::cell::OnceCell;
use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pi_sbx_protocol::{Call, CallEvent, Reply, Request, Tool};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::attempt::Ready;
use crate::link::{FromController, Output, RequestId};
use crate::problem::Problem;

/// How long the worker has to confirm an abort, with the output so far, before Pi is freed anyway.
const ABORT_TIME: Duration = Duration::from_secs(1);

/// What the extension can still do about a call.
pub struct RelayHandle {
    body: UnboundedSender<Bytes>,
    credit: UnboundedSender<u32>,
    cancelled: CancellationToken,
}

impl RelayHandle {
    pub fn upload(&self, chunk: Bytes) {
        self.body.send(chunk).ok();
    }

    pub fn grant(&self, chunks: u32) {
        self.credit.send(chunks).ok();
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }
}

/// A call that has not been sent.
pub struct Relay {
    tool: Tool,
    path: String,
    given_path: String,
    ends: Ends,
}

struct Ends {
    id: RequestId,
    output: Output,
    body_bytes: u32,
    body: UnboundedReceiver<Bytes>,
    credit: UnboundedReceiver<u32>,
    cancelled: CancellationToken,
}

impl Relay {
    pub fn new(
        id: RequestId,
        tool: Tool,
        path: String,
        given_path: String,
        body_bytes: u32,
        output: Output,
    ) -> (Self, RelayHandle) {
        let ((body_in, body), (credit_in, credit)) = (unbounded_channel(), unbounded_channel());
        let cancelled = CancellationToken::new();
        let handle = RelayHandle { body: body_in, credit: credit_in, cancelled: cancelled.clone() };
        (
            Self { tool, path, given_path, ends: Ends { id, output, body_bytes, body, credit, cancelled } },
            handle,
        )
    }

    /// Only a command takes them.
    pub fn add_variables(&mut self, more: impl IntoIterator<Item = (String, String)>) {
        if let Tool::Bash { variables, .. } = &mut self.tool {
            variables.extend(more);
        }
    }

    /// Sends the call now, which keeps calls in order. The future sees it to its end.
    pub fn send(self, ready: &Ready) -> impl Future<Output = RequestId> + use<> {
        let Self { tool, path, given_path, mut ends } = self;
        let (id, name, started) = (ends.id, tool.name(), Instant::now());
        let request =
            Request { tool, path: ready.paths.resolve(&path), given_path, body_bytes: ends.body_bytes };
        let (call, loss) = (ready.client.call(request), ready.loss.clone());
        async move {
            let reply = match call {
                Ok(call) => ends.relay(call).await.unwrap_or_else(|| interrupted(&loss)),
                Err(refusal) => Reply::failed(format!("This call was not run: {refusal}.")),
            };
            let failed = matches!(reply, Reply::Failed { .. });
            tracing::debug!(id, tool = name, sent_bytes = ends.body_bytes, failed, took = ?started.elapsed(), "call");
            ends.output.send(&FromController::Done { id, reply });
            id
        }
    }
}

impl Ends {
    /// `None` if the channel ended first.
    async fn relay(&mut self, mut call: Call) -> Option<Reply> {
        let Self { id, output, body_bytes, body, credit, cancelled } = self;
        let (id, upload) = (*id, call.upload());
        let mut uploading = pin!(async {
            let mut due = *body_bytes as usize;
            while let Some(chunk) = body.recv().await {
                upload.send(&chunk).await;
                due = due.saturating_sub(chunk.len());
                if due > 0 {
                    output.send(&FromController::Credit { id, chunks: 1 });
                }
            }
            pending::<()>().await
        });
        let mut abandoned = pin!(async {
            cancelled.cancelled().await;
            sleep(ABORT_TIME).await
        });
        let mut cancel_sent = false;
        loop {
            tokio::select! {
                biased;
                () = cancelled.cancelled(), if !cancel_sent => {
                    call.cancel();
                    cancel_sent = true;
                }
                () = &mut abandoned => {
                    return Some(Reply::failed("Operation aborted. The sandbox has not confirmed that it stopped."));
                }
                () = &mut uploading => {}
                Some(chunks) = credit.recv() => call.grant(chunks),
                event = call.next() => match event? {
                    CallEvent::Data(bytes) => output.send_with(&FromController::Data { id }, &bytes),
                    CallEvent::Snapshot { text, state } => output.send_with(&FromController::Snapshot { id, state }, &text),
                    CallEvent::Done(reply) => return Some(reply),
                },
            }
        }
    }
}

fn interrupted(loss: &Rc<OnceCell<Problem>>) -> Reply {
    let cause = loss.get().map_or_else(|| "The user changed the sandbox.".into(), Problem::cause);
    Reply::failed(format!(
        "This call was interrupted. {cause}\nIt may have made changes, and it will not be run again. \
         Check what it did before you repeat it."
    ))
}
