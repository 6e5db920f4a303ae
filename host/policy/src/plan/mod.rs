//! What a policy means on this machine now. Planning reads the file system and never changes it.

mod access;
pub mod defaults;
mod denials;
mod facts;
pub mod globs;
mod grants;
mod requests;
#[cfg(test)]
mod tests;

pub use access::{AccessPlan, Grant, GrantSource, Warning};
pub use facts::HostFacts;
pub use grants::plan;
