//! The command line's arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use clap_complete::Shell;
use pi_sbx_kinds::Architecture;

use crate::commands::history::{apply, clean, copies, diff, undo};
use crate::commands::{allow, default, log, revoke};
use crate::location::Location;

const STATUS_HELP: &str = "\
The exit status is the program's, or else:
  125    It did not run
  126    It cannot be executed
  127    The sandbox has no such program
  128+N  Signal N ended it
  255    The connection or some of its input or output was lost";
const ENVIRONMENT_HELP: &str = "\
Environment:
  PI_SBX_SANDBOX     The sandbox to use when none is named
  PI_SBX_EXECUTABLE  The path or command name of sbx
  PI_SBX_LOG         A file for a debug log, or 1 for pi-sbx/debug.log in Pi's agent directory";

/// Runs Pi's tools in a sandbox, and any other program in the same one. Pi starts it by itself.
#[derive(Parser)]
#[command(name = "pi-sbx", bin_name = "pi-sbx", version, after_help = ENVIRONMENT_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program in the sandbox, under the same policy as Pi's tools
    ///
    /// Its streams are pipes. For a program that prompts or draws, use `pi-sbx shell -- PROGRAM`.
    #[command(after_help = STATUS_HELP, mut_arg("program", |program| program.required(true)))]
    Run(RunArguments),
    /// Open a shell, or another program, on a terminal of the sandbox
    #[command(after_help = STATUS_HELP)]
    Shell(RunArguments),
    #[command(flatten)]
    Twin(Twin),
    #[command(flatten)]
    History(HistoryTwin),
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
    /// Print the completions for a shell
    Completions { shell: Shell },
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

/// The twins of `/sbx`'s subcommands.
#[derive(Subcommand)]
pub enum Twin {
    /// Show the sandbox's rules, and where each came from
    Policy(Which),
    /// Let the sandbox reach a domain, a port of this computer, your SSH agent or a path
    #[command(args_override_self = true)]
    Allow {
        #[command(flatten)]
        arguments: allow::Arguments,
        #[command(flatten)]
        which: Which,
    },
    /// Take an approval back, or list them
    Revoke {
        #[command(flatten)]
        arguments: revoke::Arguments,
        #[command(flatten)]
        which: Which,
    },
    /// Show, set or clear the sandbox to use when none is named
    Default(default::Arguments),
    /// Show the audit log of this project's last session
    Log(log::Arguments),
}

/// Those for checkpoints and private copies.
#[derive(Subcommand)]
pub enum HistoryTwin {
    /// Show the last turn's changes, or what a private copy would change
    Diff(diff::Arguments),
    /// Take back the last turn's changes to the project's files, or the last apply
    Undo(undo::Arguments),
    /// Take back the last undo
    Redo(undo::Arguments),
    /// List this project's private copies
    Copies(copies::ListArguments),
    /// Bring a private copy's changes into the project
    Apply(apply::Arguments),
    /// Drop a private copy, with its unapplied changes
    Discard(copies::DiscardArguments),
    /// Show and free the checkpoints and caches of all projects
    Clean(clean::Arguments),
}

#[derive(Args)]
pub struct Which {
    /// The sandbox, as for Pi's --sbx [default: the one that Pi would choose]
    #[arg(long, value_name = "WHICH")]
    pub sbx: Option<String>,
}

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub location: Location,
    /// Wait this long for a sandbox that does not exist yet
    #[arg(long, value_name = "SECONDS", default_value_t = 0, hide_default_value = true)]
    pub sbx_wait: u32,
    /// Never use the terminal: refuse questions, and keep warnings for `pi-sbx log`
    #[arg(long)]
    pub no_input: bool,
    /// The program and its arguments. No shell reads them
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct ServeArguments {
    #[arg(long)]
    pub link_version: u32,
    #[arg(long)]
    pub package_dir: PathBuf,
    #[arg(long, default_value_t = 0)]
    pub wait_seconds: u32,
    #[arg(long)]
    pub session_file: Option<PathBuf>,
    #[arg(long)]
    pub strict: bool,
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

fn architecture() -> impl TypedValueParser<Value = Architecture> {
    let values = Architecture::all().map(|each| PossibleValue::new(each.name()).aliases(each.aliases()));
    PossibleValuesParser::new(values)
        .map(|name| Architecture::named(&name).expect("it is one of the possible values"))
}
