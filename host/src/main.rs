use std::process::ExitCode;

use clap::Parser;
use pi_sbx::commands::Cli;

fn main() -> ExitCode {
    Cli::parse().run()
}
