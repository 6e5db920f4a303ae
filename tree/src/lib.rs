//! A folder as a list of entries, for checkpoints and private copies. The controller and the worker share it.
//!
//! - A [`Manifest`] maps each [`TreePath`] to an [`Entry`]. Two of them differ by [`Change`]s.
//! - A [`Scanner`] makes one from a folder, and [`write`] makes changes in a folder.
//! - [`wire`] carries both between the controller and a copy in the sandbox.
//!
//! The folder is hostile: each name is opened from its parent's descriptor, no symlink is followed, and only
//! regular files are read. This crate must not know where contents are kept, nor what a change means.
#![forbid(unsafe_code)]

mod content;
mod folder;
mod git_index;
mod ignores;
mod manifest;
pub mod parallel;
mod path;
mod remove;
mod scan;
mod walk;
pub mod wire;
mod write;

pub use content::{BUFFER_BYTES, Digest, HashOnly, Sink, Source, copy_and_hash, read_chunks};
pub use folder::{Cursor, Folder, Stamp};
pub use git_index::Tracked;
pub use manifest::{Change, Entry, Manifest, Reason};
pub use path::TreePath;
pub use remove::remove_all;
pub use scan::{CachedFile, Scanner};
pub use walk::{Hidden, MAX_ENTRIES, NewNames, ScanOptions};
pub use write::{Care, check, write};
