//! What a session reports about its connection. A front end puts it into words.

use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_kinds::SandboxId;

/// A number that rises with each selection. Each call carries it, which ties the call to its selection.
pub type Generation = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The user has chosen no sandbox.
    Off,
    Waiting,
    Connecting,
    Initializing,
    Ready,
    Reconnecting,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The first look has found no sandbox. The search goes on for `time` in all.
    Waiting { generation: Generation, problem: Problem, time: Duration },
    /// The connection was lost, and is being made again.
    Reconnecting(Problem),
    /// Nothing more is tried until the next selection.
    Failed(Cause),
}

/// Why there is no connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Problem(Problem),
    StartTimedOut {
        id: SandboxId,
        after: Duration,
    },
    /// Several workers in a row were lost soon after their start. This is the last loss.
    KeepsBeingLost(Problem),
}
