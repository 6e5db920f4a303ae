//! What goes into the state machine, and what comes out.

use pi_sbx_base::{CallId, Problem};
use pi_sbx_kinds::{Discovery, Sandbox, SandboxId};

use crate::failure::NotRun;
use crate::status::{Generation, Notice, Phase};
use crate::upload::UploadProgress;

pub type Attempt = u64;

#[derive(Clone, Debug)]
pub enum Choice {
    Off,
    /// This sandbox, or else the best that discovery finds.
    Sandbox(Option<SandboxId>),
    /// The sandbox of a controller that died.
    Recover(SandboxId),
    /// The user named something that is no sandbox.
    Invalid(Problem),
}

#[derive(Clone, Debug)]
pub enum Input {
    Select {
        generation: Generation,
        choice: Choice,
    },
    Discovered {
        attempt: Attempt,
        discovery: Discovery,
    },
    /// The worker is being sent, and some of it has moved.
    Uploading {
        attempt: Attempt,
        progress: UploadProgress,
    },
    Initializing {
        attempt: Attempt,
    },
    Connected {
        attempt: Attempt,
    },
    /// The connection failed, before it was ready or after.
    Ended {
        attempt: Attempt,
        problem: Problem,
    },
    Call {
        id: CallId,
        generation: Generation,
    },
    Abort {
        id: CallId,
    },
    /// The machine's deadline has come.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Ends the attempt under way: its discovery, or its connection with the calls on it.
    Stop,
    Discover {
        attempt: Attempt,
        wanted: Option<SandboxId>,
    },
    Connect {
        attempt: Attempt,
        sandbox: Sandbox,
    },
    Send {
        id: CallId,
    },
    /// The call was never sent.
    Refuse {
        id: CallId,
        reason: NotRun,
    },
    Status {
        generation: Generation,
        phase: Phase,
        id: Option<SandboxId>,
    },
    Uploaded {
        generation: Generation,
        percent: u8,
    },
    Notice(Notice),
}
