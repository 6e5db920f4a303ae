//! Runs one program with exact arguments, on pipes or on a terminal.

mod relay;
mod search;
mod streams;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::{Answer, OutputStream, Process, Reply};
pub use relay::Incoming;
use relay::relay;
use rustix::io::Errno;
use streams::Streams;

use super::responder::{ABORTED, Responder, failure};
use crate::image::Environment;
use crate::process::{Keepers, Program, RunError};

/// The exit codes of `env` and of shells.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;

/// A failure means that the program did not run, or that the call was cancelled.
pub async fn run(
    Process { arguments, variables, terminal, merges_output }: Process,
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
    let start = async |path: PathBuf, arguments| {
        let made = terminal.map_or_else(|| Streams::pipes(merges_output), Streams::terminal);
        let (streams, stdio) = made.map_err(|error| {
            io::Error::other(format!(
                "its {} cannot be made: {error}",
                terminal.map_or("pipes", |_| "terminal")
            ))
        })?;
        let program = Program {
            path: Some(path),
            arguments,
            environment: &environment,
            directory,
            stdio,
            attachment: None,
        };
        let mut running = keepers.start(program).await?;
        Ok::<_, RunError>((running.started().await?, running, streams))
    };
    let found = search::find(&name, &environment, directory).filter(|path| directory.join(path).exists());
    let ran = async {
        let path = found.clone().ok_or(io::Error::from(Errno::NOENT))?;
        let (pid, running, streams) = match start(path.clone(), arguments.clone()).await {
            // As for `env` and shells, a file with no `#!` is a script for sh.
            Err(RunError::Spawn(error)) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                start("/bin/sh".into(), [&["sh".into(), path.into()], &arguments[1..]].concat()).await?
            }
            started => started?,
        };
        Ok(relay(pid, running, streams, incoming, responder).await)
    };
    let exit_code = match responder.cancel.run_until_cancelled(ran).await {
        None => return failure(ABORTED),
        Some(Ok(status)) => status.code(),
        Some(Err(RunError::Spawn(error))) if error.raw_os_error().is_some() => {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let cause = match (is_missing, found) {
                (true, None) => "not found in the sandbox".into(),
                (true, Some(_)) => {
                    "its interpreter is not in the sandbox; check its first line, and that line's end".into()
                }
                (false, _) => error.to_string(),
            };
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
