//! Lets git work in the sandbox, while nothing that the host's git would run can be changed.
//!
//! - `repositories` follows the submodules and worktrees, and `new_submodule` checks one that the sandbox made.
//! - `config_copies` gives the sandbox its own copy of each config, and `write_back` carries changes to the host.
//! - `wording` has the question about a URL, and the notes on what did not pass.
//! - `tracked` makes a hidden file look unchanged.

pub mod config_copies;
mod host_config;
mod new_submodule;
pub mod repositories;
pub mod tracked;
pub mod wording;
pub mod write_back;
