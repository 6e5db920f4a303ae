//! One call between its caller and the worker. Credit passes straight through, so nothing piles up here.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use pi_sbx_base::CallId;
use pi_sbx_base::text::shell_word;
use pi_sbx_kinds::{Action, EndedCall};
use pi_sbx_protocol::{Call, CallEvent, OutputState, ProcessControl, Reply, Tool};
use pi_sbx_workspace::Scope;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::connection::{CallRequest, Connection};
use crate::failure::{Failure, NotRun};
use crate::recorder::HeldCall;

/// How much of a command's start, and of the end of its output, the kind is shown.
const EXCERPT_BYTES: usize = 8192;

#[derive(Debug)]
pub enum CallOutput {
    /// A chunk of the reply's body. It uses one of the caller's credits.
    Data(Vec<u8>),
    /// The tail of a command's output so far. It uses one credit too.
    Snapshot { text: Vec<u8>, state: OutputState },
    /// The caller may upload one more chunk.
    Credit,
    /// The call's last output. The reply is never `Reply::Failed`.
    Done(Result<Reply, Failure>),
}

pub type OutputSender = UnboundedSender<(CallId, CallOutput)>;

/// The caller's end of a call.
pub struct RelayHandle {
    body: UnboundedSender<Bytes>,
    credit: UnboundedSender<u32>,
    controls: UnboundedSender<ProcessControl>,
    cancelled: CancellationToken,
}

impl RelayHandle {
    pub fn upload(&self, chunk: Bytes) {
        self.body.send(chunk).ok();
    }

    pub fn grant(&self, chunks: u32) {
        self.credit.send(chunks).ok();
    }

    pub fn control(&self, control: ProcessControl) {
        self.controls.send(control).ok();
    }

    pub fn cancel(&self) {
        self.cancelled.cancel();
    }
}

/// A call that has not been sent. Sending consumes it, so it cannot be sent twice.
pub struct Relay {
    scope: Scope,
    request: CallRequest,
    pipes: Pipes,
}

/// What a call's caller uploads, with its length.
#[derive(Clone, Copy, PartialEq)]
enum Body {
    Content(u32),
    Command(u32),
    /// A process's input, which ends with an empty chunk.
    Input,
}

struct Pipes {
    id: CallId,
    output: OutputSender,
    body: UnboundedReceiver<Bytes>,
    credit: UnboundedReceiver<u32>,
    controls: UnboundedReceiver<ProcessControl>,
    cancelled: CancellationToken,
}

impl Relay {
    pub fn new(id: CallId, scope: Scope, request: CallRequest, output: OutputSender) -> (Self, RelayHandle) {
        let ((body_in, body), (credit_in, credit)) = (unbounded_channel(), unbounded_channel());
        let ((controls_in, controls), cancelled) = (unbounded_channel(), CancellationToken::new());
        let handle = RelayHandle {
            body: body_in,
            credit: credit_in,
            controls: controls_in,
            cancelled: cancelled.clone(),
        };
        (Self { scope, request, pipes: Pipes { id, output, body, credit, controls, cancelled } }, handle)
    }

    pub fn changes_files(&self) -> bool {
        match self.request.tool {
            Tool::Bash { .. } => !self.scope.is_read_only,
            Tool::Process(_) | Tool::Write | Tool::Edit { .. } => true,
            _ => false,
        }
    }

    /// Sends the call once the recorder has cleared it.
    pub async fn send_after(self, mut held: HeldCall, connection: Rc<Connection>, abort_time: Duration) {
        let refusal = match self.pipes.cancelled.run_until_cancelled(&mut held.cleared).await {
            Some(_) if !held.is_for(&connection) => Some(NotRun::SelectionChanged),
            Some(cleared) => cleared.expect("the recorder does not panic").err().map(NotRun::NoCopy),
            None => Some(NotRun::Aborted),
        };
        drop(held);
        match refusal {
            Some(reason) => {
                _ = self.pipes.output.send((self.pipes.id, CallOutput::Done(Err(Failure::NotRun(reason)))))
            }
            None => self.send(connection, abort_time).await,
        }
    }

