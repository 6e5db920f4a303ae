//! What the caller decides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pi_sbx_tree::TreePath;

/// It is given the root, and a path in it.
type Rule<T> = Box<dyn Fn(&Path, &TreePath) -> T + Send + Sync>;

pub struct Settings {
    /// Without it no turn is recorded. A copy still gets its scans.
    pub records_turns: bool,
    /// The limit on the store. A quarter of it is the limit on the project's files, and on its git directories.
    pub max_bytes: u64,
    pub max_file_bytes: u64,
    /// Whether a path of the project must not be read.
    pub is_hidden: Rule<bool>,
    /// Why a path of the project must not be applied.
    pub refusal: Rule<Option<String>>,
    /// The parts of the project that checkpoints cover, if not all.
    pub only: BTreeSet<TreePath>,
    /// Whether turns in a copy can write the project too, which then gets checkpoints of its own.
    pub is_open_beside_copy: bool,
    /// The approved text of `.worktreeinclude`.
    pub includes: String,
    /// The project's git directory, if it is known to be the project's.
    pub git_store: Option<PathBuf>,
    pub home: PathBuf,
    /// More paths of the host that can run code there.
    pub code: Vec<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            records_turns: true,
            max_bytes: 8 << 30,
            max_file_bytes: 100 << 20,
            is_hidden: Box::new(|_, _| false),
            refusal: Box::new(|_, _| None),
            only: BTreeSet::new(),
            is_open_beside_copy: false,
            includes: String::new(),
            git_store: None,
            home: PathBuf::new(),
            code: Vec::new(),
        }
    }
}
