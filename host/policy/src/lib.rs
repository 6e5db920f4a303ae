//! What a sandbox may reach, from `sandbox.json` and the user's approvals.
//!
//! - [`PolicyStore`] loads a [`Policy`]: each [`Setting`] in force, with its file and line.
//! - [`Approvals`] keeps what the user has allowed in dialogs.
//! - [`Defaults`] keeps the sandbox to use when none is named, and [`audit`] the record of what happened.
//! - [`network::Rules`] decides on a domain or an address.
//! - [`git_keys`] decides which changes to git's config reach the host.
//! - [`agents`] has the roles and subagents of `subagents.json`, and decides on their calls.
//! - [`HistoryRules`] are its settings for checkpoints and private copies.
//! - [`AccessPlan`] is what a policy means on this machine now: the paths to share, and the rules that
//!   narrow them. Planning only reads.
//!
//! It must not know any kind of sandbox, or how one enforces a plan, and it builds on macOS too.
#![forbid(unsafe_code)]

pub mod agents;
mod approvals;
pub mod audit;
mod defaults;
pub mod domain;
mod files;
mod foreign;
pub mod git_keys;
mod history;
mod identity;
mod jsonc;
mod locked;
mod merge;
pub mod network;
mod parse;
pub mod plan;
mod schema;
mod secret;
mod setting;
mod store;

pub use approvals::{Approval, ApprovalScope, Approvals};
pub use defaults::{DefaultChoice, Defaults};
pub use files::{INCLUDE_FILE, PROJECT_FILE};
pub use history::HistoryRules;
pub use merge::{Entry, MAX_HOST_PORTS, Policy, Unapproved};
pub use plan::AccessPlan;
pub use secret::Secret;
pub use setting::{Mode, Setting};
pub use store::{PathRefusal, PolicyStore};
