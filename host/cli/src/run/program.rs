//! One program, from its call to its exit status.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pi_sbx_base::{CallId, Problem};
use pi_sbx_engine::{CallOutput, CallRequest, Connection, Event, Failure, Generation, NotRun, Session};
use pi_sbx_kinds::Kinds;
use pi_sbx_protocol::{Process, ProcessControl, Reply, Tool, limits};
use pi_sbx_workspace::Scope;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::signals::{Received, Signals};
use super::streams;
use crate::inspector::Inspector;
use crate::terminal::Terminal;

/// The statuses of `docker run` and `env`, and of ssh.
pub const NOT_RUN: u8 = 125;
const LOST: u8 = 255;
pub const GENERATION: Generation = 1;
const CALL: CallId = 1;
/// How often the sandbox is looked after as between Pi's turns: with a user there, and without.
const ATTENDED_INTERVAL: Duration = Duration::from_secs(5);
const UNATTENDED_INTERVAL: Duration = Duration::from_secs(60);

pub struct Program<'a> {
    pub kinds: &'a Kinds,
    pub connection: Rc<Connection>,
    pub terminal: Option<Rc<Terminal>>,
    pub inspector: Rc<Inspector>,
    pub signals: Signals,
}

/// How the call ended, and why some of its output was lost, if it was.
type Ending = (Result<Reply, Failure>, Option<io::Error>);

impl Program<'_> {
    /// Returns the exit status. An error means that the program did not run.
    pub async fn run(self, session: &mut Session, process: Process) -> Result<u8, Problem> {
        let Self { kinds, connection, terminal, inspector, mut signals } = self;
        let raw_mode = terminal
            .as_ref()
            .filter(|_| process.terminal.is_some())
            .map(Terminal::enter_raw_mode)
            .transpose();
        let raw_mode = raw_mode.map_err(|error| {
            Problem::new(format!("The terminal cannot be set up: {error}."), "Use `pi-sbx run`.")
        })?;
        let request = CallRequest {
            tool: Tool::Process(process),
            path: String::new(),
            given_path: String::new(),
            body_bytes: 0,
        };
        inspector.note_activity();
        session.call(CALL, GENERATION, Scope::agent(CALL), request);
        let inspect = async || {
            kinds.context.audit.flush_secrets();
            let changed = inspector.changes(Some(connection.clone()), Vec::new()).await.all;
            if !changed.is_empty() {
                kinds.context.frontend.warn(format!(
                    "These files changed, and they can run code on your computer:\n  {}\nReview them before you use Pi, git, a shell or an editor here.",
                    changed.join("\n  ")
                ));
            }
        };
        let interval = if terminal.is_some() { ATTENDED_INTERVAL } else { UNATTENDED_INTERVAL };
        let ended = CancellationToken::new();
        let relaying = async {
            let _ends = (ended.clone().drop_guard(), raw_mode);
            relay(session, terminal.as_ref(), &mut signals).await
        };
        // An inspection is never cut short, since it would lose what it has found.
        let inspecting = async {
            while ended.run_until_cancelled(sleep(interval)).await.is_some() {
                inspect().await;
            }
            inspect().await;
        };
        let (ending, ()) = tokio::join!(relaying, inspecting);
        match ending {
            Ok(ending) => status(ending),
            Err(status) => Ok(status),
        }
    }
}

/// Carries streams and signals until the call has ended and its output is written. The error is the status after
/// a signal that came too late for the program.
async fn relay(
    session: &mut Session,
    terminal: Option<&Rc<Terminal>>,
    signals: &mut Signals,
) -> Result<Ending, u8> {
    let (mut input, mut credit, mut is_input_open) =
        (streams::input(terminal.cloned()), limits::STREAM_WINDOW_CHUNKS, true);
    let (mut unwritten, mut writing) = (VecDeque::new(), FuturesUnordered::new());
    let (mut outcome, mut lost_output) = (None, None);
    loop {
        if writing.is_empty() {
            if let Some(chunk) = unwritten.pop_front() {
                writing.push(streams::write(chunk, terminal.map(Rc::as_ref)));
            } else if let Some(outcome) = outcome {
                return Ok((outcome, lost_output));
            }
        }
        tokio::select! {
            event = session.next_event() => match event {
                Event::Call { output: CallOutput::Data(chunk), .. } => unwritten.push_back(chunk),
                Event::Call { output: CallOutput::Credit, .. } => credit += 1,
                Event::Call { output: CallOutput::Done(done), .. } => outcome = Some(done),
                _ => {}
            },
            Some(written) = writing.next() => {
                if let Err((stream, error)) = written {
                    session.control(CALL, ProcessControl::Close(stream));
                    lost_output = lost_output.or((error.kind() != ErrorKind::BrokenPipe).then_some(error));
                }
                session.grant(CALL, 1);
            }
            Some(chunk) = input.recv(), if is_input_open && credit > 0 => {
                (is_input_open, credit) = (!chunk.is_empty(), credit - 1);
                session.upload(CALL, chunk.into());
            }
            received = signals.next() => match (received, terminal) {
                ((number, Received::Signal(_)), _) if outcome.is_some() => return Err(128 + number as u8),
                ((_, Received::Signal(signal)), _) => {
                    terminal.inspect(|terminal| terminal.dismiss());
                    session.control(CALL, ProcessControl::Signal(signal));
                }
                ((_, Received::Resize), Some(terminal)) => session.control(CALL, ProcessControl::Resize(terminal.size())),
                ((_, Received::Resize), None) => {}
            },
        }
    }
}

fn status(ending: Ending) -> Result<u8, Problem> {
    let lost = |what: String| {
        eprintln!("pi-sbx: {what}");
        Ok(LOST)
    };
    let see_doctor = "`pi-sbx doctor` checks the sandbox.";
    match ending {
        (Ok(_), Some(error)) => lost(format!("The program's output could not be written: {error}.")),
        (Ok(Reply::Exited { exit_code }), None) => Ok(exit_code.try_into().unwrap_or(LOST)),
        (Err(Failure::Tool(message)), _) => {
            Err(Problem::new("The sandbox could not start it.", see_doctor).quoting(&message))
        }
        (Err(Failure::NotRun(NotRun::Unprotected(problem))), _) => Err(problem),
        (Err(Failure::NotRun(NotRun::Refused(refusal))), _) => {
            Err(Problem::new(format!("It was refused: {refusal}."), see_doctor))
        }
        (Err(Failure::NotRun(_)), _) => Err(Problem::new("The sandbox has just gone.", see_doctor)),
        (Err(Failure::Interrupted(Some(loss))), _) => {
            lost(format!("The program was interrupted, and may have made changes. {loss}"))
        }
        _ => lost("The program was interrupted, and may have made changes.".into()),
    }
}
