use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use clap::{Parser, Subcommand};
use pi_sbx_protocol::{content_hash, version_text};
use pi_sbx_worker::{
    ControllerChannel, Image, StartupState, confine, exec_read_only, lend_output, listen, self_check, serve,
    serve_copy, tunnel,
};

/// Runs Pi's tools inside a sandbox, on behalf of the pi-sbx controller on the host.
#[derive(Parser)]
#[command(name = "pi-sbx-worker", version = &*version_text().leak())]
struct Arguments {
    #[command(subcommand)]
    command: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Check whether this image will serve pi-sbx; exit 1 if it will not
    SelfCheck {
        /// Print one JSON object instead of a line for each check
        #[arg(long)]
        json: bool,
        /// The state that you have put the startup hooks in, to check `sandbox-startup` against it
        #[arg(long, value_name = "STATE")]
        startup_state: Option<StartupState>,
    },
    /// Serve any number of controllers on a Unix socket, for `pi --sbx unix:PATH`
    Listen {
        /// The socket to make. Only this user can connect to it
        path: PathBuf,
    },
    /// Serve one controller on standard input and output (pi-sbx runs this itself)
    Serve {
        /// The descriptor of a socket on which the built-in sandbox sends its rules
        #[arg(long, hide = true, value_parser = clap::value_parser!(RawFd).range(3..))]
        confined: Option<RawFd>,
        /// Answer through readers, since the sandbox caps the output of each process
        #[arg(long, hide = true)]
        readers: bool,
    },
    /// Lend standard output to the worker that waits on this socket
    #[command(hide = true)]
    Reader { socket: String },
    /// Exit 0 if this program's own file has the given content hash (pi-sbx runs this itself)
    Verify { hash: String },
    /// Reach a server through the built-in sandbox's proxy, as ssh's ProxyCommand
    #[command(hide = true)]
    Tunnel { proxy_port: u16, host: String, port: u16 },
    /// Keep a private copy of the project for the controller on standard input and output
    #[command(hide = true)]
    Copy,
    /// Run a program that can write only in the scratch folder
    #[command(hide = true)]
    ReadOnly {
        #[arg(long)]
        scratch: Option<PathBuf>,
        program: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        eprintln!("pi-sbx-worker: {error}");
        ExitCode::FAILURE
    })
}

fn run(command: Action) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Action::SelfCheck { json, startup_state } => {
            // SAFETY: no thread has been started.
            let report = unsafe { self_check(&Image::current(), startup_state) }?;
            let text = if json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
            io::stdout().write_all(text.as_bytes())?;
            return Ok(ExitCode::from(u8::from(!report.ok)));
        }
        // SAFETY: no thread has been started.
        Action::Listen { path } => unsafe { listen(&path, &Image::current()) }?,
        Action::Serve { confined, readers } => {
            if let Some(socket) = confined {
                // SAFETY: it was inherited for this purpose, and nothing else here knows of it.
                confine(unsafe { UnixStream::from_raw_fd(socket) })?;
            }
            // SAFETY: no thread has been started.
            unsafe { serve(ControllerChannel::from_stdio()?.with_readers(readers), Image::current()) }?
        }
        Action::Reader { socket } => lend_output(&socket)?,
        Action::Verify { hash } => verify(&hash)?,
        // Not `Stdout`, which looks for line ends.
        Action::Copy => {
            serve_copy(io::stdin().lock(), fs::File::from(io::stdout().as_fd().try_clone_to_owned()?))?
        }
        Action::ReadOnly { scratch, program } => match exec_read_only(&program, scratch.as_deref())? {},
        Action::Tunnel { proxy_port, host, port } => tunnel(proxy_port, &host, port)?,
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
