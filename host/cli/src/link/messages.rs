//! The link's messages. `extension/generated.ts` is made from these types.

use pi_sbx_engine::Generation;
use pi_sbx_protocol::{OutputState, Reply, Tool};
use serde::{Deserialize, Serialize};

use super::agents::{AgentCall, AgentInfo, Remember, Verdict};

/// Raised with any change to these messages, so that a stale build is named as the cause.
pub const LINK_VERSION: u32 = 9;

pub type RequestId = u32;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToController {
    /// `copy` is the id of the private copy to work on. It need not exist yet.
    Select {
        generation: Generation,
        selection: Selection,
        copy: Option<String>,
    },
    /// `path` has had Pi's clean-up of spaces, `@` and `file://`; `givenPath` has not.
    Call {
        id: RequestId,
        generation: Generation,
        tool: Tool,
        path: String,
        given_path: String,
        body_bytes: u32,
        /// For a command that is not to change files.
        is_read_only: Option<bool>,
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
        /// Whether to wait for slow checks, which otherwise go on in the background.
        catches_up: bool,
    },
    /// One of `/sbx`'s subcommands, with the rest of its line. Answered by `outcome`.
    Command {
        id: RequestId,
        name: CommandName,
        argument: String,
    },
    /// Asks which sandbox a text names. `isTyped` is for one that may be a mistyped subcommand.
    /// Answered by `resolved`.
    Resolve {
        id: RequestId,
        text: String,
        is_typed: bool,
    },
    /// Reads `subagents.json` again. `registered` has other extensions' agents, each a name and JSON.
    /// Answered by `roster` or `problem`.
    Agents {
        id: RequestId,
        registered: Vec<(String, String)>,
    },
    /// With `remember`, the user has said yes. Answered by `verdict` or `problem`.
    Judge {
        id: RequestId,
        call: AgentCall,
        remember: Option<Remember>,
    },
    /// A turn that has made calls is over. `anchor` is the id of the session's last entry.
    EndTurn {
        label: String,
        anchor: Option<String>,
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
        name: Option<SandboxName>,
        /// Of the kind that is selected or searched. Host mode has none.
        capabilities: Option<Capabilities>,
        sandbox: Option<ReadySandbox>,
    },
    /// How much of the worker has reached the sandbox, over a slow link.
    Uploaded {
        generation: Generation,
        percent: u8,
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
    /// Ends a call that has no result. `message` is the whole text for the model.
    Failed {
        id: RequestId,
        kind: FailureKind,
        message: String,
    },
    Resolved {
        id: RequestId,
        name: Option<SandboxName>,
        problem: Option<String>,
    },
    /// `problem` says why the default kind could not be listed, if it is installed. `shared` has the
    /// folders of all that were listed, offered or not.
    Offers {
        id: RequestId,
        offers: Vec<Offer>,
        shared: Vec<SharedFolder>,
        problem: Option<String>,
    },
    /// Files that can run code on the host and that changed since the last `inspect`, as lines to show.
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
        is_diff: bool,
        copy: Option<CopySwitch>,
    },
    Roster {
        id: RequestId,
        max_subagents: u32,
        agents: Vec<AgentInfo>,
    },
    Verdict {
        id: RequestId,
        verdict: Verdict,
    },
    Problem {
        id: RequestId,
        text: String,
    },
    /// A message to add to the model's conversation.
    News {
        text: String,
    },
    /// The user is to pick one of the options. With a `message` it is a confirmation, where 1 is yes.
    Question {
        question: RequestId,
        title: String,
        message: Option<String>,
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
    /// The call has missed a path that `/sbx allow` with these arguments would share.
    NotAllowed {
        call: RequestId,
        arguments: String,
    },
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum CommandName {
    Policy,
    Allow,
    Revoke,
    Default,
    Forward,
    Log,
    Diff,
    Undo,
    Redo,
    Copy,
    Copies,
    Apply,
    Discard,
    /// The user types none of the rest. This is the first start's offer.
    Offer,
    /// The end of an unattended run: its network and secrets, and its files.
    Summary,
    Changed,
    /// A move in the session's tree.
    Travel,
    /// Comes before a tool that runs on the host.
    Checkpoint,
    /// The copy's diff for a task's result. It does not count as the user's review.
    TaskDiff,
}

/// Where the session is to work from now on.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum CopySwitch {
    New,
    Use(String),
    Leave,
    Discarded,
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
    /// Names the worker, so that a later controller can end it.
    pub worker: String,
    /// What the model should know of this sandbox's rules.
    pub briefing: Option<Briefing>,
    /// The host's ports that are on its loopback.
    pub host_ports: Vec<u16>,
    pub copy: Option<ReadyCopy>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct ReadyCopy {
    /// Whether the sandbox has no way to write the project itself.
    pub is_protected: bool,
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
    /// With its symlinks resolved.
    pub host: String,
    pub sandbox: String,
    pub writable: bool,
}

/// A candidate in the menu.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Offer {
    pub name: SandboxName,
    pub status: String,
    /// Whether discovery could choose it unasked.
    pub automatic: bool,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SandboxName {
    /// The shortest text that names the sandbox.
    pub which: String,
    /// Every text that names it.
    pub spellings: Vec<String>,
    pub capabilities: Capabilities,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    /// It enforces `sandbox.json`: it may hide files in its mounts, and keeps `.pi/` read-only.
    pub enforces_policy: bool,
    /// It is safe to select from a session file that a sandbox could have written.
    pub is_restorable: bool,
    /// Nothing runs in it but what this controller starts.
    pub is_exclusive: bool,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// The call was never sent. After any other failure it may have run.
    NotRun,
    Interrupted,
    Aborted,
    TimedOut,
    Tool,
}
