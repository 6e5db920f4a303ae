//! The names in a git directory, and the small files that point from one to another.

use std::path::{Path, PathBuf};

use crate::files::read_bounded;

pub const CONFIG_FILES: [&str; 2] = ["config", "config.worktree"];
pub const HOOKS: &str = "hooks";
/// Points to the git directory whose configuration and hooks this one shares.
pub const COMMON_DIR: &str = "commondir";
/// Points from a linked worktree's git directory back to its `.git` file.
pub const BACK_POINTER: &str = "gitdir";
/// The folders that hold the git directories of submodules and of linked worktrees.
pub const NESTED: [&str; 2] = ["modules", "worktrees"];

const MAX_POINTER_BYTES: u64 = 1 << 20;

/// The path that a pointer file has, as it is written.
pub fn read_pointer(file: &Path) -> Option<String> {
    let bytes = read_bounded(file, MAX_POINTER_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).into())
}

/// Where a worktree's `.git` points, if it is a file.
pub fn pointed_git_dir(tree: &Path) -> Option<PathBuf> {
    Some(tree.join(read_pointer(&tree.join(".git"))?.strip_prefix("gitdir: ")?))
}

/// Whether this git directory is one that `git worktree add` made.
pub fn is_linked(git_dir: &Path) -> bool {
    git_dir.parent().is_some_and(|parent| parent.ends_with("worktrees"))
}

/// The ending that a hook gets when it is set aside.
pub const SET_ASIDE: &str = "from-sandbox";

/// Whether a file among the hooks has a name that git never runs.
pub fn is_inactive_hook(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "sample" || ending == SET_ASIDE)
}
