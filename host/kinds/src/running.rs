//! An open channel into a sandbox, and the hooks that go with it.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{CallId, Problem};
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::{AccessPlan, Policy};
use pi_sbx_workspace::{CheckedWrite, Scope};
use tokio::io::{AsyncRead, AsyncWrite};

/// A byte stream into a sandbox.
pub struct Channel {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    pub far_end: FarEnd,
    pub running: Box<dyn Running>,
}

/// What reads the stream in the sandbox.
pub enum FarEnd {
    Worker,
    /// A POSIX `sh`, which takes a script that starts the worker.
    Shell {
        reject: Option<RejectIfPresent>,
        /// Whether the worker must answer through readers, which the kind starts.
        has_readers: bool,
    },
}

impl FarEnd {
    pub const SHELL: Self = Self::Shell { reject: None, has_readers: false };
}

/// A folder whose presence shows that a sandbox must not be used.
pub struct RejectIfPresent {
    pub folder: &'static str,
    pub problem: Problem,
}

/// All that a kind keeps going for one channel, such as a client process or a proxy. Dropping it ends that.
pub trait Running {
    /// Why the sandbox no longer fits the host, so that it must start anew before it gets another call.
    fn needs_restart(&self) -> Option<Problem> {
        None
    }

    /// Makes sure that a call may be sent. Returns environment variables for it, if it is a command.
    fn before_call(&self, _scope: &Scope) -> Result<Vec<(String, String)>, Problem> {
        Ok(Vec::new())
    }

    /// Gets the start of an agent's command, before the worker has it.
    fn on_command(&self, _call: CallId, _text: &str) {}

    /// Runs when an agent's call has ended, before its result is passed on, so a note can still join that.
    /// It is polled at least once, and dropped if the call is cancelled.
    fn after_call<'a>(&'a self, _call: EndedCall<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async {})
    }

    /// Waits for what must be done before the next turn or command, or before the last warnings.
    fn catch_up(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Runs between the agent's turns and the user's commands. Slow work goes on in the background.
    fn between_turns(&self) {}

    /// Whether it is certain that nothing runs in the sandbox, and will not before the next call.
    fn is_idle(&self) -> bool {
        false
    }

    /// The changes to git's config that were checked and made for the sandbox since this was last called.
    fn take_checked_writes(&self) -> Vec<CheckedWrite> {
        Vec::new()
    }

    fn briefing(&self) -> Option<Briefing> {
        None
    }

    fn enforced_policy(&self) -> Option<EnforcedPolicy<'_>> {
        None
    }

    /// Returns when something other than the stream shows that the channel is of no use. It must be
    /// awaited for as long as the stream is in use, and is safe to cancel.
    fn alarm(&self, _is_starting: bool) -> LocalBoxFuture<'_, Alarm> {
        Box::pin(pending())
    }

    /// What is known of why the stream ended.
    fn diagnostics(&self) -> LocalBoxFuture<'_, Diagnostics> {
        Box::pin(async { Diagnostics::default() })
    }

    /// Waits for a clean end, once the worker has been asked to exit. The caller sets the deadline.
    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

#[derive(Clone, Copy)]
pub struct EndedCall<'a> {
    pub id: CallId,
    pub action: Action,
    /// The tool's file or folder in the sandbox, or a command's working directory.
    pub path: &'a Path,
    /// Whether the tool failed, or the command's status was not 0.
    pub has_failed: bool,
    pub has_timed_out: bool,
    /// The end of a command's output. The sandbox wrote it.
    pub output: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    Write,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// The client's stderr has no end.
    Flooded,
    /// The shell that starts the worker cannot fork. Bash would go on trying until we time out.
    CannotFork,
}

#[derive(Default)]
pub struct Diagnostics {
    /// The end of the client's stderr. It is not safe to print as it is.
    pub stderr: String,
    /// Whether the worker got SIGKILL.
    pub was_killed: bool,
    /// The cause, if the kind itself knows it.
    pub cause: Option<Problem>,
}

/// What the model should know of a sandbox's rules.
#[derive(Clone, Debug)]
pub struct Briefing {
    pub files: String,
    pub network: String,
}

/// The policy that a sandbox was started with.
pub struct EnforcedPolicy<'a> {
    pub policy: &'a Policy,
    pub plan: &'a AccessPlan,
    /// What shadow mode has let pass, and why it would have been refused.
    pub waived: BTreeMap<Target, String>,
    /// The writes outside the project that shadow mode has reported.
    pub lost_writes: Vec<PathBuf>,
}
