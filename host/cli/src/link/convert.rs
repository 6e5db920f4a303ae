//! Converts between the library's types and the link's.

use pi_sbx_base::Answer;
use pi_sbx_engine::{self as engine, Connection, Failure};
use pi_sbx_kinds::{self as kinds, SandboxId};
use pi_sbx_workspace::Mount;

use super::messages::{
    Briefing, Capabilities, FailureKind, Phase, ReadyCopy, ReadySandbox, SandboxName, Selection,
    SharedFolder, UserAnswer,
};

impl From<Selection> for engine::Selection {
    fn from(selection: Selection) -> Self {
        match selection {
            Selection::Host => Self::Off,
            Selection::Sandbox { which } => Self::Sandbox(which),
            Selection::Recover { which, worker } => Self::Recover { name: which, worker },
        }
    }
}

impl From<UserAnswer> for Answer<usize> {
    fn from(answer: UserAnswer) -> Self {
        match answer {
            UserAnswer::Picked(index) => Self::Picked(index),
            UserAnswer::Dismissed => Self::Dismissed,
            UserAnswer::Absent => Self::CannotAsk,
        }
    }
}

impl From<engine::Phase> for Phase {
    fn from(phase: engine::Phase) -> Self {
        match phase {
            engine::Phase::Off => Self::Host,
            engine::Phase::Waiting => Self::Waiting,
            engine::Phase::Connecting => Self::Connecting,
            engine::Phase::Initializing => Self::Initializing,
            engine::Phase::Ready => Self::Ready,
            engine::Phase::Reconnecting => Self::Reconnecting,
            engine::Phase::Failed => Self::Failed,
        }
    }
}

impl From<&Failure> for FailureKind {
    fn from(failure: &Failure) -> Self {
        match failure {
            Failure::Aborted(_) | Failure::AbortUnconfirmed => Self::Aborted,
            Failure::NotRun(_) => Self::NotRun,
            Failure::Interrupted(_) => Self::Interrupted,
            Failure::TimedOut(_) | Failure::NoAnswer => Self::TimedOut,
            Failure::Tool(_) => Self::Tool,
        }
    }
}

impl From<kinds::Capabilities> for Capabilities {
    fn from(capabilities: kinds::Capabilities) -> Self {
        Self {
            enforces_policy: capabilities.enforces_policy,
            is_restorable: capabilities.is_restorable,
            is_exclusive: capabilities.is_exclusive,
        }
    }
}

impl ReadySandbox {
    pub fn new(connection: &Connection, host_ports: Vec<u16>) -> Self {
        let briefing = connection.running.briefing();
        Self {
            cwd: connection.paths.cwd.to_string(),
            folders: SharedFolder::all(&connection.paths.mounts),
            worker: connection.worker_token(),
            briefing: briefing.map(|kinds::Briefing { files, network }| Briefing { files, network }),
            host_ports,
            copy: connection.sandbox.copy.as_ref().map(|copy| ReadyCopy { is_protected: copy.is_protected }),
        }
    }
}

impl SandboxName {
    pub fn new(id: &SandboxId, capabilities: kinds::Capabilities) -> Self {
        Self { which: id.to_string(), spellings: id.spellings(), capabilities: capabilities.into() }
    }
}

impl SharedFolder {
    pub fn all(mounts: &[Mount]) -> Vec<Self> {
        let shared = |mount: &Mount| Self {
            host: mount.source.to_string_lossy().into_owned(),
            sandbox: mount.guest.to_string(),
            writable: mount.writable,
        };
        mounts.iter().map(shared).collect()
    }
}
