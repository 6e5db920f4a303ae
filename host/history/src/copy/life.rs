//! Lists copies, holds one, gives it a place, and drops it.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_tree::wire::Open;
use pi_sbx_tree::{Change, remove_all};

use super::build::FAILURE;
use crate::compare::{differences, refs_digest};
use crate::history::{HeldCopy, History, reach};
use crate::place::{HostCopy, Place};
use crate::remote::Remote;
use crate::store::{CopyRecord, Turn, problem};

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
    /// Whether its Pi has ended, and took a last checkpoint.
    pub is_settled: bool,
    /// Whether it is over the limits, so that its new files are not counted.
    pub is_partial: bool,
}

impl CopyInfo {
    pub fn may_have_work(&self) -> bool {
        self.unapplied > 0 || self.may_have_more()
    }

    /// Whether `unapplied` may be too low.
    pub fn may_have_more(&self) -> bool {
        self.is_partial || !self.is_settled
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
                let CopyRecord { sandbox, location, directory, used_at, is_settled, is_partial, .. } = copy;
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
                    is_partial,
                });
            }
            copies.sort_by_key(|copy| u64::MAX - copy.used_at);
            Ok(copies)
        })
    }

    /// The last used copy with unapplied work, unless a sandbox has changed the project since, and that still stands.
    pub fn copy_to_review(&mut self) -> Result<Option<String>, Problem> {
        self.copy_newer_than(|turn| (!turn.is_apply() && !turn.is_undone()).then_some(turn.time))
    }

    /// The same, unless any turn, apply, undo or redo has changed the project since.
    pub fn copy_last_worked_on(&mut self) -> Result<Option<String>, Problem> {
        self.copy_newer_than(|turn| Some(turn.stepped_at))
    }

    fn copy_newer_than(&mut self, time: fn(&Turn) -> Option<u64>) -> Result<Option<String>, Problem> {
        let copy = self.copies()?.into_iter().find(CopyInfo::may_have_work);
        let turns = self.store.read().map(|ledger| ledger.turns).unwrap_or_default();
        let last = turns.iter().filter(|turn| turn.copy.is_none()).filter_map(time).max();
        Ok(copy.filter(|copy| last.is_none_or(|last| last < copy.used_at)).map(|copy| copy.id))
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
            let lock = history.store.lock_soon(id)?.ok_or_else(|| {
                problem(
                    format!("Copy {id} is in use by another Pi, or by a running task."),
                    "Wait for the task's end. In that Pi, use `/sbx diff`, `/sbx apply` or `/sbx discard`, or quit it.",
                )
            })?;
            history.copy = Some(HeldCopy {
                id: id.into(),
                place: None,
                is_filled: false,
                untold: None,
                location: None,
                _lock: lock,
            });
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
                history.change_record(|copy| copy.is_settled = true)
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
            let (store_id, mut dropped) = (history.store.id()?, history.store.read()?.dropped);
            history.store.held_locks().for_each(|held| dropped.retain(|id| *id != held));
            let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
            let open = Open {
                homes: parents
                    .iter()
                    .map(|parent| bytes(&parent.join(format!("pi-sbx-copies-{store_id:.8}"))))
                    .collect(),
                id: history.copy_id().unwrap_or_default(),
                name: history.root.file_name().map_or(b"project".into(), |name| name.as_bytes().into()),
                dropped,
                donors: donors.iter().map(|donor| bytes(donor)).collect(),
            };
            let remote = Remote::open(Box::new(start), open)?;
            let folder = remote.folder.clone();
            history.put_place(remote, Some(folder.display().to_string()), false);
            Ok(folder)
        })
    }

    /// Forgets the held copy's place, whose sandbox is no longer connected.
    pub fn detach(&mut self) {
        if let Some(copy) = self.copy.as_mut().filter(|copy| copy.location.is_some()) {
            (copy.place, copy.is_filled) = (None, false);
        }
    }

    /// What the held copy has changed since the project was last merged into it. It fails if not all of that is known.
    pub fn unapplied(&mut self) -> Result<Vec<Change>, Problem> {
        self.operate("The copy cannot be read", |history| {
            if history.can_reach_copy() {
                history.checkpoint_copy(false)?;
            }
            let record = history.record()?;
            if record.is_partial {
                return Err(problem(
                    "The copy is over the limits, so its new files are not known.",
                    "Have its generated files removed or ignored.",
                ));
            }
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
            history.require_no_turn()?;
            let (id, location) = (
                history.copy_id().unwrap_or_default(),
                history.record().ok().and_then(|record| record.location),
            );
            history.update(|ledger| {
                ledger.forget_copy(&id);
                Ok(())
            })?;
            let is_removed = reach(&mut history.copy).and_then(|place| place.discard()).is_ok();
            history.copy = None;
            history.store.remove_lock(&id);
            // A job may still write there. The next collection then removes the rest.
            remove_all(&history.store.copy_folder(&id)).ok();
            Ok(location.filter(|_| !is_removed))
        })
    }
}
