//! A project's files as a sandbox shares them.
//!
//! - [`Mount`] is one shared folder, and [`PathMap`] turns a path from the model into the sandbox's.
//! - [`Scope`] says who makes a call, and in which folder.
//! - [`exposure`] finds mounts that give away credentials or a container engine.
//! - [`Watcher`] notices changes to files that can run code on the host.
//!
//! It must not know the policy, any kind of sandbox, or how a call reaches one.
#![forbid(unsafe_code)]

pub mod exposure;
pub mod mounts;
mod scope;
mod watch;

pub use mounts::{Mount, PathMap};
pub use scope::{Caller, Scope};
pub use watch::{Changes, CheckedWrite, Watcher};