    /// Sends the call now, which keeps calls in order. The future relays it until it ends.
    pub fn send(self, connection: Rc<Connection>, abort_time: Duration) -> impl Future<Output = ()> {
        let Self { scope, request, mut pipes } = self;
        let (tool, body_bytes, started) = (request.tool.name(), request.body_bytes, Instant::now());
        let timeout = match request.tool {
            Tool::Bash { timeout, .. } => timeout.filter(|seconds| *seconds > 0.0),
            _ => None,
        };
        let action = match request.tool {
            Tool::Bash { .. } | Tool::Process(_) => Action::Command,
            Tool::Write | Tool::Edit { .. } => Action::Write,
            _ => Action::Read,
        };
        let path = connection.paths.resolve(&scope, &request.path);
        let (body, command_line, has_excerpt) = match &request.tool {
            // All of a shell's session has been before the user's eyes, and needs no explaining at its end.
            Tool::Process(process) => {
                (Body::Input, Some(command_line(&process.arguments)), process.terminal.is_none())
            }
            Tool::Bash { .. } => (Body::Command(body_bytes), None, true),
            _ => (Body::Content(body_bytes), None, false),
        };
        let call = connection.send(&scope, request);
        if let Some(text) = command_line.filter(|_| call.is_ok()) {
            connection.running.on_command(pipes.id, &text);
        }
        async move {
            let mut excerpt = has_excerpt.then(Vec::new);
            let outcome = match call {
                Ok(call) => pipes.relay(call, body, &connection, abort_time, &mut excerpt).await,
                Err(failure) => Err(failure),
            };
            // Protocol 1 gives only a message, so a failure is classified by what is known on this side.
            let is_overdue = timeout.is_some_and(|seconds| started.elapsed().as_secs_f64() >= seconds);
            let outcome = match outcome {
                Ok(Reply::Failed { message }) if pipes.cancelled.is_cancelled() => {
                    Err(Failure::Aborted(message))
                }
                Ok(Reply::Failed { message }) if is_overdue => Err(Failure::TimedOut(message)),
                Ok(Reply::Failed { message }) => Err(Failure::Tool(message)),
                other => other,
            };
            let (id, failed) = (pipes.id, outcome.is_err());
            let has_failed = match &outcome {
                Ok(Reply::Ran { exit_code, .. } | Reply::Exited { exit_code }) => *exit_code != 0,
                _ => failed,
            };
            let has_timed_out = matches!(outcome, Err(Failure::TimedOut(_)));
            let (path, output) = (path.as_path(), excerpt.as_deref().unwrap_or_default());
            let ended = EndedCall { id, action, path, has_failed, has_timed_out, output };
            tokio::select! {
                biased;
                () = connection.running.after_call(ended) => {}
                () = pipes.cancelled.cancelled() => {}
            }
            tracing::debug!(id, tool, sent_bytes = body_bytes, failed, took = ?started.elapsed(), "call");
            pipes.output.send((id, CallOutput::Done(outcome))).ok();
        }
    }
}

impl Pipes {
    /// For a command, `excerpt` gets the end of its output.
    async fn relay(
        &mut self,
        mut call: Call,
        kind: Body,
        connection: &Connection,
        abort_time: Duration,
        excerpt: &mut Option<Vec<u8>>,
    ) -> Result<Reply, Failure> {
        let Self { id, output, body, credit, controls, cancelled } = self;
        let emit = |event| drop(output.send((*id, event)));
        let upload = call.upload();
        let mut uploading = pin!(async {
            let mut sent = 0;
            while let Some(chunk) = body.recv().await {
                if matches!(kind, Body::Command(_)) && sent == 0 {
                    let start = String::from_utf8_lossy(&chunk[..chunk.len().min(EXCERPT_BYTES)]);
                    connection.running.on_command(*id, &start);
                }
                upload.send(&chunk).await;
                sent += chunk.len();
                match kind {
                    Body::Input if chunk.is_empty() => upload.end().await,
                    Body::Command(bytes) | Body::Content(bytes) if sent >= bytes as usize => {}
                    _ => emit(CallOutput::Credit),
                }
            }
            pending::<()>().await
        });
        let mut abort_deadline = pin!(async {
            cancelled.cancelled().await;
            sleep(abort_time).await
        });
        let mut is_cancel_sent = false;
        loop {
            tokio::select! {
                biased;
                () = cancelled.cancelled(), if !is_cancel_sent => {
                    call.cancel();
                    is_cancel_sent = true;
                }
                () = &mut abort_deadline => return Err(Failure::AbortUnconfirmed),
                () = &mut uploading => {}
                Some(chunks) = credit.recv() => call.grant(chunks),
                Some(control) = controls.recv() => call.control(control),
                event = call.next() => match event {
                    Some(CallEvent::Data(bytes)) => {
                        // A process's chunk starts with the number of its stream.
                        let text = bytes.get(usize::from(kind == Body::Input)..).unwrap_or_default();
                        excerpt.iter_mut().for_each(|excerpt| keep_end(excerpt, text));
                        emit(CallOutput::Data(bytes));
                    }
                    Some(CallEvent::Snapshot { text, state }) => emit(CallOutput::Snapshot { text, state }),
                    Some(CallEvent::Done(reply)) => return Ok(reply),
                    None => return Err(connection.interruption()),
                },
            }
        }
    }
}

fn command_line(arguments: &[Vec<u8>]) -> String {
    let words: Vec<_> = arguments.iter().map(|word| shell_word(&String::from_utf8_lossy(word))).collect();
    if words.is_empty() { "the shell".into() } else { words.join(" ") }
}

fn keep_end(excerpt: &mut Vec<u8>, bytes: &[u8]) {
    excerpt.extend_from_slice(&bytes[bytes.len().saturating_sub(EXCERPT_BYTES)..]);
    excerpt.drain(..excerpt.len().saturating_sub(EXCERPT_BYTES));
}
