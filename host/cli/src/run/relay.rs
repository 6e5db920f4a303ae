//! Carries a program's streams and signals until its call has ended and its output is written.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use pi_sbx_base::{CallId, Frontend};
use pi_sbx_engine::{CallOutput, Event, Failure, Session};
use pi_sbx_protocol::{ProcessControl, Reply, Signal, limits};
use tokio::time::{MissedTickBehavior, interval};

use super::signals::{Received, Signals, suspend};
use super::streams;
use crate::terminal::Terminal;

pub const CALL: CallId = 1;
/// How soon a port that is allowed or revoked elsewhere is opened or closed.
const APPROVALS_INTERVAL: Duration = Duration::from_secs(1);

/// How the call ended, and what was lost of its input or output, if anything.
pub type Ending = (Result<Reply, Failure>, Option<String>);

/// The error is the status after a signal that came too late for the program.
pub async fn relay(
    session: &mut Session,
    terminal: Option<&Rc<Terminal>>,
    signals: &mut Signals,
    frontend: &dyn Frontend,
) -> Result<Ending, u8> {
    let (mut input, mut credit, mut is_input_open) =
        (streams::input(terminal.cloned()), limits::STREAM_WINDOW_CHUNKS, true);
    let (mut unwritten, mut writing) = (VecDeque::<Vec<u8>>::new(), FuturesUnordered::new());
    let (mut outcome, mut loss, mut was_cut) = (None, None, false);
    let mut ticks = interval(APPROVALS_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        if writing.is_empty() {
            if let Some(chunk) = unwritten.pop_front() {
                was_cut |= chunk.len() == 1;
                writing.push(streams::write(chunk, terminal.map(Rc::as_ref)));
            } else if let Some(outcome) = outcome {
                if was_cut {
                    frontend.warn(format!(
                        "A background job still had the program's output open {} s after its exit, and is not heard any \
                         more. End the command with `wait` to get all of it.",
                        limits::LATE_OUTPUT_WAIT.as_secs()
                    ));
                }
                return Ok((outcome, loss));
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
                    let is_loss = error.kind() != ErrorKind::BrokenPipe;
                    loss = loss.or(is_loss.then(|| format!("The program's output could not be written: {error}.")));
                }
                session.grant(CALL, 1);
            }
            Some(read) = input.recv(), if is_input_open && credit > 0 => {
                let chunk = read.unwrap_or_else(|error| {
                    loss = Some(format!("The program's input could not be read: {error}."));
                    Vec::new()
                });
                (is_input_open, credit) = (!chunk.is_empty(), credit - 1);
                session.upload(CALL, chunk.into());
            }
            received = signals.next() => match received {
                (_, Received::Signal(Signal::Stop)) => {
                    session.control(CALL, ProcessControl::Signal(Signal::Stop));
                    suspend().await;
                    session.control(CALL, ProcessControl::Signal(Signal::Continue));
                }
                (number, Received::Signal(_)) if outcome.is_some() => return Err(128 + number as u8),
                (_, Received::Signal(signal)) => {
                    terminal.inspect(|terminal| terminal.dismiss());
                    session.control(CALL, ProcessControl::Signal(signal));
                }
                (_, Received::Resize) => _ = terminal.inspect(|terminal| session.control(CALL, ProcessControl::Resize(terminal.size()))),
            },
            _ = ticks.tick() => session.host_ports().refresh(),
        }
    }
}
