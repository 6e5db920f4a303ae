//! Keeps the stores within their limits, and frees them on request. Unapplied work is never dropped.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use pi_sbx_tree::{Digest, remove_all};

use super::ledger::{CopyRecord, Ledger};
use super::packs::is_pack;
use super::snapshots::Snapshot;
use super::{CONTENTS_LOCK, LEDGER, STAMPS, Store, now};
use crate::compare::{differences, refs_digest};

const DAY: u64 = 24 * 60 * 60;
const MAX_AGE: u64 = 30 * DAY;
const MAX_PACKS: usize = 200;
/// The limits on copies that have no unapplied work. They save their session a set-up.
const MAX_IDLE_COPIES: usize = 3;
const MAX_IDLE_AGE: u64 = 7 * DAY;
/// How long a copy outlasts its apply in any case, so that an undo can give the work back to it.
const APPLIED_GRACE: u64 = 60 * 60;

/// What one project's store holds.
pub struct Kept {
    pub root: String,
    pub folder: PathBuf,
    pub turns: usize,
    pub copies: usize,
    /// Those of the copies that have unapplied work or are in use, and so stay.
    pub needed_copies: usize,
}

fn all_stores(home: &Path) -> impl Iterator<Item = Store> {
    fs::read_dir(home)
        .into_iter()
        .flatten()
        .flatten()
        .map(|each| Store::at(each.path()))
        .filter(Store::exists)
}

pub fn survey(home: &Path) -> Vec<io::Result<Kept>> {
    let describe = |store: Store| {
        let (_lease, ledger) = (store.lease()?, store.read()?);
        store.refresh()?;
        let is_needed = |(id, copy): &(&String, &CopyRecord)| {
            store.may_have_work(copy) || !matches!(store.try_lock(id), Ok(Some(_)))
        };
        let needed_copies = ledger.copies.iter().filter(is_needed).count();
        let (turns, copies) = (ledger.turns.len(), ledger.copies.len());
        Ok(Kept { root: ledger.root, folder: store.folder.clone(), turns, copies, needed_copies })
    };
    all_stores(home).filter(|store| !store.packs.files().is_empty()).map(describe).collect()
}

/// Frees all of a store but unapplied work and running turns. Returns false if it is busy.
pub fn clean(kept: &Kept) -> io::Result<bool> {
    Store::at(kept.folder.clone()).collect(0)
}

impl Store {
    /// The caller must hold no lease.
    pub fn collect_if_due(&self, max_bytes: u64, is_starting: bool) -> io::Result<()> {
        let (files, ledger) = (self.packs.files(), self.read()?);
        let is_old = ledger.collected_at + DAY < now();
        if is_old
            || files.len() > MAX_PACKS
            || files.iter().any(|(path, _)| !is_pack(path))
            || files.iter().map(|(_, bytes)| bytes).sum::<u64>() > max_bytes
            || (is_starting && ledger.copies.len() > MAX_IDLE_COPIES + 1)
        {
            self.collect(max_bytes)?;
        }
        // No Pi may ever start in those projects again.
        for other in self.folder.parent().filter(|_| is_old).into_iter().flat_map(all_stores) {
            if other.read().is_ok_and(|ledger| ledger.collected_at + DAY < now()) {
                other.collect(u64::MAX).ok();
            }
        }
        Ok(())
    }

    /// With a `max_bytes` of 0, it keeps only what it must. Returns false if the store is busy.
    pub(crate) fn collect(&self, max_bytes: u64) -> io::Result<bool> {
        let Some(_contents) = self.try_lock(CONTENTS_LOCK)? else { return Ok(false) };
        let _lock = self.lock_ledger()?;
        self.refresh()?;
        let mut ledger = self.read()?;
        let is_fresh = |time: u64| max_bytes > 0 && time + MAX_AGE > now();
        self.drop_idle_copies(&mut ledger, if max_bytes > 0 { MAX_IDLE_COPIES } else { 0 })?;
        ledger.latest = ledger.latest.filter(|_| is_fresh(ledger.used_at));
        let live = self.drop_turns(&mut ledger, max_bytes, is_fresh)?;
        ledger.collected_at = now();
        self.write(&ledger, true)?;
        let is_full = self.packs.files().iter().map(|(_, bytes)| bytes).sum::<u64>() > max_bytes;
        self.packs.sweep(&live, is_full).inspect_err(|_| self.packs.abandon())?;
        if live.is_empty() && ledger.dropped.is_empty() {
            fs::remove_file(self.folder.join(STAMPS)).ok();
            fs::remove_file(self.folder.join(LEDGER))?;
        }
        Ok(true)
    }

