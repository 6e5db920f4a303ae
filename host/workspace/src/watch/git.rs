//! Records the files from which git takes programs to run.

use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_base::environment::{config_home, home};
use pi_sbx_base::git::config::Config;
use pi_sbx_base::git::layout::{self, COMMON_DIR, CONFIG_FILES, HOOKS, NESTED};
use pi_sbx_base::paths::{canonical, expand_home};

use super::git_config::digest_of_risky_entries;
use super::scan::{Fingerprint, Scan};

/// The limit on nested submodules and folders under `modules/`. Real ones are not nearly this deep.
const MAX_DEPTH: usize = 16;
const MAX_NESTED: usize = 2000;

pub fn scan_worktree(scan: &mut Scan, tree: &Path) {
    worktree(scan, tree, MAX_DEPTH);
}

fn worktree(scan: &mut Scan, tree: &Path, depth: usize) {
    let dot_git = tree.join(".git");
    let pointed = layout::pointed_git_dir(tree);
    // A submodule's pointer says nothing more than its git directory, which is recorded below.
    let is_ordinary = !dot_git.is_symlink() && pointed.as_deref().is_some_and(is_of_submodule);
    let git_dir = if !is_ordinary && scan.file(&dot_git) { Some(dot_git) } else { pointed };
    // Git takes a folder with these for a bare repository, and reads its `config`.
    let bare = || (tree.join("HEAD").exists() && tree.join("refs").exists()).then(|| tree.to_owned());
    let Some(git_dir) = git_dir.or_else(bare) else { return };
    repository(scan, &git_dir, tree, depth);
    // The repository may have been seen before, but a relative hooks path starts from this tree.
    for file in user_configs().into_iter().chain([git_dir.join("config")]) {
        if let Some(config) = Config::read(&file) {
            named_files(scan, &file, &config, tree);
        }
    }
    let Some(submodules) = Config::read(&tree.join(".gitmodules")) else { return };
    for (count, submodule) in submodules.entries().filter(|entry| entry.is("submodule", "path")).enumerate() {
        if count >= MAX_NESTED {
            return scan.record(tree, Fingerprint::TooManyFiles);
        }
        let folder = tree.join(submodule.path());
        if depth > 0 && scan.first_visit("worktree", &folder) {
            worktree(scan, &folder, depth - 1);
        }
    }
}

fn is_of_submodule(git_dir: &Path) -> bool {
    git_dir.join("HEAD").is_file()
        && canonical(git_dir).ancestors().any(|above| above.ends_with(".git/modules"))
}

fn repository(scan: &mut Scan, git_dir: &Path, tree: &Path, depth: usize) {
    if depth == 0 || !scan.first_visit("repository", git_dir) {
        return;
    }
    for name in CONFIG_FILES {
        config_file(scan, &git_dir.join(name), tree);
    }
    scan.hooks(&git_dir.join(HOOKS));
    let pointer = git_dir.join(COMMON_DIR);
    let common = layout::read_pointer(&pointer);
    // `git worktree add` writes this pointer, which leads to the repository that holds it.
    let is_ordinary = common.as_deref() == Some("../..") && layout::is_linked(git_dir);
    if !is_ordinary {
        scan.file(&pointer);
    }
    if let Some(common) = common {
        repository(scan, &git_dir.join(common), tree, depth - 1);
    }
    for name in NESTED {
        nested_repositories(scan, &git_dir.join(name), tree, depth - 1);
    }
}

/// A submodule's name may have slashes, so its repository may lie some folders down.
fn nested_repositories(scan: &mut Scan, folder: &Path, tree: &Path, depth: usize) {
    for (count, entry) in fs::read_dir(folder).into_iter().flatten().flatten().enumerate() {
        let path = entry.path();
        if count >= MAX_NESTED {
            return scan.record(folder, Fingerprint::TooManyFiles);
        } else if path.join("HEAD").exists() {
            repository(scan, &path, tree, depth);
        } else if depth > 0 && scan.first_visit("folder", &path) {
            nested_repositories(scan, &path, tree, depth - 1);
        }
    }
}

fn config_file(scan: &mut Scan, file: &Path, tree: &Path) {
    let config = Config::read(file);
    if let Some(config) = config.as_ref().filter(|config| config.is_exact) {
        if let Some(digest) = digest_of_risky_entries(config) {
            scan.record(file, Fingerprint::Content(digest));
        }
    } else {
        // Any change counts in a file that cannot be parsed exactly.
        scan.file(file);
    }
    if let Some(config) = config {
        named_files(scan, file, &config, tree);
    }
}

/// Records the hooks and the further configuration that a configuration file names.
fn named_files(scan: &mut Scan, file: &Path, config: &Config, tree: &Path) {
    let home = home();
    for entry in config.entries() {
        let path = expand_home(entry.path(), &home);
        if entry.is("core", "hookspath") {
            let hooks = tree.join(path);
            if scan.file(&hooks) && scan.first_visit("hooks", &hooks) {
                scan.hooks(&hooks);
            }
        } else if entry.is("core", "fsmonitor") {
            scan.file(&tree.join(path));
        } else if entry.is("include", "path") || entry.is("includeif", "path") {
            let included = file.with_file_name("").join(path);
            if scan.first_visit("include", &included) {
                config_file(scan, &included, tree);
            }
        }
    }
}

fn user_configs() -> [PathBuf; 2] {
    let home = home();
    [home.join(".gitconfig"), config_home(&home).join("git/config")]
}
