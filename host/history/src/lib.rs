//! Checkpoints and private copies. `docs/undo.md` and `docs/copies.md` are their manuals.
//!
//! - A [`History`] is one project's. It records turns, and keeps the session's copy in step.
//! - A [`Reversal`] is a planned undo or redo, and a [`Review`] a planned apply. Planning changes no file of
//!   the project, and a commit writes only what was planned.
//!
//! Everything here blocks. It runs no program, and must not know the policy's files, any kind of sandbox, or
//! how the user is asked.
#![forbid(unsafe_code)]

mod code;
mod compare;
mod copy;
mod diff;
mod effects;
mod git;
mod git_names;
mod history;
mod journal;
mod place;
mod remote;
mod reversal;
mod risk;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod turns;

pub use copy::{CopyInfo, Held, Review, is_copy_id};
pub use git_names::{git_dir_of, is_gits_code};
pub use history::{Attached, History};
pub use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath, remove_all};
pub use reversal::{Direction, Preview, Reversal, Steps, TurnDiff};
pub use risk::Risk;
pub use settings::Settings;
pub use store::{Kept, Turn, clean, survey};
