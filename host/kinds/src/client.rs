//! The user's own client program, such as `docker` or `ssh`, for the kinds that go through one.

use std::path::PathBuf;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{ClientProcess, Problem, Programs, QueryError};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use crate::kind::{Context, Step};
use crate::running::{Alarm, Channel, Diagnostics, FarEnd, Running};
use crate::shortage::{KILLED, reports_refused_fork};

/// Pairs of what a client may print when it fails, and what to do then. The first that matches counts.
pub type Fixes = &'static [(&'static str, &'static str)];

pub struct ClientProgram {
    pub name: &'static str,
    fixes: Fixes,
    context: Rc<Context>,
}

impl ClientProgram {
    pub fn new(context: &Rc<Context>, name: &'static str, fixes: Fixes) -> Self {
        Self { name, fixes, context: context.clone() }
    }

    pub fn path(&self) -> Result<PathBuf, Problem> {
        self.context.programs.find(self.name).ok_or_else(|| {
            Problem::new(
                format!("{} was not found on PATH.", self.name),
                "Install it, or choose another kind of sandbox.",
            )
        })
    }

    pub fn command(&self) -> Result<Command, Problem> {
        self.path().map(Command::new)
    }

    pub async fn query(&self, command: &mut Command) -> Result<Vec<u8>, QueryError> {
        self.context.programs.query(command).await
    }

    /// A channel over the command's stdin and stdout.
    pub fn open(&self, command: &mut Command, far_end: FarEnd) -> Result<Channel, Problem> {
        let (process, reader, writer) = spawn(&self.context.programs, command)?;
        let running = Box::new(RunningClient::new(process));
        Ok(Channel { reader: Box::new(reader), writer: Box::new(writer), far_end, running })
    }

    pub fn executable_step(&self) -> Step {
        ("executable", self.path().map(|path| path.display().to_string()))
    }

    pub fn known_fix(&self, output: &str) -> Option<String> {
        let output = output.to_lowercase();
        self.fixes.iter().find(|(sign, _)| output.contains(&sign.to_lowercase())).map(|&(_, fix)| fix.into())
    }

    pub fn failure(&self, subcommand: &str, error: &QueryError) -> Problem {
        let command = format!("{} {subcommand}", self.name);
        let fix =
            self.known_fix(error.output()).unwrap_or_else(|| format!("Run `{command}` yourself to see why."));
        Problem::new(format!("`{command}` {error}."), fix).quoting(error.output())
    }

    pub fn invalid_json(&self, subcommand: &str, output: &[u8]) -> Problem {
        Problem::new(
            format!("`{} {subcommand}` did not print the JSON that was expected.", self.name),
            "Run it yourself to see why.",
        )
        .quoting(&String::from_utf8_lossy(output))
    }
}

pub fn spawn(
    programs: &Programs,
    command: &mut Command,
) -> Result<(ClientProcess, ChildStdout, ChildStdin), Problem> {
    programs.spawn(command).map_err(|error| {
        let program = command.as_std().get_program().display();
        Problem::new(format!("{program} could not be run ({error})."), "Check that it is installed.")
    })
}

/// The process that carries a channel.
pub struct RunningClient(Mutex<ClientProcess>);

impl RunningClient {
    pub fn new(process: ClientProcess) -> Self {
        Self(Mutex::new(process))
    }
}

impl Running for RunningClient {
    fn alarm(&self, is_starting: bool) -> LocalBoxFuture<'_, Alarm> {
        Box::pin(async move {
            let cannot_fork = |stderr: &str| is_starting && reports_refused_fork(stderr);
            if self.0.lock().await.watch_stderr(cannot_fork).await {
                Alarm::CannotFork
            } else {
                Alarm::Flooded
            }
        })
    }

    fn diagnostics(&self) -> LocalBoxFuture<'_, Diagnostics> {
        Box::pin(async {
            let mut process = self.0.lock().await;
            let stderr = process.stderr_tail().await;
            let code = process.exit_status().await.and_then(|status| status.code());
            Diagnostics { stderr, was_killed: code.map(i64::from) == Some(KILLED), cause: None }
        })
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async { drop(self.0.lock().await.wait().await) })
    }
}
