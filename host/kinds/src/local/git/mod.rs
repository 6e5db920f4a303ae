//! Lets git work in the sandbox, while nothing that the host's git would run can be changed.
//!
//! - `repositories` follows the submodules and worktrees, and `planted` checks those that the sandbox made.
//! - `config_copies` gives the sandbox its own copy of each config, and `write_back` carries changes to the host.
//! - `wording` has the question about a URL, and the notes on what did not pass.
//! - `commands` guesses from a command's text what it does with git.
//! - `tracked` makes a hidden file look unchanged.

mod anchor;
pub mod commands;
pub mod config_copies;
mod host_config;
mod planted;
pub mod repositories;
pub mod tracked;
pub mod wording;
pub mod write_back;
