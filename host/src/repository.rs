//! The repository that the workspace belongs to. The sandbox may have written `.git`, so a pointer
//! counts only if its target, which the sandbox cannot write, points back.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::fs;
use std::path::{Path, PathBuf};

use crate::host::canonical;
use crate::policy::read_small;
use crate::trail::Trail;
use crate::watch::git_config;

/// What git takes commands from, or the way to more of it.
const OBEYED: [&str; 4] = ["config", "hooks", "config.worktree", "commondir"];
const MAX_REPOSITORIES: usize = 200;

#[derive(Default)]
pub struct Repository {
    /// The top of the work tree, if that is above the workspace.
    pub tree: Option<PathBuf>,
    /// What a commit writes.
    pub store: Option<PathBuf>,
    pub read_only: Vec<PathBuf>,
    pub warning: Option<String>,
}

/// The workspace, then the folders above it that may be its project's. The home folder and those
/// above it are not: what lies there, such as a repository of dotfiles, is no project's.
pub fn project_folders<'a>(workspace: &'a Path, home: &'a Path) -> impl Iterator<Item = &'a Path> {
    workspace.ancestors().take_while(move |folder| *folder == workspace || !home.starts_with(folder))
}

pub fn find(workspace: &Path, home: &Path) -> Repository {
    let mut trees = project_folders(workspace, home);
    let tree = trees.find(|folder| folder.join(".git").symlink_metadata().is_ok()).unwrap_or(workspace);
    let dot_git = tree.join(".git");
    let mut repository =
        Repository { tree: (tree != workspace).then(|| tree.into()), ..Repository::default() };
    let pointed = text(&dot_git).and_then(|text| Some(tree.join(text.strip_prefix("gitdir: ")?)));
    let trail = Trail::follow(pointed.as_ref().unwrap_or(&dot_git));
    let (git_dir, is_inside) = (&trail.real, trail.real.starts_with(workspace));
    repository.store = if is_inside || *git_dir == dot_git {
        Some(git_dir.clone())
    } else {
        store_of(git_dir, tree).filter(|_| trail.link_in(workspace).is_none())
    };
    let Some(store) = &repository.store else {
        repository.warning = Some(format!(
            "{} leads to {}, which does not name this work tree as its own, so the sandbox does not get it. \
             If it is yours, run `git worktree repair`, or `/sbx allow --write` it.",
            dot_git.display(),
            git_dir.display()
        ));
        return repository;
    };
    repository.read_only.extend(OBEYED.map(|name| store.join(name)));
    for nested in nested_repositories(store) {
        let is_worktree = nested.parent().is_some_and(|holder| holder.ends_with("worktrees"));
        let names: &[&str] = if is_worktree { &["commondir", "gitdir", "config.worktree"] } else { &OBEYED };
        repository.read_only.extend(names.iter().map(|name| nested.join(name)));
    }
    repository
}

/// For a linked work tree the main repository, and for a submodule its own.
fn store_of(git_dir: &Path, tree: &Path) -> Option<PathBuf> {
    let holder = git_dir.parent()?;
    if holder.ends_with("worktrees") {
        let back = git_dir.join(text(&git_dir.join("gitdir"))?);
        let is_own = back.ends_with(".git") && canonical(back.parent()?) == tree;
        return holder.parent().filter(|store| is_own && store.join("HEAD").is_file()).map(Into::into);
    }
    let settings = git_config::parse(&text(&git_dir.join("config"))?);
    let back = settings.iter().rfind(|setting| setting.is("core", "worktree"))?;
    (canonical(&git_dir.join(&back.value)) == tree).then(|| git_dir.into())
}

/// The folders in which git keeps each linked work tree's index and HEAD.
pub fn linked_states(store: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(store.join("worktrees")).into_iter().flatten().flatten();
    entries.take(MAX_REPOSITORIES).map(|entry| entry.path())
}

/// The `.git` file of the work tree that such a folder belongs to, if the host has it.
pub fn linked_tree(state: &Path) -> Option<PathBuf> {
    let dot_git = canonical(&state.join(text(&state.join("gitdir"))?));
    (dot_git.ends_with(".git") && dot_git.is_file()).then_some(dot_git)
}

fn nested_repositories(store: &Path) -> Vec<PathBuf> {
    let (mut found, mut holders) = (Vec::new(), vec![store.join("modules"), store.join("worktrees")]);
    for _ in 0..2 * MAX_REPOSITORIES {
        let Some(holder) = holders.pop() else { break };
        for entry in fs::read_dir(holder).into_iter().flatten().flatten().take(MAX_REPOSITORIES) {
            let path = entry.path();
            if path.join("HEAD").exists() {
                holders.push(path.join("modules"));
                found.push(path);
            } else {
                holders.push(path);
            }
        }
    }
    found.truncate(MAX_REPOSITORIES);
    found
}

fn text(file: &Path) -> Option<String> {
    Some(String::from_utf8(read_small(file).ok()?).ok()?.trim_end_matches(['\r', '\n']).into())
}
