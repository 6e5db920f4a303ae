//! A child process, such as `docker` or `ssh`, that cannot hang us, flood us or outlive us.

use std::future::pending;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

const MAX_STDOUT_BYTES: u64 = 16 << 20;
const MAX_STDERR_BYTES: usize = 1 << 20;
const KEPT_STDERR_BYTES: usize = 4096;
/// How long an ending process gets to close its pipes. A daemon that it started may hold them for good.
const GRACE_TIME: Duration = Duration::from_millis(300);

/// A running client program. Dropping it kills its process group, which includes a wrapper script's children.
pub struct ClientProcess {
    child: Child,
    stderr: Stderr,
}

impl ClientProcess {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<(Self, ChildStdout, ChildStdin)> {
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

    /// Reads stderr until its tail matches, and returns true, or until it floods, and returns false.
    /// It is safe to cancel.
    pub async fn watch_stderr(&mut self, matches: impl Fn(&str) -> bool) -> bool {
        let has_match = |tail: &[u8]| matches(&String::from_utf8_lossy(tail));
        if !self.stderr.drain_until(has_match).await {
            return false;
        }
        has_match(&self.stderr.tail) || pending().await
    }

    /// The exit status, if the process has ended or does so in a moment.
    pub async fn exit_status(&mut self) -> Option<ExitStatus> {
        timeout(GRACE_TIME, self.child.wait()).await.ok()?.ok()
    }

    /// The end of stderr, after a moment for the process to finish writing.
    pub async fn stderr_tail(&mut self) -> String {
        timeout(GRACE_TIME, self.stderr.drain()).await.ok();
        String::from_utf8_lossy(&self.stderr.tail).into_owned()
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Waits for the process to succeed, and returns its stdout.
    pub(crate) async fn output(mut self, stdout: ChildStdout, time: Duration) -> Result<Vec<u8>, QueryError> {
        let mut output = Vec::new();
        let status = timeout(time, self.collect(stdout, &mut output))
            .await
            .map_err(|_| QueryError::TimedOut(time))??;
        if status.success() {
            return Ok(output);
        }
        let output = format!("{}\n{}", String::from_utf8_lossy(&output), self.stderr_tail().await);
        Err(QueryError::Failed { status, output })
    }

    async fn collect(&mut self, stdout: ChildStdout, output: &mut Vec<u8>) -> Result<ExitStatus, QueryError> {
        let mut stdout = stdout.take(MAX_STDOUT_BYTES);
        let Self { child, stderr } = self;
        let exit = async {
            let status = child.wait().await;
            tokio::time::sleep(GRACE_TIME).await;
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
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        // A reaped process has no id. What it left running is a daemon, and not ours to end.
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
    /// Reads all of it. Returns true at its end, and false on a flood.
    async fn drain(&mut self) -> bool {
        self.drain_until(|_| false).await
    }

    async fn drain_until(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> bool {
        while let Some(pipe) = self.pipe.as_mut().filter(|_| !is_enough(&self.tail)) {
            if self.total > MAX_STDERR_BYTES {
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
    #[error("did not answer within {} s", .0.as_secs_f32())]
    TimedOut(Duration),
    #[error("printed far too much")]
    Flooded,
    #[error("failed ({status})")]
    Failed { status: ExitStatus, output: String },
}

impl QueryError {
    /// What the program printed: its stdout, then the end of its stderr.
    pub fn output(&self) -> &str {
        match self {
            Self::Failed { output, .. } => output,
            _ => "",
        }
    }
}
