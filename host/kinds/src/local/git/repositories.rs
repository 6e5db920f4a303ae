//! Follows the git directories that the sandbox can write, as submodules and worktrees come and go.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_base::git::layout::{CONFIG_FILES, HOOKS};
use pi_sbx_base::git::repository::{self, Nested};
use rustix::fs::CWD;

use super::anchor::Anchor;
use super::config_copies::{ConfigCopies, MOUNT_POINT};
use super::planted;
use crate::local::events::Events;
use crate::local::inside::{Inside, make_folder};
use crate::local::layers::Layer;
use crate::local::mount_helper::Seal;
use crate::local::protected_paths::ProtectedPaths;

const MAX_LISTINGS: usize = 8;
/// Far more than can be sealed, so that going over that limit is no way past the check.
const MAX_UNSEALED: usize = 50_000;

/// What the sandbox has been doing since the last update.
#[derive(Clone, Copy)]
pub struct Activity {
    pub may_have_written: bool,
    /// A call still runs. A mount would break the `git clone` that it may be in the middle of.
    pub is_busy: bool,
}

pub struct Repositories {
    stores: Vec<PathBuf>,
    /// One for each store, as it was at the last update.
    anchors: Vec<Anchor>,
    /// Those of the stores, and of their submodules and worktrees.
    pub git_dirs: BTreeSet<PathBuf>,
    /// The folders in which more of them can appear.
    folders: BTreeSet<PathBuf>,
    /// The submodules that the sandbox may have made, until a check after their sealing has found nothing.
    unchecked: BTreeSet<PathBuf>,
    /// The git directories of the linked worktrees that the sandbox cannot see.
    pub unseen_worktrees: BTreeSet<PathBuf>,
    /// The files that checks have renamed, and that the model has not been told of.
    pub set_aside: Vec<PathBuf>,
}

impl Repositories {
    pub fn new(stores: Vec<PathBuf>) -> Self {
        let [git_dirs, folders, unchecked, unseen_worktrees] = Default::default();
        Self {
            stores,
            anchors: Vec::new(),
            git_dirs,
            folders,
            unchecked,
            unseen_worktrees,
            set_aside: Vec::new(),
        }
    }

    /// Whether a change to this name can add or remove a git directory, or a config in one.
    pub fn depends_on(&self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        self.folders.contains(path)
            || self.folders.contains(folder)
            || (path.ends_with(CONFIG_FILES[1]) && self.git_dirs.contains(folder))
    }

    /// Whether the path is the config of a repository or a submodule.
    pub fn has_config(&self, path: &Path) -> bool {
        path.ends_with(CONFIG_FILES[0])
            && path.parent().is_some_and(|git_dir| self.git_dirs.contains(git_dir))
    }

    /// Whether git on the host takes programs from the path, or from a folder above it.
    pub fn has_code_source(&self, path: &Path) -> bool {
        let mut git_dirs = path.ancestors().filter(|above| self.git_dirs.contains(*above));
        git_dirs.any(|git_dir| repository::code_sources(git_dir).any(|source| path.starts_with(source)))
    }

