//! One call, from its frame to its `Done`.

use std::any::Any;
use std::future::ready;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use futures_util::FutureExt;
use pi_sbx_protocol::{Answer, ProcessControl, Request, Tool};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinError;

use super::responder::{ABORTED, Responder, failure};
use super::write_queue::Ticket;
use super::{Services, forward, program};
use crate::process::on_thread;
use crate::shell;
use crate::tools::Finished;

pub struct IncomingCall {
    pub request: Request,
    pub chunks: mpsc::Receiver<Vec<u8>>,
    pub controls: mpsc::UnboundedReceiver<ProcessControl>,
    /// The position in the write queue, for a write or an edit.
    pub ticket: Option<Ticket>,
    pub services: Arc<Services>,
}

impl IncomingCall {
    pub async fn run(self, responder: Responder) {
        let tool = self.request.tool.name();
        let answer = AssertUnwindSafe(self.answer(&responder)).catch_unwind().await;
        responder.finish(answer.unwrap_or_else(|panic| failure(describe_panic(tool, &*panic)))).await;
    }

    async fn answer(mut self, responder: &Responder) -> Answer {
        let (cancel, Services { shell, keepers, waiting, .. }) = (&responder.cancel, &*self.services);
        match self.request.tool {
            Tool::Forward { port } => {
                return forward::run(forward::connect(port), self.chunks, responder).await;
            }
            Tool::Listen { port } => return waiting.listen(port, responder).await,
            Tool::Accept { connection } => {
                let stream = waiting.take(connection).ok_or(io::ErrorKind::NotConnected.into());
                return forward::run(ready(stream), self.chunks, responder).await;
            }
            Tool::Process(process) => {
                let Some(environment) = cancel.run_until_cancelled(shell.environment()).await else {
                    return failure(ABORTED);
                };
                let incoming = program::Incoming { chunks: self.chunks, controls: self.controls };
                return program::run(
                    process,
                    self.request.path.as_path(),
                    environment,
                    keepers,
                    incoming,
                    responder,
                )
                .await;
            }
            _ => {}
        }
        let body = cancel.run_until_cancelled(self.receive_body(responder)).await.flatten();
        let Self { request, ticket, services, .. } = self;
        let Some(body) = body.filter(|_| !cancel.is_cancelled()) else {
            return failure(if request.tool.name() == "bash" { shell::ABORTED } else { ABORTED });
        };
        let is_read_only = matches!(request.tool, Tool::ReadOnlyBash { .. });
        if let Tool::Bash { timeout, variables, output } | Tool::ReadOnlyBash { timeout, variables, output } =
            request.tool
        {
            let directory = request.path.as_path();
            let command = shell::Command { text: body, directory, timeout, variables, output, is_read_only };
            return services.shell.run(command, responder, cancel).await.unwrap_or_else(failure);
        }

        let changes_files = ticket.is_some();
        let token = cancel.clone();
        let (sender, answered) = oneshot::channel();
        let work = on_thread(move || {
            let Finished { answer, replaced } = (services.file_tool)(&request, body, &token);
            sender.send(answer).ok();
            // In this order: the next change may need the room.
            drop((replaced, ticket));
        });
        let work = match work {
            Ok(work) => work,
            Err(limit) => return failure(format!("This call was not run: {limit}.")),
        };
        // A change is waited for, so that the reply says whether it was made.
        let outcome =
            if changes_files { Some(answered.await) } else { cancel.run_until_cancelled(answered).await };
        match outcome {
            Some(Ok(answer)) => answer,
            Some(Err(_)) => match work.await.map_err(JoinError::try_into_panic) {
                Err(Ok(panic)) => panic::resume_unwind(panic),
                _ => failure(ABORTED),
            },
            None => failure(ABORTED),
        }
    }

    /// Receives the request's body. A write or an edit gets no credit until it is first in the queue, so
    /// each one that waits holds one window of memory at most.
    async fn receive_body(&mut self, responder: &Responder) -> Option<Vec<u8>> {
        if let Some(ticket) = &self.ticket {
            ticket.wait_until_first().await;
        }
        let due = self.request.body_bytes as usize;
        let mut body = Vec::new();
        while body.len() < due {
            let chunk = self.chunks.recv().await?;
            if body.is_empty() {
                body = chunk;
                body.reserve_exact(due - body.len());
            } else {
                body.extend_from_slice(&chunk);
            }
            if body.len() < due {
                responder.grant();
            }
        }
        Some(body)
    }
}

fn describe_panic(tool: &str, panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("The sandbox's {tool} tool failed because of a bug in pi-sbx: {}", text.unwrap_or("it panicked"))
}
