//! Makes a copy, finds or rebuilds it, and drops it.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pi_sbx_base::Problem;
use pi_sbx_base::text::listed;
use pi_sbx_tree::wire::Open;
use pi_sbx_tree::{Care, Change, Entry, Manifest, Reason, ScanOptions, TreePath, remove_all};

use crate::compare::{differences, refs_digest};
use crate::git::seed::Seed;
use crate::history::{HeldCopy, History, Target, reach};
use crate::place::{HostCopy, Place};
use crate::remote::Remote;
use crate::store::{CopyRecord, Turn, now, problem, random_name};

const FAILURE: &str = "The private copy could not be made";
const MAX_NAMED: usize = 10;
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

/// How a copy was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attached {
    Made,
    Resumed,
    /// Its folder was gone or outdated, and now has its last checkpoint.
    Rebuilt,
}

pub struct CopyInfo {
    pub id: String,
    pub sandbox: String,
    /// Its folder in that sandbox, unless it lies in the store.
    pub location: Option<String>,
    pub directory: Option<String>,
    pub used_at: u64,
    pub unapplied: usize,
    /// Whether it has a commit, a branch or a stash of its own.
    pub has_commits: bool,
    pub is_in_use: bool,
    /// Whether its last checkpoint is known to have all of it.
    pub is_settled: bool,
}

impl CopyInfo {
    pub fn may_have_work(&self) -> bool {
        self.unapplied > 0 || !self.is_settled
    }
}