    /// Brings the protected paths up to date.
    pub fn update(
        &mut self,
        paths: &mut ProtectedPaths,
        events: &mut Events,
        inside: &Inside,
        activity: Activity,
    ) -> Result<(), Problem> {
        self.anchors = self.stores.iter().filter_map(|store| Anchor::new(store)).collect();
        let mut now = self.find(events)?;
        now.retain(|git_dir| paths.layers.at(git_dir) == Some(&Layer::Shared { writable: true }));
        // The sandbox cannot remove a config that is sealed, so a store without one is the host's doing.
        now.retain(|git_dir| !self.stores.contains(git_dir) || git_dir.join(CONFIG_FILES[0]).exists());
        for gone in self.git_dirs.extract_if(.., |git_dir| !now.contains(git_dir)) {
            if !self.stores.contains(&gone) {
                paths.forget_below(&gone);
            }
            self.unchecked.remove(&gone);
            self.unseen_worktrees.remove(&gone);
        }
        paths.deferred = self
            .stores
            .iter()
            .filter(|store| activity.is_busy && !self.git_dirs.contains(*store))
            .cloned()
            .collect();
        for git_dir in now {
            let is_new = !self.git_dirs.contains(&git_dir);
            if repository::is_of_linked_worktree(&git_dir) {
                self.update_worktree(&git_dir, is_new && !activity.may_have_written, paths, inside);
            } else if is_new && activity.is_busy {
                continue;
            } else {
                if is_new && activity.may_have_written && !self.stores.contains(&git_dir) {
                    self.unchecked.insert(git_dir.clone());
                }
                seal_repository(&git_dir, paths);
            }
            self.check_worktree_config(&git_dir, &git_dir, activity, paths)?;
            self.git_dirs.insert(git_dir);
        }
        Ok(())
    }

    /// Only the host's are sealed, so that the sandbox can remove one of its own again.
    fn update_worktree(
        &mut self,
        git_dir: &Path,
        is_hosts: bool,
        paths: &mut ProtectedPaths,
        inside: &Inside,
    ) {
        // Git takes a worktree that it cannot see for deleted, and `prune` would drop its index.
        if repository::linked_dot_git(git_dir).is_some_and(|dot_git| inside.stat(&dot_git).is_err()) {
            paths.add(git_dir, Seal::ReadOnly);
            self.unseen_worktrees.insert(git_dir.into());
        }
        if is_hosts {
            seal_code_sources(git_dir, paths);
        }
    }

    /// A `config.worktree` has no private copy, so one that appears is checked as a new submodule's config is.
    /// `on_host` is where the host has `git_dir` now.
    fn check_worktree_config(
        &mut self,
        git_dir: &Path,
        on_host: &Path,
        activity: Activity,
        paths: &mut ProtectedPaths,
    ) -> Result<(), Problem> {
        let file = on_host.join(CONFIG_FILES[1]);
        let is_sealed =
            paths.entries.get(&git_dir.join(CONFIG_FILES[1])).is_some_and(|entry| entry.is_applied);
        if is_sealed || self.unseen_worktrees.contains(git_dir) || file.symlink_metadata().is_err() {
            return Ok(());
        }
        if !activity.may_have_written {
            paths.add(&file, Seal::ReadOnly);
        } else if planted::check_worktree_config(on_host).map_err(|error| not_checked(on_host, error))? {
            self.set_aside.push(file);
        }
        Ok(())
    }

    /// Lists until every folder was watched before it was listed, so that nothing appears unnoticed.
    fn find(&mut self, events: &mut Events) -> Result<BTreeSet<PathBuf>, Problem> {
        let mut watched = BTreeSet::new();
        for _ in 0..MAX_LISTINGS {
            self.folders.clear();
            let mut git_dirs = BTreeSet::from_iter(self.stores.iter().cloned());
            for store in &self.stores {
                let nested = Nested::find(store)?;
                git_dirs.extend(nested.git_dirs);
                self.folders.extend(nested.folders);
            }
            let all: BTreeSet<_> = self.folders.iter().chain(&git_dirs).cloned().collect();
            if all.is_subset(&watched) {
                return Ok(git_dirs);
            }
            all.difference(&watched).for_each(|folder| events.watch(folder));
            watched = all;
        }
        Err(Problem::new("The repository's submodules and worktrees keep changing.", "Try again."))
    }

    /// Checks the new submodules. Returns whether that changed anything, so that it must be done once more.
    pub fn check_new(
        &mut self,
        copies: &mut ConfigCopies,
        inside: &Inside,
        is_first: bool,
    ) -> Result<bool, Problem> {
        let mut has_changed = false;
        for git_dir in &self.unchecked.clone() {
            has_changed |= self.check_submodule(git_dir, is_first, copies, inside)?;
        }
        if !has_changed {
            self.unchecked.clear();
        }
        Ok(has_changed)
    }

