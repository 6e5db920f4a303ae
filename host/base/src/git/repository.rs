//! The repository that the workspace belongs to.
//!
//! A sandbox may have written `.git`. So a pointer out of the workspace counts only if its target,
//! which the sandbox cannot write, points back.

use std::fs;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::layout::{self, BACK_POINTER, COMMON_DIR, CONFIG_FILES, HOOKS, NESTED};
use crate::paths::{ResolvedPath, canonical};
use crate::project::Project;

const MAX_NESTED: usize = 200;

#[derive(Default)]
pub struct Repository {
    /// The top of the worktree, if that is above the workspace.
    pub tree: Option<PathBuf>,
    /// The git directory that a commit writes.
    pub store: Option<PathBuf>,
    /// The files from which git takes programs to run, and those that point to more of them.
    pub read_only: Vec<PathBuf>,
    /// The `.git` and where it leads, if that does not point back. There is then no `store`.
    pub unverified: Option<(PathBuf, PathBuf)>,
}

impl Repository {
    pub fn find(project: &Project) -> Self {
        let workspace = project.workspace.as_path();
        let tree = project.folders().find(|folder| folder.join(".git").symlink_metadata().is_ok());
        let tree = tree.unwrap_or(workspace);
        let dot_git = tree.join(".git");
        let resolved = ResolvedPath::new(layout::pointed_git_dir(tree).as_ref().unwrap_or(&dot_git));
        let git_dir = &resolved.real;
        let store = if git_dir.starts_with(workspace) || *git_dir == dot_git {
            Some(git_dir.clone())
        } else if resolved.symlink_in(workspace).is_some() {
            None
        } else {
            store_that_points_back(git_dir, tree)
        };
        Self {
            tree: (tree != workspace).then(|| tree.into()),
            read_only: store.as_deref().map(code_sources).unwrap_or_default(),
            unverified: store.is_none().then_some((dot_git, resolved.real)),
            store,
        }
    }
}

/// The main repository of a linked worktree, or a submodule's own, if it names `tree` as its worktree.
fn store_that_points_back(git_dir: &Path, tree: &Path) -> Option<PathBuf> {
    if layout::is_linked(git_dir) {
        let back = git_dir.join(layout::read_pointer(&git_dir.join(BACK_POINTER))?);
        let points_back = back.ends_with(".git") && canonical(back.parent()?) == tree;
        let store = git_dir.parent()?.parent()?;
        return (points_back && store.join("HEAD").is_file()).then(|| store.into());
    }
    let config = Config::read(&git_dir.join("config"))?;
    let back = config.entries().filter(|entry| entry.is("core", "worktree")).last()?;
    (canonical(&git_dir.join(back.path())) == tree).then(|| git_dir.into())
}

fn code_sources(store: &Path) -> Vec<PathBuf> {
    let [config, worktree_config] = CONFIG_FILES;
    let mut paths = Vec::new();
    for git_dir in [store.to_owned()].into_iter().chain(nested_git_dirs(store)) {
        let names: &[&str] = if git_dir != store && layout::is_linked(&git_dir) {
            &[COMMON_DIR, BACK_POINTER, worktree_config]
        } else {
            &[config, HOOKS, worktree_config, COMMON_DIR]
        };
        paths.extend(names.iter().map(|name| git_dir.join(name)));
    }
    paths
}

/// The git directories of the linked worktrees, in which git keeps each one's index and HEAD.
pub fn linked_git_dirs(store: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(store.join("worktrees")).into_iter().flatten().flatten();
    entries.take(MAX_NESTED).map(|entry| entry.path())
}

/// The `.git` file of the linked worktree that a git directory belongs to, if the host has it.
pub fn linked_dot_git(git_dir: &Path) -> Option<PathBuf> {
    let dot_git = canonical(&git_dir.join(layout::read_pointer(&git_dir.join(BACK_POINTER))?));
    (dot_git.ends_with(".git") && dot_git.is_file()).then_some(dot_git)
}

fn nested_git_dirs(store: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), Vec::from(NESTED.map(|name| store.join(name))));
    for _ in 0..2 * MAX_NESTED {
        let Some(folder) = folders.pop() else { break };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NESTED) {
            let path = entry.path();
            if path.join("HEAD").exists() {
                folders.push(path.join("modules"));
                found.push(path);
            } else {
                folders.push(path);
            }
        }
    }
    found.truncate(MAX_NESTED);
    found
}