pub fn is_copy_id(text: &str) -> bool {
    text.len() == 8 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl History {
    /// The last used comes first.
    pub fn copies(&mut self) -> Result<Vec<CopyInfo>, Problem> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        self.operate("The copies cannot be listed", |history| {
            let mut copies = Vec::new();
            for (id, copy) in history.store.read()?.copies {
                let tip = history.store.load(copy.tip)?;
                let (changes, has_commits) = (
                    differences(&*history.store.load(copy.base)?, &tip),
                    refs_digest(&tip) != copy.first_refs,
                );
                let unapplied = changes.iter().filter(|change| !change.is_of_folder()).count();
                let is_in_use = history.store.try_lock(&id)?.is_none();
                let CopyRecord { sandbox, location, directory, used_at, is_settled, .. } = copy;
                copies.push(CopyInfo {
                    id,
                    sandbox,
                    location,
                    directory,
                    used_at,
                    unapplied,
                    has_commits,
                    is_in_use,
                    is_settled,
                });
            }
            copies.sort_by_key(|copy| u64::MAX - copy.used_at);
            Ok(copies)
        })
    }

    /// When the last turn in the project itself began.
    pub fn last_turn_time(&self) -> Option<u64> {
        self.store.read().ok()?.turns.iter().filter(|turn| turn.copy.is_none()).map(|turn| turn.time).max()
    }

    /// Takes the copy of this id for this process alone. It need not exist yet.
    pub fn hold_copy(&mut self, id: &str) -> Result<(), Problem> {
        if self.copy_id().as_deref() == Some(id) {
            return Ok(());
        }
        self.operate(FAILURE, |history| {
            if !is_copy_id(id) {
                return Err(problem(
                    format!("\"{id:.40}\" is not the id of a copy."),
                    "`pi-sbx copies` lists them.",
                ));
            }
            // A Pi that has just ended or reloaded may still be taking its last checkpoint.
            let (mut lock, deadline) = (history.store.try_lock(id)?, Instant::now() + LOCK_PATIENCE);
            while lock.is_none() && Instant::now() < deadline {
                sleep(LOCK_PATIENCE / 100);
                lock = history.store.try_lock(id)?;
            }
            let lock = lock.ok_or_else(|| {
                problem(
                    format!("Copy {id} is in use by another Pi."),
                    "Use `/sbx diff`, `/sbx apply` or `/sbx discard` there, or quit it.",
                )
            })?;
            history.copy =
                Some(HeldCopy { id: id.into(), place: None, is_filled: false, location: None, _lock: lock });
            Ok(())
        })
    }

    /// For a command with no sandbox. A copy in the store is reached directly, and another by its last checkpoint.
    pub fn hold_stored_copy(&mut self, id: &str) -> Result<(), Problem> {
        self.hold_copy(id)?;
        self.operate("The copy cannot be read", |history| {
            let record = history.record()?;
            if record.location.is_none() {
                let place = HostCopy::new(&history.store, id)?;
                let is_filled = place.token() == record.token;
                history.put_place(place, None, is_filled);
            }
            Ok(())
        })
    }

    /// Takes a last checkpoint, if the copy can be reached.
    pub fn release_copy(&mut self) {
        if self.can_reach_copy() {
            let settle = |history: &mut Self| {
                history.checkpoint_copy(false)?;
                history.change_record(|copy| copy.is_settled = !history.is_partial)
            };
            self.operate(FAILURE, settle).ok();
        }
        self.copy = None;
    }

    fn put_place(&mut self, place: impl Place + 'static, location: Option<String>, is_filled: bool) {
        if let Some(copy) = &mut self.copy {
            copy.place = Some(Box::new(place));
            (copy.location, copy.is_filled) = (location, is_filled);
        }
    }

    /// Puts the held copy in the store. Returns its folder, which the sandbox can mount before it is filled.
    pub fn place_on_host(&mut self) -> Result<PathBuf, Problem> {
        self.operate(FAILURE, |history| {
            let place = HostCopy::new(&history.store, &history.copy_id().unwrap_or_default())?;
            let folder = place.root.clone();
            history.put_place(place, None, false);
            Ok(folder)
        })
    }

    /// Puts the held copy in one of the sandbox's `parents`, and returns its folder. `start` runs
    /// `pi-sbx-worker copy` there. `donors` may have the project's files already.
    pub fn place_in_sandbox(
        &mut self,
        start: impl FnMut() -> io::Result<(Box<dyn Read + Send>, Box<dyn Write + Send>)> + Send + 'static,
        parents: &[PathBuf],
        donors: &[PathBuf],
    ) -> Result<PathBuf, Problem> {
        self.operate(FAILURE, |history| {
            let (store_id, recorded) = (history.store.id()?, history.store.read()?.copies.into_keys());
            let kept = recorded.chain(history.store.held_locks()).collect();
            let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
            let open = Open {
                homes: parents
                    .iter()
                    .map(|parent| bytes(&parent.join(format!("pi-sbx-copies-{store_id:.8}"))))
                    .collect(),
                id: history.copy_id().unwrap_or_default(),
                name: history.root.file_name().map_or(b"project".into(), |name| name.as_bytes().into()),
                kept,
                donors: donors.iter().map(|donor| bytes(donor)).collect(),
            };
            let remote = Remote::open(Box::new(start), open)?;
            let folder = remote.folder.clone();
            history.put_place(remote, Some(folder.display().to_string()), false);
            Ok(folder)
        })
    }

    /// Gives the held copy's place its files. `None` if it has them already.
    pub fn attach(
        &mut self,
        sandbox: String,
        directory: Option<String>,
    ) -> Result<Option<Attached>, Problem> {
        let Some(HeldCopy { is_filled: false, location, .. }) = &self.copy else { return Ok(None) };
        let location = location.clone();
        self.operate(FAILURE, |history| {
            let attached = history.fill(sandbox, directory, location)?;
            history.copy.iter_mut().for_each(|copy| copy.is_filled = true);
            history.close_cut_turns().map(|()| Some(attached))
        })
    }

    /// Forgets the held copy's place, whose sandbox is no longer connected.
    pub fn detach(&mut self) {
        if let Some(copy) = self.copy.as_mut().filter(|copy| copy.location.is_some()) {
            (copy.place, copy.is_filled) = (None, false);
        }
    }

    fn fill(
        &mut self,
        sandbox: String,
        directory: Option<String>,
        location: Option<String>,
    ) -> io::Result<Attached> {
        let id = self.copy_id().unwrap_or_default();
        let (attached, mut record) = match self.store.read()?.copies.remove(&id) {
            Some(record) if record.token == reach(&mut self.copy)?.token() => (Attached::Resumed, record),
            Some(record) => (Attached::Rebuilt, record),
            None => (Attached::Made, self.new_record(location.is_some())?),
        };
        let mut outdated = None;
        if attached != Attached::Resumed {
            let tip = self.store.load(record.tip)?;
            outdated =
                self.build(&tip, &*self.store.load(record.base)?)?.filter(|_| attached == Attached::Rebuilt);
            (record.token, record.is_set_up) = (random_name(), false);
            reach(&mut self.copy)?.mark(&record.token)?;
        }
        let record = CopyRecord { sandbox, directory, location, used_at: now(), is_settled: false, ..record };
        // What the outdated folder had is kept as a turn, which undo brings back.
        let before = outdated.map(|outdated| self.store.save(&outdated)).transpose()?;
        let turn = before
            .map(|before| Turn { after: Some(record.tip), ..self.new_turn("rebuilding the copy", before) });
        self.update(|ledger| {
            ledger.turns.extend(turn);
            Ok(_ = ledger.copies.insert(id, record))
        })?;
        Ok(attached)
    }

    fn new_record(&mut self, is_remote: bool) -> io::Result<CopyRecord> {
        let options = ScanOptions { skips_git: true, ..self.options() };
        let base = self.scan(Target::Project, &Arc::default(), options.clone())?;
        let mut tip = Manifest::clone(&base);
        tip.retain(|_, entry| entry.can_be_written());
        let (mut notices, mut left_out) = (Vec::new(), Vec::new());
        let seed = Seed {
            store: &self.store,
            root: &self.root,
            settings: &self.settings,
            needs_identity: is_remote,
        };
        for (path, entry) in base.iter() {
            match entry {
                Entry::Uncovered(Reason::TooLarge { .. } | Reason::Unreadable) => {
                    left_out.push(path.to_string())
                }
                Entry::Uncovered(Reason::Git) => match seed.add(path, options.max_bytes, &mut tip) {
                    Err(error) if error.raw_os_error().is_some() => return Err(error),
                    Err(error) => {
                        notices.push(format!("The copy has no {path}, so git does not work there: {error}."))
                    }
                    Ok(()) => {}
                },
                _ => {}
            }
        }
        if !left_out.is_empty() {
            let names = listed(&left_out, MAX_NAMED);
            notices.push(format!(
                "The copy lacks these files, which are unreadable or over checkpoints.maxFileSize: {names}."
            ));
        }
        notices.into_iter().take(MAX_NAMED).for_each(|notice| self.notify(notice));
        let first_refs = refs_digest(&tip);
        let (base, tip) = (self.store.save(&base)?, self.store.save(&Arc::new(tip))?);
        let (sandbox, location, directory, used_at, token, is_set_up, is_settled, reviewed) =
            Default::default();
        Ok(CopyRecord {
            sandbox,
            location,
            directory,
            used_at,
            base,
            tip,
            token,
            is_set_up,
            is_settled,
            first_refs,
            reviewed,
        })
    }

    /// Makes the copy's folder hold the tip and the included files. Returns what it held, if that had other work.
    fn build(&mut self, tip: &Arc<Manifest>, base: &Manifest) -> io::Result<Option<Arc<Manifest>>> {
        let mut target = Manifest::clone(tip);
        target.retain(|_, entry| entry.can_be_written());
        if !self.settings.includes.is_empty() {
            let options =
                ScanOptions { skips_git: true, includes: self.settings.includes.clone(), ..self.options() };
            let found = self.scan(Target::Project, &Arc::default(), options)?;
            let is_included = |path: &TreePath| {
                base.why_uncovered(path) == Some(Reason::Ignored) && !target.contains_key(path)
            };
            let included = found.iter().filter(|(path, entry)| entry.can_be_written() && is_included(path));
            target.settle(&included.map(|(path, entry)| (path.clone(), Some(entry.clone()))).collect());
        }
        let target = Arc::new(target);
        let mut current = self.scan(Target::Copy, &Arc::default(), self.options())?;
        if current.is_empty() {
            reach(&mut self.copy)?.write(&self.store, &current.changes_to(&target), Care::Fresh)?;
            return Ok(None);
        }
        current = self.scan(Target::Copy, &target, self.options())?;
        self.converge(&current, &target, |_| true)?;
        Ok(Some(current)
            .filter(|current| differences(&target, current).iter().any(|change| change.new.is_some())))
    }

    /// What the held copy has changed since the project was last merged into it.
    pub fn unapplied(&mut self) -> Result<Vec<Change>, Problem> {
        self.operate("The copy cannot be read", |history| {
            if history.can_reach_copy() {
                history.checkpoint_copy(false)?;
            }
            let record = history.record()?;
            Ok(differences(&*history.store.load(record.base)?, &*history.store.load(record.tip)?))
        })
    }

    pub fn needs_set_up(&self) -> bool {
        self.record().is_ok_and(|record| !record.is_set_up)
    }

    pub fn mark_set_up(&mut self) -> Result<(), Problem> {
        self.operate(FAILURE, |history| history.change_record(|copy| copy.is_set_up = true))
    }

    /// Drops the held copy, with its turns. Returns its folder in a sandbox, if that could not be removed.
    pub fn discard(&mut self) -> Result<Option<String>, Problem> {
        self.operate("The copy could not be discarded", |history| {
            let (id, location) = (
                history.copy_id().unwrap_or_default(),
                history.record().ok().and_then(|record| record.location),
            );
            history.update(|ledger| {
                ledger.forget_copy(&id);
                Ok(())
            })?;
            let is_removed = reach(&mut history.copy).and_then(|place| place.discard()).is_ok();
            (history.copy, history.open) = (None, None);
            history.store.remove_lock(&id);
            // A job may still write there. The next collection then removes the rest.
            remove_all(&history.store.copy_folder(&id)).ok();
            Ok(location.filter(|_| !is_removed))
        })
    }
}
