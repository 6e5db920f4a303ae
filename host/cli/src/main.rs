//! `pi-sbx`: the command line, and the controller that the Pi extension starts with `serve`.
//!
//! Each subcommand is a thin adapter: `serve`, `run` and `doctor` all drive the engine's `Session`.
//! The `commands` serve both `/sbx` and their `twins` on the command line. What is particular to Pi is
//! here too: the `link` to the extension, and the `wording` of the engine's notices and failures.
//!
//! It must not know which kind of sandbox it has, and it decides nothing about a connection or a rule.
#![deny(unsafe_code)]

mod arguments;
mod blocking;
mod commands;
mod completions;
mod doctor;
mod exit_status;
mod export;
mod history_twins;
mod inspector;
mod link;
mod location;
mod log;
mod ls;
mod run;
mod serve;
mod setup;
mod shell_frontend;
mod stdout;
mod terminal;
mod twins;
mod wording;

use std::env;
use std::process::ExitCode;

use arguments::{Cli, Command, WorkerCommand};
use clap::Parser;
use location::Location;
use pi_sbx_base::Problem;
use pi_sbx_kinds::Architecture;
use setup::Setup;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        // The usual status of a mistake, 2, could be the program's own.
        Err(error)
            if error.use_stderr()
                && env::args_os().nth(1).is_some_and(|word| word == "run" || word == "shell") =>
        {
            error.print().ok();
            return exit_status::NOT_RUN.into();
        }
        Err(error) => error.exit(),
    };
    let runtime = runtime::Builder::new_current_thread().enable_all().build().expect("a runtime can be made");
    let outcome = LocalSet::new().block_on(&runtime, run(command));
    // A thread that is stuck on a hung mount must not keep the process alive.
    runtime.shutdown_background();
    outcome.unwrap_or_else(report)
}

fn report(problem: Problem) -> ExitCode {
    eprintln!("pi-sbx: {problem}");
    ExitCode::FAILURE
}

async fn run(command: Command) -> Result<ExitCode, Problem> {
    match command {
        Command::Run(arguments) => Ok(run::run(arguments, false).await),
        Command::Shell(arguments) => Ok(run::run(arguments, true).await),
        Command::Twin(twin) => {
            interruptible(async { twins::run(twin).await.map_or_else(report, |()| ExitCode::SUCCESS) }).await
        }
        Command::History(twin) => {
            interruptible(async { history_twins::run(twin).await.unwrap_or_else(report) }).await
        }
        Command::Completions { shell } => {
            completions::run(shell);
            Ok(ExitCode::SUCCESS)
        }
        Command::Ls { all, json } => {
            interruptible(ls::run(&Setup::unattended(Location::default())?.kinds, all, json)).await
        }
        Command::Doctor { which, json, location } => {
            interruptible(doctor::run(Setup::unattended(location)?, which, json)).await
        }
        Command::Worker(WorkerCommand::Export { arch, file }) => {
            export::run(arch.unwrap_or_else(Architecture::native), &file)
        }
        Command::Seal { arguments } => pi_sbx_kinds::run_mount_helper(&arguments).map(|()| ExitCode::SUCCESS),
        Command::Serve(arguments) => serve::run(arguments).await.map(|()| ExitCode::SUCCESS),
    }
}

/// Drops `work` on Ctrl-C. That is what ends its client programs, which have process groups of their own.
async fn interruptible(work: impl Future<Output = ExitCode>) -> Result<ExitCode, Problem> {
    let received = async |kind| signal(kind).ok()?.recv().await;
    Ok(tokio::select! {
        biased;
        Some(()) = received(SignalKind::interrupt()) => ExitCode::from(130),
        Some(()) = received(SignalKind::terminate()) => ExitCode::from(143),
        code = work => code,
    })
}
