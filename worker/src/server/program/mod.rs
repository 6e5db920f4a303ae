//! Runs one program with exact arguments, on pipes or on a terminal.

mod search;
mod streams;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use pi_sbx_protocol::{Answer, OutputStream, Process, ProcessControl, Reply, Signal, limits};
use rustix::process::{self as system, kill_process, kill_process_group};
use streams::Streams;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::responder::{ABORTED, Responder, failure};
use crate::image::Environment;
use crate::process::{ExitStatus, Keepers, Program, RunError, Running};

/// After the exit, a background job may keep a stream open. This much silence ends it, as does either limit.
const QUIET_TIME: Duration = Duration::from_millis(100);
const MAX_LATE_TIME: Duration = Duration::from_secs(1);
/// Twice what a pipe can be made to hold.
const MAX_LATE_BYTES: usize = 2 << 20;
/// The exit codes of `env` and of shells.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;

/// What the controller sends for a process.
pub struct Incoming {
    pub chunks: mpsc::Receiver<Vec<u8>>,
    pub controls: mpsc::UnboundedReceiver<ProcessControl>,
}

/// A failure means that the program did not run, or that the call was cancelled.
pub async fn run(
    Process { arguments, variables, terminal }: Process,
    directory: &Path,
    mut environment: Environment,
    keepers: &Keepers,
    incoming: Incoming,
    responder: &Responder,
) -> Answer {
    environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    environment.insert("PWD".into(), directory.into());
    let mut arguments: Vec<_> = arguments.into_iter().map(OsString::from_vec).collect();
    if arguments.is_empty() {
        arguments.push(search::shell(&environment, directory).into());
    }
    let name = arguments[0].clone();
    let ran = async {
        let path = Some(search::find(&name, &environment, directory)?);
        let (streams, stdio) = terminal.map_or_else(Streams::pipes, Streams::terminal).map_err(|error| {
            io::Error::other(format!(
                "its {} cannot be made: {error}",
                terminal.map_or("pipes", |_| "terminal")
            ))
        })?;
        let program =
            Program { path, arguments, environment: &environment, directory, stdio, attachment: None };
        relay(keepers.start(program).await?, streams, incoming, responder).await
    };
    let exit_code = match responder.cancel.run_until_cancelled(ran).await {
        None => return failure(ABORTED),
        Some(Ok(status)) => status.code(),
        Some(Err(RunError::Spawn(error))) if error.raw_os_error().is_some() => {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let cause = if is_missing { "not found in the sandbox".into() } else { error.to_string() };
            let line =
                format!("pi-sbx: {:.1000}: {cause}\n", name.to_string_lossy().escape_debug().to_string());
            responder.data(&[&[OutputStream::Stderr as u8], line.as_bytes()].concat()).await;
            if is_missing { NOT_FOUND } else { NOT_EXECUTABLE }
        }
        Some(Err(error)) => {
            return failure(format!(
                "{} could not start in {}: {error}",
                name.display(),
                directory.display()
            ));
        }
    };
    Answer { reply: Reply::Exited { exit_code }, body: Vec::new() }
}

async fn relay(
    mut running: Running<'_>,
    Streams { input, stdout, stderr, window }: Streams,
    Incoming { chunks, mut controls }: Incoming,
    responder: &Responder,
) -> Result<ExitStatus, RunError> {
    let pid = running.started().await?;
    let [exited, stdout_closed, stderr_closed] = [(); 3].map(|()| CancellationToken::new());
    let supervising = async {
        let mut window = window;
        let status = loop {
            match tokio::select! { exit = running.exit() => break exit, Some(control) = controls.recv() => control }
            {
                // A terminal sends these to the whole job. The others are meant for one process.
                ProcessControl::Signal(Signal::Hangup) => _ = kill_process_group(pid, system::Signal::HUP),
                ProcessControl::Signal(Signal::Interrupt) => _ = kill_process_group(pid, system::Signal::INT),
                ProcessControl::Signal(Signal::Quit) => _ = kill_process_group(pid, system::Signal::QUIT),
                ProcessControl::Signal(Signal::Terminate) => _ = kill_process(pid, system::Signal::TERM),
                ProcessControl::Signal(Signal::User1) => _ = kill_process(pid, system::Signal::USR1),
                ProcessControl::Signal(Signal::User2) => _ = kill_process(pid, system::Signal::USR2),
                ProcessControl::Resize(size) => window.iter().for_each(|window| window.resize(size)),
                ProcessControl::Close(OutputStream::Stdout) => stdout_closed.cancel(),
                ProcessControl::Close(OutputStream::Stderr) => stderr_closed.cancel(),
            }
        };
        window.take();
        exited.cancel();
        // A program whose keeper is lost has been killed.
        status.unwrap_or(ExitStatus::Signal(libc::SIGKILL))
    };
    let (status, ..) = tokio::join!(
        supervising,
        exited.run_until_cancelled(copy_input(chunks, input, responder)),
        stdout_closed.run_until_cancelled(copy_output(
            Some(stdout),
            OutputStream::Stdout,
            &exited,
            responder
        )),
        stderr_closed.run_until_cancelled(copy_output(stderr, OutputStream::Stderr, &exited, responder)),
    );
    running.release(None).await;
    Ok(status)
}

/// An empty chunk is the end. A program that closes its input gives no more credit, so no more is taken for it.
async fn copy_input(mut chunks: mpsc::Receiver<Vec<u8>>, mut input: pipe::Sender, responder: &Responder) {
    while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty())
        && input.write_all(&chunk).await.is_ok()
    {
        responder.grant();
    }
}

async fn copy_output(
    source: Option<pipe::Receiver>,
    stream: OutputStream,
    exited: &CancellationToken,
    responder: &Responder,
) {
    let Some(mut source) = source else { return };
    let mut buffer = vec![stream as u8; limits::CHUNK_BYTES];
    let (mut late_time, mut late_bytes) = (Duration::ZERO, 0);
    while late_time < MAX_LATE_TIME && late_bytes < MAX_LATE_BYTES {
        let read = match exited.run_until_cancelled(source.read(&mut buffer[1..])).await {
            Some(read) => read,
            // Only the wait for output counts, so that a slow reader loses none.
            None => {
                let since = Instant::now();
                let read = timeout(QUIET_TIME, source.read(&mut buffer[1..])).await.unwrap_or(Ok(0));
                late_time += since.elapsed();
                read.inspect(|bytes| late_bytes += bytes)
            }
        };
        match read {
            Ok(bytes @ 1..) if responder.data(&buffer[..=bytes]).await => {}
            _ => return,
        }
    }
}
