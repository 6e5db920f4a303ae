//! Why a call has no result. No call is ever sent again, so callers must know whether it may have run.

use pi_sbx_base::Problem;
use pi_sbx_kinds::SandboxId;
use pi_sbx_protocol::Refusal;

use crate::status::{Cause, Phase};

/// Each `String` is the worker's message, which is what Pi's own tool would have thrown.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    /// The call was never sent.
    NotRun(NotRun),
    /// The connection ended under the call, which may have run. With no problem, the selection changed.
    Interrupted(Option<Problem>),
    /// The caller cancelled it, and the worker has stopped it.
    Aborted(String),
    /// The caller cancelled it, and the worker did not confirm that in time. It may still be running.
    AbortUnconfirmed,
    /// The command ran for longer than its timeout, and was killed.
    TimedOut(String),
    /// One of the controller's own checks got no answer in time. It may still be running.
    NoAnswer,
    /// The tool ran and failed.
    Tool(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum NotRun {
    /// The caller cancelled it while it waited for a sandbox.
    Aborted,
    /// It was made under an earlier selection.
    SelectionChanged,
    /// No sandbox became ready in time. `cause` is why the last attempt failed, if one has.
    Unavailable { phase: Phase, id: Option<SandboxId>, cause: Option<Box<Cause>> },
    /// The sandbox's protection could not be put in place.
    Unprotected(Problem),
    /// The private copy that it was to run in could not be made.
    NoCopy(Problem),
    /// It is over one of the channel's limits, or the channel has just closed.
    Refused(Refusal),
}
