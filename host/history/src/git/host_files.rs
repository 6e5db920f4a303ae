//! Git's files on the host that lie outside the project's folder, or that a scan does not read.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use pi_sbx_base::environment::{config_home, variable};
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::git::config::Config;
use pi_sbx_base::git::layout::{self, COMMON_DIR, CONFIG_FILES, HOOKS};
use pi_sbx_base::paths::{canonical, expand_home};

const MAX_EXCLUDES_BYTES: u64 = 1 << 20;
const MAX_INDEX_BYTES: u64 = 64 << 20;
/// The limit on the paths that one repository's configuration names.
const MAX_NAMED: usize = 200;

/// The user's own configuration, the file that wins last.
fn user_config_files(home: &Path) -> Vec<PathBuf> {
    let usual = vec![config_home(home).join("git/config"), home.join(".gitconfig")];
    variable("GIT_CONFIG_GLOBAL").map_or(usual, |file| vec![file.into()])
}

pub fn user_configs(home: &Path) -> impl Iterator<Item = Config> + use<> {
    user_config_files(home).into_iter().filter_map(|file| Config::read(&file))
}

fn excludes_file(config: Config, home: &Path) -> Option<PathBuf> {
    Some(expand_home(config.entries().filter(|entry| entry.is("core", "excludesfile")).last()?.path(), home))
}

/// It ends with a line end. A file that is there and cannot be read matches everything.
fn read_excludes(file: &Path) -> Vec<u8> {
    match read_bounded(file, MAX_EXCLUDES_BYTES) {
        Ok(text) if !text.is_empty() => [&text[..], b"\n"].concat(),
        Err(_) if file.is_file() => b"*\n".into(),
        _ => Vec::new(),
    }
}

/// The text of the user's own ignore file.
pub fn excludes(home: &Path) -> Vec<u8> {
    let named = user_configs(home).filter_map(|config| excludes_file(config, home)).last();
    read_excludes(&named.unwrap_or_else(|| config_home(home).join("git/ignore")))
}

/// The text of the ignore files that the project's git directory has or names. A sandbox may have named any
/// file there, so this must stay on the host.
pub fn repository_excludes(root: &Path, store: Option<&Path>, home: &Path) -> Vec<u8> {
    let named =
        store.and_then(|store| Some(root.join(excludes_file(Config::read(&store.join("config"))?, home)?)));
    let outer = store.filter(|store| !store.starts_with(root)).map(|store| store.join("info/exclude"));
    named.into_iter().chain(outer).flat_map(|file| read_excludes(&file)).collect()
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

/// The hooks folders of a worktree, and what its configuration names: more hooks, and more configuration.
/// `None` if that has no end.
pub fn named_code(tree: &Path, git_dir: Option<&Path>, home: &Path) -> Option<Vec<PathBuf>> {
    let common =
        git_dir.and_then(|git_dir| Some(git_dir.join(layout::read_pointer(&git_dir.join(COMMON_DIR))?)));
    let git_dirs = || git_dir.into_iter().chain(common.as_deref());
    let mut paths: Vec<_> = git_dirs().map(|git_dir| git_dir.join(HOOKS)).collect();
    let mut files = user_config_files(home);
    files.extend(git_dirs().flat_map(|git_dir| CONFIG_FILES.map(|name| git_dir.join(name))));
    let mut read = HashSet::new();
    while let Some(file) = files.pop() {
        let Some(config) = read.insert(canonical(&file)).then(|| Config::read(&file)).flatten() else {
            continue;
        };
        for entry in config.entries() {
            if entry.is("core", "hookspath") || entry.is("core", "fsmonitor") {
                paths.push(tree.join(expand_home(entry.path(), home)));
            } else if entry.is("include", "path") || entry.is("includeif", "path") {
                let included = file.with_file_name("").join(expand_home(entry.path(), home));
                paths.push(included.clone());
                files.push(included);
            }
        }
        if paths.len() > MAX_NAMED {
            return None;
        }
    }
    Some(paths)
}
