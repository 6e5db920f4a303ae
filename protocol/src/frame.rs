//! The frames of each direction. Their order here is the wire format: append, never reorder.

use bincode::{Decode, Encode};

use crate::{OutputState, ProcessControl, Reply, Request, SandboxPath};

/// Chosen by the controller, rising, and never used twice on a channel.
pub type CallId = u64;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum ToWorker {
    /// The first frame, once.
    Open(Open),
    /// Calls arrive in the order that Pi made them, ahead of any body.
    Call {
        id: CallId,
        request: Request,
    },
    /// A piece of a request's body. It costs one credit, and is dropped if its call has ended.
    Data {
        id: CallId,
        bytes: Vec<u8>,
    },
    /// The worker may send this many more chunks for the call.
    Credit {
        id: CallId,
        chunks: u32,
    },
    /// The call still ends with its `Done`.
    Cancel {
        id: CallId,
    },
    Ping,
    /// The same as the end of input, which some channels never deliver.
    Close,
    /// Also kills the background jobs that would outlive a `Close`. A worker that does not know this
    /// frame ends too, with an error, and leaves them.
    CloseAndKillJobs,
    /// For a process. It is dropped if its call has ended.
    Control {
        id: CallId,
        control: ProcessControl,
    },
}

/// The worker can only answer. Nothing here asks the host for anything.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum FromWorker {
    /// The image's startup hooks are being waited for.
    Initializing,
    Ready(WorkerInfo),
    /// The image never became ready. The worker exits.
    NotReady {
        reason: String,
    },
    /// A piece of a reply's body. It costs one credit.
    Data {
        id: CallId,
        bytes: Vec<u8>,
    },
    /// The tail of a command's output so far. It costs one credit.
    Snapshot {
        id: CallId,
        text: Vec<u8>,
        state: OutputState,
    },
    /// The controller may send this many more chunks for the call.
    Credit {
        id: CallId,
        chunks: u32,
    },
    /// The call's last frame.
    Done {
        id: CallId,
        reply: Reply,
    },
    Pong,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Open {
    /// This controller's earlier worker in this sandbox, which may have outlived its channel.
    pub retire: Option<WorkerIdentity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct WorkerInfo {
    pub identity: WorkerIdentity,
    /// What `~` means.
    pub home: SandboxPath,
    /// Where the worker was started. It does not stay there.
    pub start_directory: SandboxPath,
    /// The worker's own file, for running its self-check.
    pub executable: SandboxPath,
}

/// Names one process, so that a reused process id is never taken for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct WorkerIdentity {
    pub pid: u32,
    /// Clock ticks from boot to its start.
    pub start_time: u64,
    pub boot_id: String,
}
