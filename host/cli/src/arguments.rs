//! The command line's arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use pi_sbx_kinds::Architecture;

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
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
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
        location: Location,
    },
    /// Work with the program that runs inside a sandbox
    #[command(subcommand)]
    Worker(WorkerCommand),
    /// Protect paths in the running built-in sandbox whose mount namespace is on stdin
    #[command(hide = true)]
    Seal { arguments: Vec<OsString> },
    /// Speak with the Pi extension on stdin and stdout
    #[command(hide = true)]
    Serve(ServeArguments),
}

#[derive(Args)]
pub struct ServeArguments {
    #[arg(long)]
    pub link_version: u32,
    #[arg(long)]
    pub package_dir: PathBuf,
    #[arg(long, default_value_t = 0)]
    pub wait_seconds: u32,
    #[command(flatten)]
    pub location: Location,
}

#[derive(Subcommand)]
pub enum WorkerCommand {
    /// Write the static worker to a file, for copying into an image
    Export {
        /// The image's architecture [default: this machine's]
        #[arg(long, value_parser = architecture())]
        arch: Option<Architecture>,
        /// Where to write it: a file, a folder, or - for stdout
        #[arg(default_value = "pi-sbx-worker")]
        file: PathBuf,
    },
}

#[derive(Args, Default)]
pub struct Location {
    /// The working directory inside the sandbox, as for Pi's --sbx-cwd
    #[arg(long, value_name = "DIR")]
    pub sbx_cwd: Option<String>,
    #[arg(long, hide = true)]
    pub cwd: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub agent_dir: Option<PathBuf>,
}

fn architecture() -> impl TypedValueParser<Value = Architecture> {
    let values = Architecture::ALL.map(|each| PossibleValue::new(each.name()).aliases(each.aliases()));
    PossibleValuesParser::new(values).map(|name| {
        let is_named = |each: &Architecture| each.name() == name || each.aliases().contains(&name.as_str());
        Architecture::ALL.into_iter().find(is_named).expect("it is one of the possible values")
    })
}
