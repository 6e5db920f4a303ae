//! A session's private copy of the project.
//!
//! Its record has two manifests. The base is the project as it was last merged in, and the tip is the copy
//! at its last checkpoint. What differs between them is unapplied work.

mod apply;
mod build;
pub(crate) mod conflicts;
mod life;
mod merge;
mod remerge;
mod upkeep;

pub use apply::{Held, Review};
pub use life::{CopyInfo, is_copy_id};
