//! The programs of a sandbox's own tooling, run so that none can hang, flood or outlive us.

use std::future::pending;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use pi_sbx_protocol::limits;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::search_path;

/// How long a command that only asks, such as a listing, may take.
pub const QUERY_TIME: Duration = Duration::from_secs(10);
const QUERY_OUTPUT_BYTES: u64 = 16 << 20;
const KEPT_STDERR_BYTES: usize = 4096;
/// A daemon that a client started may hold its pipes open for good.
const LAST_WORDS_TIME: Duration = Duration::from_millis(300);

/// A running client. Dropping it kills it, with whatever a wrapper script started.
pub struct ClientProcess {
    child: Child,
    stderr: Stderr,
}

impl ClientProcess {
    pub fn spawn(command: &mut Command) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        if !command.as_std().get_envs().any(|(name, _)| name == "PATH") {
            command.env("PATH", search_path::joined());
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let (Some(stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
            unreachable!("both were asked for as pipes")
        };
        let stderr = Stderr { pipe: child.stderr.take(), tail: Vec::new(), total: 0 };
        Ok((Self { child, stderr }, stdout, stdin))
    }

    /// Keeps stderr drained, and returns only if it floods. It is safe to cancel.
    pub async fn flooded(&mut self) {
        if self.stderr.drain().await {
            pending().await
        }
    }

    /// As [`Self::flooded`], but it also returns, with true, once the end of stderr is of this sort.
    pub async fn says(&mut self, is_sign: fn(&str) -> bool) -> bool {
        let has_sign = |tail: &[u8]| is_sign(&String::from_utf8_lossy(tail));
        if !self.stderr.drain_until(has_sign).await {
            return false;
        }
        has_sign(&self.stderr.tail) || pending().await
    }

    /// How it ended, if it has after a moment.
    pub async fn last_status(&mut self) -> Option<ExitStatus> {
        timeout(LAST_WORDS_TIME, self.child.wait()).await.ok()?.ok()
    }

    /// The end of its stderr, after a moment for it to finish.
    pub async fn last_words(&mut self) -> String {
        timeout(LAST_WORDS_TIME, self.stderr.drain()).await.ok();
        String::from_utf8_lossy(&self.stderr.tail).into_owned()
    }

    #[cfg(target_os = "linux")]
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        // Once it is reaped it has no id, and what it left running is a daemon and not ours to end.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process_group(pid, Signal::KILL).ok();
        }
    }
}

struct Stderr {
    pipe: Option<ChildStderr>,
    tail: Vec<u8>,
    total: usize,
}

impl Stderr {
    /// Returns true at its end, and false on a flood.
    async fn drain(&mut self) -> bool {
        self.drain_until(|_| false).await
    }

    async fn drain_until(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> bool {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !is_enough(&self.tail)) {
            if self.total > limits::NOISE_BYTES {
                return false;
            }
            self.tail.reserve(KEPT_STDERR_BYTES);
            match pipe.read_buf(&mut self.tail).await {
                Ok(0) | Err(_) => self.pipe = None,
                Ok(bytes) => self.total += bytes,
            }
            self.tail.drain(..self.tail.len().saturating_sub(KEPT_STDERR_BYTES));
        }
        true
    }
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("could not be run ({0})")]
    Spawn(#[from] io::Error),
    #[error("did not answer within {} s", QUERY_TIME.as_secs())]
    TimedOut,
    #[error("printed far too much")]
    Flooded,
    #[error("failed ({status})")]
    Failed { status: ExitStatus, said: String },
}

impl QueryError {
    pub fn said(&self) -> &str {
        match self {
            Self::Failed { said, .. } => said,
            _ => "",
        }
    }
}

/// Runs a command that only asks, and returns its stdout.
pub async fn query(command: &mut Command) -> Result<Vec<u8>, QueryError> {
    let (mut process, stdout, stdin) = ClientProcess::spawn(command)?;
    drop(stdin);
    let mut output = Vec::new();
    let status =
        timeout(crate::host::timing("query", QUERY_TIME), collect(&mut process, stdout, &mut output))
            .await
            .map_err(|_| QueryError::TimedOut)??;
    if status.success() {
        return Ok(output);
    }
    let said = format!("{}\n{}", String::from_utf8_lossy(&output), process.last_words().await);
    Err(QueryError::Failed { status, said })
}

async fn collect(
    process: &mut ClientProcess,
    stdout: impl AsyncRead + Unpin,
    output: &mut Vec<u8>,
) -> Result<ExitStatus, QueryError> {
    let mut stdout = stdout.take(QUERY_OUTPUT_BYTES);
    let ClientProcess { child, stderr } = process;
    let exit = async {
        let status = child.wait().await;
        tokio::time::sleep(LAST_WORDS_TIME).await;
        status
    };
    tokio::select! {
        biased;
        read = stdout.read_to_end(output) => drop(read?),
        false = stderr.drain() => return Err(QueryError::Flooded),
        status = exit => return Ok(status?),
    }
    if stdout.limit() == 0 {
        return Err(QueryError::Flooded);
    }
    tokio::select! {
        false = stderr.drain() => Err(QueryError::Flooded),
        status = child.wait() => Ok(status?),
    }
}
