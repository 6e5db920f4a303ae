//! The connection as a pure state machine: inputs and a clock in, effects out.
//!
//! Each discovery and each connection is an [`Attempt`]. Only the latest counts, so a late result
//! selects nothing. There is no effect that runs anything on the host.

mod messages;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod transitions;

pub use messages::{Attempt, Choice, Effect, Input};
pub use transitions::Machine;
