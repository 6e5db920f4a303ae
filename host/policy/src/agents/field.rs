//! The fields of an agent. The parser's table and `subagents.schema.json` both come from here.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{Key, keys_of};

/// The longest that a timer of Node can wait.
pub const MAX_SECONDS: u32 = 2_147_483;

pub static FIELDS: LazyLock<Vec<Key>> = LazyLock::new(keys_of::<Field>);

/// The doc comments become the schema's descriptions.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Field {
    /// When to use it. The model chooses a subagent by this.
    Description(String),
    /// Whether it is a role, a subagent, or both (the default).
    Mode(AgentMode),
    /// Added to its system prompt.
    Prompt(String),
    /// As provider/id. Default: its caller's.
    Model(String),
    /// Its thinking level. Default: its caller's.
    #[serde(alias = "variant")]
    Thinking(Thinking),
    /// The most requests to the model for one prompt. In the last, no tool runs.
    #[serde(alias = "maxSteps")]
    Steps(NonZeroU32),
    /// The most seconds for one prompt, not counting the time that a question waits.
    Timeout(#[schemars(range(max = MAX_SECONDS))] NonZeroU32),
    /// It cannot edit, and the kernel keeps its commands from changing files. So it is for its subagents.
    ReadOnly(bool),
    /// As a subagent it works on a private copy of the project, whose changes you apply.
    Copy(bool),
    /// It is not listed, but works when it is named.
    Hidden(bool),
    /// It does not exist.
    Disable(bool),
}

impl Field {
    /// Its name and its value, as in `steps 5`.
    pub fn describe(&self) -> String {
        let value = serde_json::json!(self);
        value.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {value}")).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AgentMode {
    Primary,
    Subagent,
    #[default]
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Thinking {
    #[serde(alias = "none")]
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// OpenCode's names for two fields.
pub const ALIASES: [(&str, &str); 2] = [("variant", "thinking"), ("maxSteps", "steps")];
/// OpenCode's fields that have no effect here.
pub const IGNORED: [&str; 5] = ["temperature", "top_p", "color", "options", "name"];

#[cfg(test)]
#[test]
fn the_generated_schema_of_agents_is_current() {
    use serde_json::json;

    use crate::schema::tests::{UPDATE, assert_current};

    let (action, permission) =
        (json!({ "enum": ["allow", "ask", "deny"] }), json!({ "$ref": "#/definitions/permission" }));
    let object =
        |properties| json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let mut agent = object(json!({
        "$comment": { "type": "string" },
        "permission": permission,
        "tools": { "description": "An older form of permission.", "additionalProperties": { "type": "boolean" } },
    }));
    for key in FIELDS.iter() {
        agent["properties"][&key.name] = key.schema.clone();
    }
    for (alias, name) in ALIASES {
        agent["properties"][alias] = agent["properties"][name].clone();
    }
    for name in IGNORED {
        agent["properties"][name] = json!({ "description": "It has no effect in pi-sbx." });
    }
    let patterns = json!({ "type": "object", "additionalProperties": action });
    let mut root = object(json!({
        "$schema": { "type": "string" },
        "$comment": { "type": "string" },
        "version": { "const": 1 },
        "maxSubagents": {
            "description": "How many subagents run at once. With 0, the default, there is no task tool.",
            "type": "integer",
            "minimum": 0,
            "maximum": super::MAX_SUBAGENTS,
        },
        "subagents": object(json!({
            "$comment": { "type": "string" },
            "agent": { "type": "object", "additionalProperties": agent },
            "permission": permission,
        })),
    }));
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["$comment"] = format!("Made from host/policy/src/agents/field.rs by `{UPDATE}`.").into();
    root["title"] = "The agents and permissions of pi-sbx".into();
    (root["allowComments"], root["allowTrailingCommas"]) = (true.into(), true.into());
    root["definitions"]["permission"] = json!({
        "description": "An action for all tools, for each tool, or for each pattern of a tool. The last match wins.",
        "anyOf": [action, { "type": "object", "additionalProperties": { "anyOf": [action, patterns] } }],
    });
    assert_current("subagents.schema.json", &root);
}
