//! What a policy means on this machine now. Planning reads the file system and never changes it.

mod access;
pub mod defaults;
mod denials;
mod facts;
pub mod globs;
mod grants;
mod offers;
mod pointers;
mod reach;
mod requests;
mod settings;
#[cfg(test)]
mod tests;
mod toolchains;

pub use access::{AccessPlan, Grant, GrantSource, Offer, Warning};
pub use denials::GIT_REASON;
pub(crate) use denials::from_policy as user_denials;
pub use facts::HostFacts;
pub use grants::plan;
pub use pi_sbx_settings::{Loss, Settings};
pub use pointers::Pointer;
