//! The link's types for agents and their permissions.

use pi_sbx_policy::agents::{Action, AgentMode, Thinking};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct AgentInfo {
    pub name: String,
    pub description: String,
    #[cfg_attr(test, ts(type = r#""primary" | "subagent" | "all""#))]
    pub mode: AgentMode,
    pub prompt: String,
    pub model: Option<String>,
    #[cfg_attr(test, ts(type = r#""off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" | null"#))]
    pub thinking: Option<Thinking>,
    pub steps: Option<u32>,
    /// In seconds.
    pub timeout: Option<u32>,
    pub is_read_only: bool,
    pub has_copy: bool,
    pub is_hidden: bool,
    /// If not, all its calls are allowed, unless an agent above it is.
    pub is_restricted: bool,
    /// Those of pi-sbx's tools of which every call would be denied.
    pub denied_tools: Vec<String>,
    /// Whether it has the task tool as a subagent.
    pub may_nest: bool,
    /// The agents that it is not denied to start.
    pub subagents: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct AgentCall {
    pub role: String,
    /// The agents that the caller works for.
    pub above: Vec<String>,
    /// Another extension's subagent has none, and so only the rules for all agents.
    pub agent: Option<String>,
    pub tool: String,
    pub target: CallTarget,
    pub is_on_host: bool,
    /// The caller's working directory in the sandbox, if it is on a copy of its own.
    pub copy_cwd: Option<String>,
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum CallTarget {
    Command {
        line: String,
    },
    Path {
        path: String,
        pattern: Option<String>,
    },
    Agent {
        name: String,
    },
    SandboxedTool,
    HostTool,
    /// A host tool that starts subagents.
    Delegation,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    #[cfg_attr(test, ts(type = r#""allow" | "ask" | "deny""#))]
    pub action: Action,
    pub reasons: Vec<String>,
    /// What a yes for the session would approve, in words.
    pub approvals: Vec<String>,
    /// The call is to be sent as read-only.
    pub is_confined: bool,
    /// It delegates, and neither a rule nor an approval names its tool.
    pub lacks_consent: bool,
}

/// For how long a yes holds beyond its call. Only a delegation's can hold always.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Remember {
    Session,
    Always,
}
