//! The bash tool, with the results of Pi's own.

mod errors;
mod excerpt;
pub mod interpreter;
mod login;
mod notes;
mod output;
mod output_store;
pub mod profile;
mod pump;
mod tail;
mod transcript;

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use pi_sbx_protocol::{Answer, BashOutput, Reply};
use tempfile::TempDir;
use tokio::net::unix::pipe;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use interpreter::Interpreter;
use login::Login;
pub use output::OutputSink;
use output_store::{OutputFile, OutputStore};
use pump::{Ending, Pump, at};
use transcript::Transcript;

use crate::capacity;
use crate::image::{Environment, Image};
use crate::process::{Keepers, Program, RunError, Running, Stdio, on_thread};
use crate::{js, os, read_only};

pub const ABORTED: &str = "Command aborted";

pub struct Command<'a> {
    pub text: Vec<u8>,
    pub directory: &'a Path,
    /// The timeout in seconds.
    pub timeout: Option<f64>,
    pub variables: Vec<(String, String)>,
    pub output: BashOutput,
    pub is_read_only: bool,
}

pub struct Shell {
    image: Arc<Image>,
    keepers: Arc<Keepers>,
    login: Login,
    store: Arc<OutputStore>,
}

impl Shell {
    pub fn new(image: Arc<Image>, keepers: Arc<Keepers>) -> Self {
        let total_bytes = capacity::saved_output_bytes(&image.temporary_directory);
        let store = OutputStore::new(&image.temporary_directory, total_bytes / 2, total_bytes);
        Self { login: Login::new(image.clone(), keepers.clone()), image, keepers, store }
    }

    /// Runs the login profile in the background, so that the first command need not wait for it.
    pub fn warm_up(&self) {
        drop(self.login.environment());
    }

    /// The variables that commands get.
    pub async fn environment(&self) -> Environment {
        self.login.environment().await.environment.clone()
    }

    /// Runs a command to its end. An error is the message that Pi's tool would have thrown.
    pub async fn run(
        &self,
        command: Command<'_>,
        sink: &impl OutputSink,
        cancel: &CancellationToken,
    ) -> Result<Answer, String> {
        let (seconds, output) = (command.timeout, command.output);
        let timeout = seconds.map(errors::checked_timeout).transpose()?;
        errors::check_text(&command.text)?;
        let login = cancel.run_until_cancelled(self.login.environment()).await.ok_or(ABORTED)?;
        let started = Instant::now();
        let deadline = timeout.map(|timeout| started + timeout);
        let timed_out = || format!("Command timed out after {} seconds", js::number(seconds.unwrap_or(0.0)));
        let (interpreter, directory) = (Interpreter::find(&self.image), command.directory);
        let not_started = |error| errors::not_started(&error, &interpreter, directory);
        // A keeper that has been stopped takes no more than its socket holds.
        let (running, mut pipe, scratch) = tokio::select! {
            biased;
            () = cancel.cancelled() => return Err(ABORTED.into()),
            running = self.start(command, &interpreter, login.environment.clone()) => running.map_err(not_started)?,
            () = at(deadline) => return Err(timed_out()),
        };

        let mut transcript =
            (output == BashOutput::Tail).then(|| Transcript::new(OutputFile::new(self.store.clone())));
        let (shell_ended, output_ended) = (CancellationToken::new(), CancellationToken::new());
        let pumping = async {
            let ending = Pump::new(&mut pipe, sink, transcript.as_mut()).run(&shell_ended).await;
            output_ended.cancel();
            ending
        };
        // Supervision runs apart from the pump, so that a controller that takes no output delays no kill.
        let supervising = async {
            let outcome = supervise(running, deadline, cancel, &shell_ended, &output_ended).await;
            shell_ended.cancel();
            outcome
        };
        let (ending, outcome) = tokio::join!(pumping, supervising);
        if let Some(scratch) = scratch {
            // Removing many files would hold up the other calls.
            on_thread(move || drop(scratch)).ok();
        }
        let (outcome, survivors) = outcome.map_err(not_started)?;
        if let Some(transcript) = &mut transcript {
            let notes = [
                login.take_failure().as_ref().map(notes::profile_skipped),
                (ending == Ending::Cut && matches!(outcome, CommandOutcome::Exited(..)))
                    .then(notes::output_cut),
                (survivors > 0).then(|| notes::survivors(survivors)),
            ];
            notes.iter().flatten().for_each(|note| transcript.note(note));
        }

        let reason = match outcome {
            CommandOutcome::Exited(exit_code, running) => {
                running.release((ending != Ending::Closed).then(|| pipe.as_fd())).await;
                return Ok(match transcript {
                    Some(transcript) => transcript.into_answer(exit_code, started.elapsed()).await,
                    None => Answer { reply: Reply::Exited { exit_code }, body: Vec::new() },
                });
            }
            CommandOutcome::Aborted => ABORTED.into(),
            CommandOutcome::TimedOut => timed_out(),
            CommandOutcome::Lost(error) => format!("Command was ended: {error}"),
        };
        Err(match transcript {
            Some(transcript) => transcript.into_failure(reason).await,
            None => reason,
        })
    }

    async fn start(
        &self,
        command: Command<'_>,
        interpreter: &Interpreter,
        mut environment: Environment,
    ) -> Result<(Running<'_>, pipe::Receiver, Option<TempDir>), RunError> {
        environment.extend(command.variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        let (arguments, script) = interpreter.invocation(command.text)?;
        let (arguments, scratch) = match command.is_read_only {
            true => read_only::wrap(arguments, &mut environment, &self.image.temporary_directory),
            false => (arguments, None),
        };
        // One pipe for both streams keeps their order, and unlike a socket opens as `/dev/stderr`.
        let (reader, writer) = io::pipe()?;
        os::set_nonblocking(&reader)?;
        let reader = pipe::Receiver::from_owned_fd_unchecked(reader.into())?;
        let program = Program {
            path: None,
            arguments,
            environment: &environment,
            directory: command.directory,
            stdio: Stdio::Output(writer.into()),
            attachment: script.as_ref().map(|script| (script.as_fd(), interpreter.spare_descriptor())),
        };
        Ok((self.keepers.start(program).await?, reader, scratch))
    }
}

enum CommandOutcome<'a> {
    Exited(i32, Running<'a>),
    Aborted,
    TimedOut,
    Lost(RunError),
}

/// Waits for the exit, the timeout or a cancel. It also returns how many processes outlived a kill.
/// An error is why the command did not start.
async fn supervise<'a>(
    mut running: Running<'a>,
    deadline: Option<Instant>,
    cancel: &CancellationToken,
    shell_ended: &CancellationToken,
    output_ended: &CancellationToken,
) -> Result<(CommandOutcome<'a>, u32), RunError> {
    let outcome = tokio::select! {
        biased;
        () = cancel.cancelled() => CommandOutcome::Aborted,
        exit = running.exit() => match exit {
            Ok(status) => {
                shell_ended.cancel();
                cancel.run_until_cancelled(output_ended.cancelled()).await;
                if !cancel.is_cancelled() {
                    return Ok((CommandOutcome::Exited(status.code(), running), 0));
                }
                CommandOutcome::Aborted
            }
            Err(error) if running.has_started() => return Ok((CommandOutcome::Lost(error), 0)),
            Err(error) => return Err(error),
        },
        () = at(deadline) => CommandOutcome::TimedOut,
    };
    Ok((outcome, running.kill().await))
}