    /// Keeps the newest turns that fit, with room to spare. Returns all that is still needed.
    fn drop_turns(
        &self,
        ledger: &mut Ledger,
        max_bytes: u64,
        is_fresh: impl Fn(u64) -> bool,
    ) -> io::Result<HashSet<Digest>> {
        let mut live = HashSet::new();
        let needs = |snapshots: Vec<Snapshot>, live: &HashSet<Digest>| {
            let mut new = HashSet::new();
            snapshots.into_iter().try_for_each(|snapshot| snapshot.mark(&self.packs, live, &mut new))?;
            io::Result::Ok((new.iter().filter_map(|digest| self.packs.size(digest)).sum::<u64>(), new))
        };
        let of_copies = ledger.copies.values().flat_map(CopyRecord::snapshots);
        let of_journal = ledger.journal.iter().flat_map(|journal| {
            let of_turns = journal.outcome.turns.iter().flat_map(|turn| turn.snapshots());
            journal.files.ends().into_iter().chain(of_turns).chain(journal.outcome.bases.values().copied())
        });
        let (mut bytes, required) = needs(of_copies.chain(of_journal).collect(), &live)?;
        live.extend(required);
        let mut is_full = false;
        for turn in mem::take(&mut ledger.turns).into_iter().rev() {
            let is_running = turn.after.is_none() && self.try_lock(&turn.id)?.is_none();
            // One that is damaged cannot be undone.
            let Ok((more, new)) = needs(turn.snapshots().collect(), &live) else { continue };
            is_full |= !ledger.turns.is_empty() && bytes + more > max_bytes / 4 * 3;
            if is_running || (!is_full && is_fresh(turn.stepped_at)) {
                bytes += more;
                live.extend(new);
                ledger.turns.insert(0, turn);
            }
        }
        ledger.news.retain(|(session, _)| ledger.turns.iter().any(|turn| turn.session == *session));
        ledger.planted = ledger.planted.filter(|_| ledger.latest.is_some() || !ledger.turns.is_empty());
        for kept in [&mut ledger.latest, &mut ledger.planted] {
            match needs(kept.iter().copied().collect(), &live) {
                Ok((_, new)) => live.extend(new),
                Err(_) => *kept = None,
            }
        }
        Ok(live)
    }

    fn drop_idle_copies(&self, ledger: &mut Ledger, mut spared: usize) -> io::Result<()> {
        let recent = ledger.turns.iter().filter(|turn| spared > 0 && turn.stepped_at + APPLIED_GRACE > now());
        let just_applied: HashSet<_> = recent.filter_map(|turn| Some(&turn.applied.as_ref()?.0)).collect();
        let is_idle =
            |(id, copy): &(&String, &CopyRecord)| !just_applied.contains(id) && !self.may_have_work(copy);
        let mut idle: Vec<_> = ledger.copies.iter().filter(is_idle).collect();
        idle.sort_by_key(|(_, copy)| u64::MAX - copy.used_at);
        for (id, used_at) in idle.into_iter().map(|(id, copy)| (id.clone(), copy.used_at)).collect::<Vec<_>>()
        {
            if spared > 0 && used_at + MAX_IDLE_AGE > now() {
                spared -= 1;
            } else if let Some(_lock) = self.try_lock(&id)? {
                ledger.forget_copy(&id);
            }
        }
        // Only now, since a folder that is half removed must not pass for a copy.
        self.write(ledger, false)?;
        for folder in fs::read_dir(self.copy_folder("")).into_iter().flatten().flatten() {
            let id = folder.file_name().to_string_lossy().into_owned();
            if !ledger.copies.contains_key(&id)
                && let Some(_lock) = self.try_lock(&id)?
            {
                remove_all(&folder.path())?;
            }
        }
        Ok(())
    }

    /// In doubt it has.
    fn may_have_work(&self, copy: &CopyRecord) -> bool {
        let is_applied = || {
            let tip = self.load(copy.tip)?;
            io::Result::Ok(
                differences(&*self.load(copy.base)?, &tip).is_empty() && refs_digest(&tip) == copy.first_refs,
            )
        };
        !copy.is_settled || copy.is_partial || !is_applied().unwrap_or(false)
    }
}
