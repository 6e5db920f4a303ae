//! Git's files on the host that lie outside the project's folder, or that a scan does not read.

use std::path::{Path, PathBuf};

use pi_sbx_base::environment::config_home;
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::git::config::Config;
use pi_sbx_base::git::layout;
use pi_sbx_base::paths::{canonical, expand_home, normalize};

const MAX_EXCLUDES_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 64 << 20;

/// The user's own configuration, the file that wins last.
pub fn user_configs(home: &Path) -> impl Iterator<Item = Config> + use<> {
    [config_home(home).join("git/config"), home.join(".gitconfig")]
        .into_iter()
        .filter_map(|file| Config::read(&file))
}

/// The text of the user's own ignore file.
pub fn excludes(home: &Path) -> Vec<u8> {
    let named = |config: Config| {
        Some(expand_home(
            config.entries().filter(|entry| entry.is("core", "excludesfile")).last()?.path(),
            home,
        ))
    };
    let file =
        user_configs(home).filter_map(named).last().unwrap_or_else(|| config_home(home).join("git/ignore"));
    read_bounded(&file, MAX_EXCLUDES_BYTES).unwrap_or_default()
}

/// Where a worktree's `.git` leads, if that is in the project or in its git store. A sandbox may have written
/// the pointer, to have another repository copied in.
pub fn git_dir(tree: &Path, root: &Path, store: Option<&Path>) -> Option<PathBuf> {
    let git_dir = canonical(&layout::pointed_git_dir(tree).unwrap_or_else(|| tree.join(".git")));
    is_of_project(&git_dir, root, store).then_some(git_dir)
}

pub fn is_of_project(git_dir: &Path, root: &Path, store: Option<&Path>) -> bool {
    git_dir.is_dir() && (git_dir.starts_with(root) || store.is_some_and(|store| git_dir.starts_with(store)))
}

/// The index of a linked worktree or a submodule that is the project.
pub fn outer_index(root: &Path, store: Option<&Path>) -> Option<Vec<u8>> {
    let store = store.filter(|store| !store.starts_with(root))?;
    read_bounded(&git_dir(root, root, Some(store))?.join("index"), MAX_INDEX_BYTES).ok()
}

/// The hooks and the further configuration that git's configuration names.
pub fn named_code(root: &Path, store: Option<&Path>, home: &Path) -> Vec<PathBuf> {
    let own = store.and_then(|store| Config::read(&store.join("config")));
    let mut paths = Vec::new();
    for config in user_configs(home).chain(own) {
        for entry in config.entries() {
            if entry.is("core", "hookspath") || entry.is("core", "fsmonitor") {
                paths.push(root.join(expand_home(entry.path(), home)));
            } else if entry.is("include", "path") || entry.is("includeif", "path") {
                paths.push(store.unwrap_or(home).join(expand_home(entry.path(), home)));
            }
        }
    }
    paths.iter().map(|path| normalize(path)).collect()
}
