//! Agents and their permissions, from `subagents.json`.
//!
//! - [`Roster`] has the agents and the rules in force. [`PolicyStore::roster`](crate::PolicyStore::roster) loads it.
//! - [`Roster::judge`] decides whether an agent's [`Call`] runs, asks or is denied.
//!
//! The rules only decide whether a call is made. What it can reach is the sandbox's to decide.

mod field;
mod judge;
mod parse;
mod roster;
mod rules;
mod shell;
#[cfg(test)]
mod tests;

pub use field::{AgentMode, Thinking};
pub use judge::{Call, Caller, Target, Verdict};
pub(crate) use parse::{parse, parse_registered};
pub use roster::{Agent, MAX_SUBAGENTS, Roster};
pub use rules::{Action, Resource};

pub const AGENTS_FILE: &str = "subagents.json";
