//! The files from which git takes commands. Git itself is never run here: that is the danger.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::git_config::{self, Setting};
use super::scan::{Fingerprint, Scan, read_text};
use crate::host::variable;

/// Submodules and their folders under `modules/` nest; real ones not nearly this deep.
const DEEPEST: usize = 16;
const MAX_NESTED: usize = 1000;

pub fn scan_work_tree(scan: &mut Scan, tree: &Path) {
    work_tree(scan, tree, DEEPEST);
}

fn work_tree(scan: &mut Scan, tree: &Path, depth: usize) {
    let dot_git = tree.join(".git");
    let git_dir = if scan.file(&dot_git) {
        Some(dot_git)
    } else if let Some(pointer) = read_text(&dot_git) {
        pointer.strip_prefix("gitdir: ").map(|path| tree.join(path.trim_end_matches(['\r', '\n'])))
    } else {
        // Git takes a folder with these for a bare repository, and obeys its `config`.
        (tree.join("HEAD").exists() && tree.join("refs").exists()).then(|| tree.to_owned())
    };
    let Some(git_dir) = git_dir else { return };
    repository(scan, &git_dir, tree, depth);
    // A repository may have been seen before, but a relative hooks path is this tree's own.
    for file in user_configs().into_iter().chain([git_dir.join("config")]) {
        follow(scan, &file, &git_config::parse(&read_text(&file).unwrap_or_default()), tree);
    }
    let submodules = git_config::parse(&read_text(&tree.join(".gitmodules")).unwrap_or_default());
    for submodule in submodules.iter().filter(|setting| setting.is("submodule", "path")).take(MAX_NESTED) {
        let folder = tree.join(&submodule.value);
        if depth > 0 && scan.first_visit("work tree", &folder) {
            work_tree(scan, &folder, depth - 1);
        }
    }
}

fn repository(scan: &mut Scan, git_dir: &Path, tree: &Path, depth: usize) {
    if depth == 0 || !scan.first_visit("repository", git_dir) {
        return;
    }
    for name in ["config", "config.worktree"] {
        config(scan, &git_dir.join(name), tree);
    }
    scan.folder(&git_dir.join("hooks"));
    let pointer = git_dir.join("commondir");
    if let Some(common) = read_text(&pointer) {
        let common = common.trim_end_matches(['\r', '\n']);
        // `git worktree add` writes this one, which leads to the repository that holds it.
        if common != "../.." || !git_dir.parent().is_some_and(|parent| parent.ends_with("worktrees")) {
            scan.file(&pointer);
        }
        repository(scan, &git_dir.join(common), tree, depth - 1);
    } else {
        scan.file(&pointer);
    }
    for holder in ["worktrees", "modules"] {
        nested_repositories(scan, &git_dir.join(holder), tree, depth - 1);
    }
}

/// A submodule's name may have slashes, so its repository may lie some folders down.
fn nested_repositories(scan: &mut Scan, holder: &Path, tree: &Path, depth: usize) {
    for (count, entry) in fs::read_dir(holder).into_iter().flatten().flatten().enumerate() {
        let path = entry.path();
        if count >= MAX_NESTED {
            return scan.note(holder, Fingerprint::TooManyFiles);
        } else if path.join("HEAD").exists() {
            repository(scan, &path, tree, depth);
        } else if depth > 0 && scan.first_visit("holder", &path) {
            nested_repositories(scan, &path, tree, depth - 1);
        }
    }
}

fn config(scan: &mut Scan, file: &Path, tree: &Path) {
    let Some(text) = read_text(file) else {
        scan.file(file);
        return;
    };
    let settings = git_config::parse(&text);
    let obeyed = settings.iter().filter(|setting| !setting.is_harmless());
    scan.note(file, Fingerprint::Content(git_config::digest(obeyed)));
    follow(scan, file, &settings, tree);
}

/// To the hooks and further configuration that these settings name.
fn follow(scan: &mut Scan, file: &Path, settings: &[Setting], tree: &Path) {
    for setting in settings {
        if setting.is("core", "hookspath") {
            let hooks = tree.join(with_home(&setting.value));
            if scan.file(&hooks) && scan.first_visit("hooks", &hooks) {
                scan.folder(&hooks);
            }
        } else if setting.is("core", "fsmonitor") {
            scan.file(&tree.join(with_home(&setting.value)));
        } else if setting.is("include", "path") || setting.is("includeif", "path") {
            let included = file.with_file_name("").join(with_home(&setting.value));
            if scan.first_visit("include", &included) {
                config(scan, &included, tree);
            }
        }
    }
}

fn user_configs() -> [PathBuf; 2] {
    let xdg = variable("XDG_CONFIG_HOME").map_or_else(|| with_home("~/.config"), PathBuf::from);
    [with_home("~/.gitconfig"), xdg.join("git/config")]
}

fn with_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}
