//! Keeps a running sandbox in step with the host.
//!
//! Each name that a mount or a rule depends on is watched. While none changes, a check is one system call.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::{CallId, Problem};
use pi_sbx_policy::{AccessPlan, Policy};
use tokio::task::spawn_blocking;

use super::denied_files::DeniedFiles;
use super::events::Events;
use super::git::config_copies::ConfigCopies;
use super::git::repositories::{Activity, Repositories};
use super::git::tracked;
use super::inside::Inside;
use super::layers::{Layer, Layers};
use super::lost_writes::LostWrites;
use super::masks::Masks;
use super::matches::{Matches, Scanner};
use super::mount_helper::Seal;
use super::placeholder::Placeholder;
use super::protected_paths::{ProtectedPaths, Protection};
use super::sources::Sources;
use super::{monitor, moved, shares};

/// How often a new submodule is checked and sealed before a job that keeps changing it makes the check fail.
const MAX_SUBMODULE_CHECKS: usize = 4;

/// The agent's calls that have not ended, each with its text if it is a command.
pub type Calls = RefCell<BTreeMap<CallId, String>>;

pub enum Trouble {
    /// No call may run until the cause is gone.
    Unprotected(Problem),
    /// Only a new sandbox can have what the host has at this path now.
    Replaced(PathBuf),
}

impl From<Problem> for Trouble {
    fn from(problem: Problem) -> Self {
        Self::Unprotected(problem)
    }
}

impl From<Trouble> for Problem {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Unprotected(problem) => problem,
            Trouble::Replaced(path) => Problem::new(
                format!("{} has changed on the host, so the sandbox has to restart.", path.display()),
                "Try again.",
            ),
        }
    }
}

pub struct Upkeep {
    pub plan: Arc<AccessPlan>,
    pub inside: Inside,
    pub paths: ProtectedPaths,
    pub repositories: Repositories,
    pub configs: ConfigCopies,
    pub denied: DeniedFiles,
    pub lost_writes: LostWrites,
    /// Whether nothing has run in the sandbox since the last check, so that what is new is the host's work.
    pub was_idle: bool,
    /// The new matches of deny rules that a command could have used.
    pub late_matches: Vec<PathBuf>,
    /// What the host has changed or added, and only a restart would bring in. The sandbox works without it.
    pub outdated: BTreeSet<PathBuf>,
    sources: Sources,
    placeholder: Placeholder,
    has_placeholder: bool,
    events: Events,
    /// The names whose change makes a check due, with the folders above them.
    watched: BTreeSet<PathBuf>,
    is_due: bool,
    /// Whether the last mending came while a call ran.
    has_deferred: bool,
}

impl Upkeep {
    /// Returns once every path is protected.
    pub async fn start(
        plan: Arc<AccessPlan>,
        policy: &Policy,
        layers: Layers,
        inside: Inside,
        configs: ConfigCopies,
    ) -> Result<Self, Problem> {
        let (mut denied, mut events) = (DeniedFiles::new(Scanner::new(plan.clone(), policy)), Events::new());
        denied.note(None);
        let mut matches = None;
        if denied.has_globs() {
            let scan = move || denied.scan_new_names(&mut events).map(|matches| (denied, events, matches));
            (denied, events, matches) = spawn_blocking(scan).await.expect("scanning does not panic")?;
        }
        let (paths, lost_writes) = (ProtectedPaths::new(&plan, layers), LostWrites::new(&plan));
        for folder in lost_writes.folders(&paths.layers) {
            events.watch_in_sandbox(&inside, &folder);
        }
        let mut upkeep = Self {
            repositories: Repositories::new(plan.git_stores.clone()),
            sources: Sources::of(&plan),
            placeholder: Placeholder::new(&plan.workspace),
            has_placeholder: false,
            was_idle: true,
            late_matches: Vec::new(),
            outdated: BTreeSet::new(),
            watched: BTreeSet::new(),
            is_due: true,
            has_deferred: false,
            plan,
            inside,
            paths,
            configs,
            denied,
            lost_writes,
            events,
        };
        upkeep.protect(matches.unwrap_or_default())?;
        upkeep.check(false)?;
        // What the plan left out on purpose is no news.
        upkeep.denied.left_out = mem::take(&mut upkeep.outdated);
        monitor::hide_host_sockets(&upkeep.paths, &upkeep.inside, &upkeep.plan.sockets)?;
        Ok(upkeep)
    }

