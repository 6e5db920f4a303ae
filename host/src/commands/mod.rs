//! The command line.

mod doctor;
mod export;
mod ls;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fmt};

use clap::{Args, Parser, Subcommand};
use tokio::runtime;
use tokio::task::LocalSet;

use crate::host::Host;
use crate::link::LINK_VERSION;
use crate::problem::Problem;
use crate::workers::Architecture;
use crate::{log, serve};

const ENVIRONMENT_HELP: &str = "\
Environment:
  PI_SBX_SANDBOX     The sandbox to use when none is named
  PI_SBX_EXECUTABLE  The path or command name of sbx
  PI_SBX_LOG         A file for a debug log, or 1 for pi-sbx/debug.log in Pi's agent directory";

/// Runs Pi's tools in a sandbox. Pi starts this program by itself; these commands are for looking around.
#[derive(Parser)]
#[command(name = "pi-sbx", bin_name = "pi-sbx", version, after_help = ENVIRONMENT_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the sandboxes that could serve this folder
    Ls {
        /// Also list those that do not mount this folder
        #[arg(short, long)]
        all: bool,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Check each step from here to a working tool call, and name the first thing to fix
    Doctor {
        /// The sandbox, as for Pi's --sbx [default: the one that Pi would choose]
        which: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Work with the program that runs inside a sandbox
    #[command(subcommand)]
    Worker(WorkerCommand),
    /// Protect paths in the running built-in sandbox whose mount namespace is on stdin
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Seal { orders: Vec<std::ffi::OsString> },
    /// Speak with the Pi extension on stdin and stdout
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        link_version: u32,
        #[arg(long)]
        package_dir: PathBuf,
        #[arg(long, default_value_t = 0)]
        wait_seconds: u32,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Subcommand)]
enum WorkerCommand {
    /// Write the static worker to a file, for copying into an image
    Export {
        /// The image's architecture [default: this machine's]
        #[arg(long)]
        arch: Option<Architecture>,
        /// Where to write it: a file, a folder, or - for stdout
        #[arg(default_value = "pi-sbx-worker")]
        file: PathBuf,
    },
}

#[derive(Args, Default)]
struct Place {
    /// The working directory inside the sandbox, as for Pi's --sbx-cwd
    #[arg(long, value_name = "DIR")]
    sbx_cwd: Option<String>,
    #[arg(long, hide = true)]
    cwd: Option<PathBuf>,
    #[arg(long, hide = true)]
    agent_dir: Option<PathBuf>,
}

impl Place {
    fn enter(self) -> Result<Host, Problem> {
        let cwd = self.cwd.map_or_else(env::current_dir, Ok).map_err(|error| {
            Problem::new(
                format!("The working directory cannot be read ({error})."),
                "Change to a folder that exists.",
            )
        })?;
        let agent_dir = cwd.join(self.agent_dir.unwrap_or_else(Host::default_agent_dir));
        let host = Host {
            cwd,
            agent_dir,
            sandbox_cwd: self.sbx_cwd,
            user: Default::default(),
            local: Default::default(),
        };
        crate::search_path::avoid_project(&host.cwd);
        log::start(&host)?;
        Ok(host)
    }
}

impl Cli {
    pub fn run(self) -> ExitCode {
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().expect("a runtime can be made");
        let outcome = LocalSet::new().block_on(&runtime, self.command.run());
        // A look at a hung mount must not keep us alive.
        runtime.shutdown_background();
        outcome.unwrap_or_else(|problem| {
            eprintln!("pi-sbx: {problem}");
            ExitCode::FAILURE
        })
    }
}

impl Command {
    async fn run(self) -> Result<ExitCode, Problem> {
        match self {
            Self::Ls { all, json } => interruptible(ls::run(&Place::default().enter()?, all, json)).await,
            Self::Doctor { which, json, place } => {
                interruptible(doctor::run(&place.enter()?, which, json)).await
            }
            Self::Worker(WorkerCommand::Export { arch, file }) => {
                export::run(arch.unwrap_or(Architecture::NATIVE), &file)
            }
            #[cfg(target_os = "linux")]
            Self::Seal { orders } => crate::kinds::local::seal(&orders).map(|()| ExitCode::SUCCESS),
            Self::Serve { link_version: LINK_VERSION, package_dir, wait_seconds, place } => {
                serve::serve(place.enter()?, package_dir, Duration::from_secs(wait_seconds.into()))
                    .await
                    .map(|()| ExitCode::SUCCESS)
                    .map_err(|error| {
                        Problem::new(
                            format!("The link to Pi failed: {error}."),
                            "Report this as a bug in pi-sbx.",
                        )
                    })
            }
            Self::Serve { .. } => Err(Problem::new(
                "This controller was built for another version of the extension.",
                "Run scripts/build in pi-sbx's folder, or reinstall it.",
            )),
        }
    }
}

/// Clients run in process groups of their own, so it is dropping `work` that ends them on Ctrl-C.
async fn interruptible(work: impl Future<Output = Result<ExitCode, Problem>>) -> Result<ExitCode, Problem> {
    use tokio::signal::unix::{SignalKind, signal};
    let received = async |kind| signal(kind).ok()?.recv().await;
    tokio::select! {
        biased;
        Some(()) = received(SignalKind::interrupt()) => Ok(ExitCode::from(130)),
        Some(()) = received(SignalKind::terminate()) => Ok(ExitCode::from(143)),
        outcome = work => outcome,
    }
}

/// Unlike `println!`, it does not panic when the reader has had enough.
fn print(line: impl fmt::Display) {
    writeln!(io::stdout(), "{line}").ok();
}
