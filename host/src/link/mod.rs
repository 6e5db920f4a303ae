//! The link between the extension and the controller. `extension/generated.ts` is made from these types.

mod codec;
#[cfg(test)]
mod typescript;

pub use codec::{LinkCodec, Output};
use pi_sbx_protocol::{OutputState, Reply, Tool};
use serde::{Deserialize, Serialize};

use crate::mounts::Mount;

/// Raised with any change to these messages, so that a stale build is named as the cause.
pub const LINK_VERSION: u32 = 2;

pub type RequestId = u32;
/// Raised by each selection and carried by each call, which ties the call to what was selected.
pub type Generation = u32;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToController {
    Select {
        generation: Generation,
        selection: Selection,
    },
    /// `path` has had Pi's clean-up of spaces, `@` and `file://`; `givenPath` has not.
    Call {
        id: RequestId,
        generation: Generation,
        tool: Tool,
        path: String,
        given_path: String,
        body_bytes: u32,
    },
    /// The frame's body is a chunk of the call's.
    Data {
        id: RequestId,
    },
    Credit {
        id: RequestId,
        chunks: u32,
    },
    Cancel {
        id: RequestId,
    },
    /// Answered by `offers`.
    List {
        id: RequestId,
    },
    /// Answered by `changes`. Files in `ignore` are Pi's own to write.
    Inspect {
        id: RequestId,
        ignore: Vec<String>,
    },
    /// One of `/sbx`'s subcommands, with the rest of its line. Answered by `outcome`.
    Command {
        id: RequestId,
        name: CommandName,
        argument: String,
    },
    /// Ends the worker with all its background jobs, those under `nohup` too. The end of input follows.
    KillJobs,
    /// The reply to a `question`.
    Answer {
        question: RequestId,
        answer: UserAnswer,
    },
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "mode", rename_all = "camelCase")]
pub enum Selection {
    Host,
    Sandbox {
        which: Option<String>,
    },
    /// After a controller has died. `worker` is from its last status.
    Recover {
        which: String,
        worker: String,
    },
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum FromController {
    Status {
        generation: Generation,
        phase: Phase,
        which: Option<String>,
        sandbox: Option<ReadySandbox>,
    },
    /// Discovery has looked and found no sandbox, and goes on looking.
    Absent {
        generation: Generation,
    },
    Notice {
        level: Level,
        text: String,
    },
    /// The frame's body is a chunk of the reply's.
    Data {
        id: RequestId,
    },
    /// The frame's body is the tail of a command's output.
    Snapshot {
        id: RequestId,
        state: OutputState,
    },
    Credit {
        id: RequestId,
        chunks: u32,
    },
    Done {
        id: RequestId,
        reply: Reply,
    },
    /// `problem` says why the default kind could not be listed, if it is installed. `shared` has the
    /// folders of all that were listed, offered or not.
    Offers {
        id: RequestId,
        offers: Vec<Offer>,
        shared: Vec<SharedFolder>,
        problem: Option<String>,
    },
    /// Files that the host would run or obey and that changed since the last `inspect`, as lines to show.
    /// `loaded` has those that decide what Pi loads.
    Changes {
        id: RequestId,
        paths: Vec<String>,
        loaded: Vec<String>,
    },
    /// With `restart`, it takes effect once the sandbox is selected again.
    Outcome {
        id: RequestId,
        level: Level,
        text: String,
        restart: bool,
    },
    /// The user is to pick one of the options.
    Question {
        question: RequestId,
        title: String,
        options: Vec<String>,
    },
    /// The question needs no answer any more.
    Withdrawn {
        question: RequestId,
    },
    /// For the model, with the result of that call, or else of the next command to end.
    Note {
        call: Option<RequestId>,
        text: String,
    },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum CommandName {
    /// Whether the argument is a sandbox's name.
    CheckName,
    Policy,
    Allow,
    Forward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum UserAnswer {
    Picked(usize),
    Dismissed,
    /// This Pi has no way to ask.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    Host,
    Waiting,
    Connecting,
    Initializing,
    Ready,
    Reconnecting,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Info,
    Warning,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct ReadySandbox {
    pub cwd: String,
    pub folders: Vec<SharedFolder>,
    /// Names the worker, so that a later controller can retire it.
    pub worker: String,
    /// What the model should know of this sandbox's rules.
    pub briefing: Option<Briefing>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Briefing {
    pub files: String,
    pub network: String,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SharedFolder {
    /// With its links resolved.
    pub host: String,
    pub sandbox: String,
    pub writable: bool,
}

impl SharedFolder {
    pub fn all(mounts: &[Mount]) -> Vec<Self> {
        let shared = |mount: &Mount| Self {
            host: mount.real_host.to_string_lossy().into_owned(),
            sandbox: mount.sandbox.to_string(),
            writable: mount.writable,
        };
        mounts.iter().map(shared).collect()
    }
}

/// A candidate in the menu.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Offer {
    pub which: String,
    pub status: String,
    /// Whether discovery could choose it unasked.
    pub automatic: bool,
}