    /// Mends all that has changed since the last check. While a call runs, which `is_busy` says, a repository
    /// that it may still be making is left for a later check.
    pub fn check(&mut self, is_busy: bool) -> Result<(), Trouble> {
        self.take_events();
        let mended = self.protect_new_names().map_err(Trouble::from).and_then(|()| self.mend_if_due(is_busy));
        if mended.is_err() {
            self.check_unsealed(is_busy)?;
        }
        mended
    }

    /// Ends all that runs in the sandbox, and checks what that has made since the last check.
    pub fn finish(&mut self) -> Result<(), Problem> {
        if !self.was_idle {
            self.inside.kill_all();
        }
        self.take_events();
        self.check_unsealed(false)
    }

    /// A command can cause trouble itself, so trouble must not spare what it has made the check.
    fn check_unsealed(&mut self, is_busy: bool) -> Result<(), Problem> {
        if self.was_idle {
            return Ok(());
        }
        let is_idle = !is_busy && !self.inside.has_jobs();
        self.repositories.check_unsealed(&mut self.paths, &mut self.configs, &self.inside, is_busy)?;
        if is_idle {
            self.repositories.mark_checked();
            self.was_idle = true;
        }
        Ok(())
    }

    fn protect_new_names(&mut self) -> Result<(), Problem> {
        self.denied.scan_new_names(&mut self.events)?.map_or(Ok(()), |matches| self.protect(matches))
    }

    fn mend_if_due(&mut self, is_busy: bool) -> Result<(), Trouble> {
        if self.is_due || (self.has_deferred && !is_busy) {
            self.is_due = true;
            self.mend(is_busy)?;
            (self.is_due, self.has_deferred) = (false, is_busy);
        }
        Ok(())
    }

    /// What can be done while a command runs.
    pub fn patrol(&mut self) -> Result<(), Problem> {
        self.take_events();
        // The next call reports any trouble.
        if !self.was_idle && self.mend_if_due(true).is_err() {
            self.check_unsealed(true).ok();
        }
        monitor::restore_dropped(&self.paths, &self.inside)?;
        monitor::hide_host_sockets(&self.paths, &self.inside, &self.plan.sockets)
    }

    fn protect(&mut self, matches: Matches) -> Result<(), Problem> {
        self.take_in(matches, !self.was_idle)
    }

    /// Takes in what a scan has found, which `is_late` if a command could have used it. The next check makes the mounts.
    pub fn take_in(&mut self, mut matches: Matches, is_late: bool) -> Result<(), Problem> {
        self.outdated.extend(matches.unshared.extract_if(.., |path| !self.denied.left_out.contains(path)));
        let new = self.denied.protect(matches, &mut self.paths)?;
        self.is_due |= !new.is_empty();
        if is_late {
            self.late_matches.extend(new);
        }
        Ok(())
    }

    /// A command's writes that will not last. A folder among them is watched for more.
    pub fn take_lost_writes(&mut self, command: &str, others: &[&str]) -> Vec<PathBuf> {
        let lost = self.lost_writes.take(command, others, &self.inside);
        lost.iter().for_each(|path| self.events.watch_in_sandbox_if_room(&self.inside, path));
        lost
    }

    fn take_events(&mut self) {
        let batch = self.events.take();
        let is_complete = !batch.has_overflowed && !self.events.is_blind;
        self.is_due |= !is_complete || batch.on_host.iter().any(|path| self.depends_on(path));
        self.denied.note((!batch.has_overflowed).then_some(&batch.on_host));
        self.configs.mark_touched(is_complete.then_some(&batch.in_sandbox));
        self.lost_writes.note(batch.in_sandbox);
    }

    fn depends_on(&self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        self.watched.contains(path)
            || self.repositories.depends_on(path)
            || folder == self.placeholder.path
            || (folder == self.plan.workspace && !self.has_placeholder)
    }

