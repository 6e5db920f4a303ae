use std::error::Error;
use std::process::ExitCode;
use std::{env, fs};

use clap::{Parser, Subcommand};
use pi_sbx_protocol::{content_hash, version_text};
use pi_sbx_worker::{Channel, Image, serve};

/// Runs Pi's tools inside a sandbox, on behalf of the pi-sbx controller on the host.
#[derive(Parser)]
#[command(name = "pi-sbx-worker", version = &*version_text().leak())]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve one controller on standard input and output (pi-sbx runs this itself)
    Serve,
    /// Exit 0 if this program's own file has the given content hash (pi-sbx runs this itself)
    Verify { hash: String },
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        eprintln!("pi-sbx-worker: {error}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        // SAFETY: no thread has been started.
        Command::Serve => unsafe { serve(Channel::from_stdio()?, Image::current()) }?,
        Command::Verify { hash } => verify(&hash)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn verify(expected: &str) -> Result<(), Box<dyn Error>> {
    // Without `/proc`, the path that it was started by names the file.
    let binary =
        fs::read("/proc/self/exe").or_else(|_| fs::read(env::args_os().next().unwrap_or_default()))?;
    match content_hash(&binary) {
        actual if actual == expected => Ok(()),
        actual => Err(format!("this file's hash is {actual}, not {expected}").into()),
    }
}
