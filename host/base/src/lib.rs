//! What every other part of the controller builds on.
//!
//! - [`Problem`]: an error as the user sees it, with its fix.
//! - [`Project`]: where the user works, and where Pi keeps its files.
//! - [`Frontend`]: the way to warn and ask the user.
//! - [`Programs`]: finds and runs the host's programs, never one that a sandbox could have planted.
//! - [`paths`], [`files`], [`text`] and [`git`]: symlinks and `~`, bounded reads, escaping, and git's files.
//!
//! It must not know the worker protocol, the policy, or any kind of sandbox.
#![forbid(unsafe_code)]

pub mod accept;
pub mod code_sources;
pub mod environment;
pub mod files;
mod frontend;
pub mod git;
pub mod paths;
mod problem;
mod process;
mod programs;
mod project;
pub mod text;

pub use frontend::{Answer, CallId, Frontend, Unattended};
pub use problem::Problem;
pub use process::{ClientProcess, QueryError};
pub use programs::{Programs, is_program, own_package, own_tools};
pub use project::Project;