    fn mend(&mut self, is_busy: bool) -> Result<(), Trouble> {
        self.watch();
        if !self.plan.workspace.is_dir() {
            let what = format!("{} no longer exists on the host.", self.plan.workspace.display());
            return Err(Problem::new(what, "Put it back, or start Pi where it is now.").into());
        }
        self.mend_shares()?;
        let moved = moved::follow(&mut self.paths, &self.plan, &self.inside);
        if !moved.is_empty() {
            self.outdated.extend(moved);
            self.watch();
        }
        // A new symlink can lead a denial to another path.
        for rule in self.plan.all_denials.iter().map(|each| &each.rule).filter(|rule| rule.glob.is_none()) {
            if !self.plan.git_stores.iter().any(|store| rule.base.as_path().starts_with(store)) {
                self.paths.add(rule.base.as_path(), Seal::for_denial(rule.effect));
            }
        }
        self.protect(self.denied.scanner.literals())?;
        let activity = Activity { may_have_written: !self.was_idle, is_busy };
        self.repositories.update(&mut self.paths, &mut self.events, &self.inside, activity)?;
        if self.plan.copy.is_some() {
            // The sandbox does not have the project, so there is no `.pi` to protect.
            self.has_placeholder = true;
        } else if is_busy && !self.has_placeholder {
            // `git clone URL .` may be about to check one out.
            self.paths.deferred.push(self.placeholder.path.clone());
        } else {
            self.has_placeholder = self.placeholder.provide();
        }
        for round in 0..MAX_SUBMODULE_CHECKS {
            let has_changed = self.repositories.check_new(&mut self.configs, &self.inside, round == 0)?;
            self.watch_new(self.paths.entries.keys().cloned().collect());
            let (plan, inside, repositories) = (&*self.plan, &self.inside, &self.repositories);
            Masks { plan, inside, repositories, placeholder: &self.placeholder }
                .apply(&mut self.paths, &mut self.configs)?;
            for folder in self.configs.unwatched.drain(..) {
                self.events.watch_in_sandbox(&self.inside, &folder);
            }
            if !has_changed {
                return Ok(());
            }
        }
        Err(Problem::new(
            "A new submodule's config or hooks keep changing.",
            "End the job that changes them.",
        )
        .into())
    }

    fn mend_shares(&mut self) -> Result<(), Trouble> {
        let is_chosen = |path: &Path| {
            matches!(self.paths.layers.0.get(path), Some(Layer::Cache(_)))
                || self.plan.grants.iter().any(|grant| !grant.is_default() && grant.path.starts_with(path))
        };
        let stale = shares::mend(&self.paths, &self.inside).into_iter().map(|path| (path, is_chosen(path)));
        for (path, is_chosen) in stale.chain(self.sources.changed(&self.paths.layers)) {
            if is_chosen {
                return Err(Trouble::Replaced(path.into()));
            }
            self.outdated.insert(path.into());
        }
        Ok(())
    }

    /// Watches all anew, since a folder may have been replaced. It comes before looking, so that no change is missed.
    fn watch(&mut self) {
        let plan = &self.plan;
        let mut names: Vec<PathBuf> =
            shares::sources(&self.paths.layers).chain(self.sources.symlinks()).map(Into::into).collect();
        names.extend(self.paths.entries.keys().cloned());
        let rules =
            plan.all_denials.iter().chain(&self.denied.scanner.rules).map(|each| each.rule.base.as_path());
        for path in rules.chain(self.sources.files()) {
            let ResolvedPath { real, symlinks } = ResolvedPath::new(path);
            names.extend(symlinks.into_iter().map(|(symlink, _)| symlink).chain([real]));
        }
        // Git would take a newly tracked name in a hidden folder for deleted.
        let hides_folder = |(path, entry): (&PathBuf, &Protection)| {
            entry.seal == Seal::Hidden && path.starts_with(&plan.tree) && path.is_dir()
        };
        if tracked::partly_hidden(&self.paths.layers, &plan.tree).next().is_some()
            || self.paths.entries.iter().any(hides_folder)
        {
            names.extend(
                self.repositories
                    .git_dirs
                    .iter()
                    .chain(&plan.git_stores)
                    .map(|git_dir| git_dir.join("index")),
            );
        }
        self.watched.clear();
        self.watch_new(names);
    }

    fn watch_new(&mut self, names: Vec<PathBuf>) {
        let mut folders = BTreeSet::new();
        for name in &names {
            for path in name.ancestors().take_while(|path| self.watched.insert(path.into())) {
                folders.extend(path.parent());
            }
        }
        folders.into_iter().for_each(|folder| self.events.watch(folder));
    }
}
