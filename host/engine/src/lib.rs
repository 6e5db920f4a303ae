//! Finds a sandbox, stays connected to its worker, and runs calls there. It runs no tool itself.
//!
//! - A [`Session`] takes selections and calls, and gives [`Event`]s. Every front end drives one.
//! - A [`Connection`] is a sandbox whose worker is ready.
//! - A [`Failure`] says why a call has no result, and whether it may have run.
//! - [`Forwards`] and [`HostPorts`] carry TCP into the sandbox and out of it.
//! - A [`Recorder`] takes checkpoints around the calls, and keeps the session's private copy.
//! - [`Timings`] has the deadlines of a search, a connection and a call.
//!
//! Inside, `machine` decides as a pure state machine, and the session carries out its effects. This
//! crate must not know which kind of sandbox it has, nor anything of stdio or the link to Pi.
//! It runs on one thread, in a Tokio `LocalSet`.
#![forbid(unsafe_code)]

mod attempts;
mod bootstrap;
mod channel;
pub mod checks;
mod connection;
mod diagnosis;
mod failure;
mod machine;
mod ports;
mod recorder;
mod relay;
mod session;
mod status;
#[cfg(test)]
mod tests;
mod timings;
mod upload;

pub use connection::{CallRequest, Connection};
pub use failure::{Failure, NotRun};
pub use ports::{ForwardError, Forwards, HostPorts};
pub use recorder::{Job, Recorder, RecorderOptions, history_home, project_root};
pub use relay::CallOutput;
pub use session::{Event, Options, Selection, Session};
pub use status::{Cause, Generation, Notice, Phase};
pub use timings::Timings;
