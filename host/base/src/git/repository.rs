//! The repository that the workspace belongs to.
//!
//! A sandbox may have written `.git`. So a pointer out of the workspace counts only if its target,
//! which the sandbox cannot write, points back.

use std::fs;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::layout::{self, BACK_POINTER, COMMON_DIR, CONFIG_FILES, HOOKS, NESTED};
use crate::paths::{ResolvedPath, canonical};
use crate::problem::Problem;
use crate::project::Project;

/// The limit on a repository's submodules and linked worktrees, each of which takes some mounts.
const MAX_NESTED: usize = 2000;

#[derive(Default)]
pub struct Repository {
    /// The top of the worktree, if that is above the workspace.
    pub tree: Option<PathBuf>,
    /// The git directory that a commit writes.
    pub store: Option<PathBuf>,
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
            unverified: store.is_none().then_some((dot_git, resolved.real)),
            store,
        }
    }

    /// The folder that stands for the whole project: the main worktree of the repository, or of the
    /// one that has it as a submodule. A bare repository stands for itself.
    pub fn main_tree(&self, project: &Project) -> Option<PathBuf> {
        let store = self.store.as_ref().filter(|store| store.join("HEAD").is_file())?;
        let tree = self.tree.as_ref().unwrap_or(&project.workspace);
        if store.starts_with(tree) {
            return Some(tree.clone());
        }
        let dot_git = store.ancestors().filter(|folder| folder.ends_with(".git")).last();
        Some(dot_git.and_then(Path::parent).unwrap_or(store).into())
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

/// The files of a git directory from which git takes programs to run, and those that point to more of them.
pub fn code_sources(git_dir: &Path) -> impl Iterator<Item = PathBuf> {
    const WORKTREE_CONFIG: &str = CONFIG_FILES[1];
    let names: &[&str] = if is_of_linked_worktree(git_dir) {
        &[COMMON_DIR, BACK_POINTER, WORKTREE_CONFIG]
    } else {
        &[CONFIG_FILES[0], HOOKS, WORKTREE_CONFIG, COMMON_DIR]
    };
    names.iter().map(|name| git_dir.join(name))
}

/// A submodule's name may have a folder called `worktrees` in it too.
pub fn is_of_linked_worktree(git_dir: &Path) -> bool {
    layout::is_linked(git_dir) && git_dir.ancestors().nth(2).is_some_and(|store| store.join("HEAD").exists())
}

/// The `.git` file of the linked worktree that a git directory belongs to, if the host has it.
pub fn linked_dot_git(git_dir: &Path) -> Option<PathBuf> {
    let dot_git = canonical(&git_dir.join(layout::read_pointer(&git_dir.join(BACK_POINTER))?));
    (dot_git.ends_with(".git") && dot_git.is_file()).then_some(dot_git)
}

/// What lies in a git directory's `modules` and `worktrees`.
#[derive(Default)]
pub struct Nested {
    /// Those of the submodules and of the linked worktrees, at any depth.
    pub git_dirs: Vec<PathBuf>,
    /// The folders in which more can appear. They need not exist.
    pub folders: Vec<PathBuf>,
}

impl Nested {
    /// It follows no symlink.
    pub fn find(store: &Path) -> Result<Self, Problem> {
        Self::find_up_to(store, MAX_NESTED)
    }

    pub fn find_up_to(store: &Path, limit: usize) -> Result<Self, Problem> {
        let (mut nested, mut unread) = (Self::default(), Vec::from(NESTED.map(|name| store.join(name))));
        while let Some(folder) = unread.pop() {
            let listing = if folder.is_symlink() { None } else { fs::read_dir(&folder).ok() };
            let entries = listing.into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                let path = entry.path();
                if path.join("HEAD").exists() {
                    if !is_of_linked_worktree(&path) {
                        unread.push(path.join("worktrees"));
                    }
                    unread.push(path.join("modules"));
                    nested.git_dirs.push(path);
                } else {
                    unread.push(path);
                }
                if nested.git_dirs.len() > limit || nested.folders.len() + unread.len() > 8 * limit {
                    return Err(too_many(store, limit));
                }
            }
            nested.folders.push(folder);
        }
        nested.git_dirs.sort();
        Ok(nested)
    }
}

fn too_many(store: &Path, limit: usize) -> Problem {
    Problem::new(
        format!(
            "{} has over {limit} submodules and worktrees, which is more than the sandbox can protect.",
            store.display()
        ),
        "Remove some on the host, as with `git worktree prune`, or use another kind of sandbox.",
    )
    .permanent()
}
