//! The subcommands for checkpoints and private copies.

pub mod apply;
mod check;
pub mod clean;
mod consent;
pub mod copies;
pub mod diff;
mod listing;
mod operands;
pub mod undo;
