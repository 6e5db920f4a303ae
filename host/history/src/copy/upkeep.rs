//! Checkpoints the held copy, merges the user's changes into it, and lends it to a check.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_tree::{Care, Change, Entry, Manifest, ScanOptions, TreePath};

use super::conflicts::is_same_scope;
use super::merge::Merged;
use super::remerge::remerge;
use crate::compare::differences;
use crate::git_names::is_in_git;
use crate::history::{Attached, History, Target, reach, unreachable};
use crate::store::{CopyRecord, Turn, now, problem, random_name};

impl History {
    pub(crate) fn record(&self) -> io::Result<CopyRecord> {
        let record = self.store.read()?.copies.remove(&self.copy_id().unwrap_or_default());
        record
            .ok_or_else(|| problem("The copy has not been made yet.", "Try again once a tool has run in it."))
    }

    pub(crate) fn change_record(&self, change: impl FnOnce(&mut CopyRecord)) -> io::Result<()> {
        self.update(|ledger| Ok(_ = ledger.copies.get_mut(&self.copy_id().unwrap_or_default()).map(change)))
    }

    /// Scans the copy, and makes that its tip.
    pub(crate) fn checkpoint_copy(&mut self, keeps_uncovered: bool) -> io::Result<Arc<Manifest>> {
        self.checkpoint_copy_from(&self.store.load(self.record()?.tip)?, keeps_uncovered)
    }

    /// The same after changes of our own, which stay covered whatever the ignore rules say.
    pub(crate) fn checkpoint_copy_after(&mut self, changes: &[Change]) -> io::Result<()> {
        let basis = self.store.load(self.record()?.tip)?.with(changes);
        self.checkpoint_copy_from(&Arc::new(basis), false).map(drop)
    }

    fn checkpoint_copy_from(
        &mut self,
        basis: &Arc<Manifest>,
        keeps_uncovered: bool,
    ) -> io::Result<Arc<Manifest>> {
        if !self.can_reach_copy() {
            return Err(unreachable());
        }
        let mut manifest =
            self.scan(Target::Copy, basis, ScanOptions { keeps_uncovered, ..self.options() })?;
        let record = self.record()?;
        // A folder that has been lost must not become the tip, or all its work would count as deleted.
        let is_between_turns = !self.has_open_turn() && !keeps_uncovered;
        if reach(&mut self.copy)?.token() != record.token
            || (is_between_turns && manifest.is_empty() && !basis.is_empty())
        {
            self.fill(Attached::Rebuilt, record.clone())?;
            manifest = self.scan(Target::Copy, &self.store.load(record.tip)?, self.options())?;
        } else if is_between_turns {
            self.keep_deletions(basis, &manifest)?;
        }
        let (tip, is_partial) = (self.store.save(&manifest)?, self.was_scan_partial);
        if (tip, is_partial) != (record.tip, record.is_partial) {
            self.change_record(|copy| (copy.tip, copy.is_partial, copy.used_at) = (tip, is_partial, now()))?;
        }
        Ok(manifest)
    }

    /// Files that vanish between turns may be unapplied work, so that becomes a turn which undo takes back.
    fn keep_deletions(&mut self, before: &Arc<Manifest>, after: &Arc<Manifest>) -> io::Result<()> {
        let is_deletion = |change: &Change| {
            change.new.is_none()
                && !change.is_of_folder()
                && change.old.as_ref().is_some_and(Entry::can_be_written)
        };
        if Arc::ptr_eq(before, after) || !differences(before, after).iter().any(is_deletion) {
            return Ok(());
        }
        let turn = self.new_turn("what deleted files of the copy between turns", self.store.save(before)?);
        let turn = Turn { after: Some(self.store.save(after)?), base: Some(self.record()?.base), ..turn };
        self.notify("Files of the copy were deleted between turns. `/sbx diff 1` shows which, and `/sbx undo` restores them.".into());
        self.update(|ledger| {
            ledger.turns.push(turn);
            Ok(())
        })
    }

    /// The project now. What its base left out stays out, so no change to `.gitignore` can bring a secret in.
    pub(crate) fn scan_original(&mut self, base: &Arc<Manifest>) -> io::Result<Arc<Manifest>> {
        self.scan(
            Target::Project,
            base,
            ScanOptions { keeps_uncovered: true, skips_git: true, ..self.options() },
        )
    }

    /// Merges the user's newer changes into the copy. Returns the paths whose conflict is new or has changed.
    pub fn refresh(&mut self) -> Result<Vec<TreePath>, Problem> {
        self.operate("Your changes could not be merged into the copy", |history| {
            let base = history.store.load(history.record()?.base)?;
            let project = history.scan_original(&base)?;
            history.merge_in(&base, &project)
        })
    }

    fn merge_in(&mut self, base: &Arc<Manifest>, project: &Arc<Manifest>) -> io::Result<Vec<TreePath>> {
        if Arc::ptr_eq(base, project) {
            return Ok(Vec::new());
        }
        let tip = self.checkpoint_copy(false)?;
        let remerged = remerge(&self.store, &self.record()?, project, &tip)?;
        let Merged { copy, conflicts, .. } = &remerged.merged;
        reach(&mut self.copy)?.write(&self.store, &tip.changes_to(copy), Care::Strict)?;
        let changed = conflicts.iter().filter(|path| !is_same_scope(&tip, copy, path)).cloned().collect();
        let saved = remerged.save(&self.store)?;
        self.change_record(|copy| (copy.base, copy.tip, copy.overlaps) = saved)?;
        Ok(changed)
    }

    /// Gives the copy the target's entries at the paths that `counts`. What either does not cover stays.
    pub(crate) fn converge(
        &mut self,
        current: &Manifest,
        target: &Manifest,
        counts: fn(&TreePath) -> bool,
    ) -> io::Result<()> {
        let is_known = |path: &TreePath| {
            counts(path) && current.why_uncovered(path).or(target.why_uncovered(path)).is_none()
        };
        let changes = current.changes_to(target).into_iter().filter(|change| is_known(&change.path));
        let wanted: BTreeMap<_, _> =
            changes.map(|change| (change.path, change.new.filter(Entry::can_be_written))).collect();
        let mut result = current.clone();
        result.settle(&wanted);
        reach(&mut self.copy)?.write(&self.store, &current.changes_to(&result), Care::Strict)
    }

    /// Makes the copy hold these files for a while, so that a check can run on them with its dependencies.
    /// A copy that is not given back has the wrong token, and so is rebuilt.
    pub fn lend_copy(&mut self, files: &Manifest) -> Result<(), Problem> {
        self.operate("The copy could not be prepared for the check", |history| {
            history.require_no_turn()?;
            let current = history.checkpoint_copy(false)?;
            if history.was_scan_partial {
                return Err(problem(
                    "The check cannot run, because the copy is over the limits.",
                    "Have its generated files removed or ignored.",
                ));
            }
            history.change_record(|copy| copy.token = random_name())?;
            history.converge(&current, files, |path| !is_in_git(path))
        })
    }

    pub fn give_copy_back(&mut self) -> Result<(), Problem> {
        self.operate("The copy could not be restored after the check", Self::return_copy)
    }

    fn return_copy(&mut self) -> io::Result<()> {
        let CopyRecord { tip, token, .. } = self.record()?;
        if reach(&mut self.copy)?.token() == token {
            return Ok(());
        }
        let tip = self.store.load(tip)?;
        let current =
            self.scan(Target::Copy, &tip, ScanOptions { keeps_uncovered: true, ..self.options() })?;
        self.converge(&current, &tip, |path| !is_in_git(path))?;
        reach(&mut self.copy)?.mark(&token)
    }
}