    /// The checks of [`Self::update`] and [`Self::check_new`] without the mounts, for a sandbox that cannot be
    /// mended or has ended. The next sandbox takes all that it finds for the host's. One failure stops no other check.
    pub fn check_unsealed(
        &mut self,
        paths: &mut ProtectedPaths,
        copies: &mut ConfigCopies,
        inside: &Inside,
        is_busy: bool,
    ) -> Result<(), Problem> {
        let mut outcome = Ok(());
        // A project that the host has replaced has its own submodules, which the sandbox never saw.
        let in_place = self
            .stores
            .iter()
            .filter(|store| inside.has_hosts(store))
            .map(|store| (store.clone(), store.clone()));
        for (store, place) in
            in_place.chain(self.anchors.iter().filter_map(Anchor::moved)).collect::<Vec<_>>()
        {
            let nested = Nested::find_up_to(&place, MAX_UNSEALED)
                .map_err(|problem| not_checked(&place, problem.cause()));
            outcome = outcome.and(nested.as_ref().map(drop).map_err(Clone::clone));
            for on_host in nested.into_iter().flat_map(|nested| nested.git_dirs).chain([place.clone()]) {
                let git_dir: PathBuf =
                    store.components().chain(on_host.components().skip(place.components().count())).collect();
                if paths.layers.at(&git_dir) != Some(&Layer::Shared { writable: true }) {
                    continue;
                }
                let is_new = !self.git_dirs.contains(&git_dir) || self.unchecked.contains(&git_dir);
                if is_new && !is_busy && git_dir != store && !repository::is_of_linked_worktree(&on_host) {
                    let is_first = self.unchecked.insert(git_dir.clone());
                    outcome = outcome.and(self.check_submodule(&on_host, is_first, copies, inside).map(drop));
                }
                let activity = Activity { may_have_written: true, is_busy };
                outcome = outcome.and(self.check_worktree_config(&git_dir, &on_host, activity, paths));
            }
        }
        outcome
    }

    /// Records that nothing has run in the sandbox since [`Self::check_unsealed`].
    pub fn mark_checked(&mut self) {
        self.unchecked.clear();
    }

    /// Returns whether it changed anything.
    fn check_submodule(
        &mut self,
        git_dir: &Path,
        is_first: bool,
        copies: &mut ConfigCopies,
        inside: &Inside,
    ) -> Result<bool, Problem> {
        let findings =
            planted::check_submodule(git_dir, is_first).map_err(|error| not_checked(git_dir, error))?;
        let has_changed = findings.reduced.is_some() || !findings.set_aside.is_empty();
        self.set_aside.extend(findings.set_aside);
        if let Some(write) = findings.reduced {
            copies.adopt(write, inside);
        }
        Ok(has_changed)
    }
}

fn seal_repository(git_dir: &Path, paths: &mut ProtectedPaths) {
    if git_dir.join("HEAD").is_file() {
        // A mount needs a folder to sit on, and git does not mind an empty one.
        make_folder(CWD, &git_dir.join(HOOKS));
        if make_folder(CWD, &git_dir.join(MOUNT_POINT)) {
            paths.add(&git_dir.join(MOUNT_POINT), Seal::Pinned);
        }
    }
    seal_code_sources(git_dir, paths);
}

fn seal_code_sources(git_dir: &Path, paths: &mut ProtectedPaths) {
    paths.pin_parents(&git_dir.join(HOOKS));
    repository::code_sources(git_dir).for_each(|file| paths.add(&file, Seal::ReadOnly));
}

fn not_checked(git_dir: &Path, cause: impl ToString) -> Problem {
    let cause = cause.to_string();
    let what = format!(
        "What is new in {} could not be checked: {}.",
        git_dir.display(),
        cause.trim_end_matches('.')
    );
    Problem::new(what, "Look at that folder on the host, and remove what is not yours.")
}
