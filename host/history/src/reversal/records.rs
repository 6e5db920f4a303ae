//! What an undo or a redo changes in the ledger: the turn's record, and a copy's base.

use std::collections::BTreeMap;
use std::io;

use pi_sbx_tree::{Change, Entry, Manifest};

use super::plan::Step;
use crate::compare::is_same;
use crate::copy::conflicts::has_side_file;
use crate::git_names::{git_dir_of, is_in_git};
use crate::history::History;
use crate::store::{Snapshot, Turn, now};

impl History {
    /// The turn's record once it has been undone or redone. Either can be taken back exactly.
    pub(super) fn flip(&self, step: &Step, from: &Manifest, to: &Manifest) -> io::Result<Turn> {
        let flip = if step.turn.is_undone() { Self::redone } else { Self::undone };
        Ok(Turn { stepped_at: now(), ..flip(self, step, from, to)? })
    }

    fn undone(&self, Step { turn, .. }: &Step, from: &Manifest, to: &Manifest) -> io::Result<Turn> {
        // The next redo first of all takes this undo back, so what would be in the way of that has to wait.
        let is_changed = |path: &[u8]| from.get(path) != to.get(path);
        let collides = |Change { path, new, .. }: &Change| {
            let is_changed_file =
                |parent| is_changed(parent) && from.get(parent).is_some_and(|entry| !entry.is_folder());
            let is_folder = new.as_ref().is_some_and(Entry::is_folder);
            is_changed(path.as_bytes())
                || path.parents().any(is_changed_file)
                || (!is_folder && from.inside(path).any(|(inner, _)| is_changed(inner.as_bytes())))
        };
        let (waiting, offered): (Vec<_>, Vec<_>) =
            self.store.load_changes(turn.skipped)?.into_iter().partition(collides);
        let wanted = from.with(&offered);
        let expected = to.with(&offered.into_iter().map(Change::reversed).collect::<Vec<_>>());
        let (undone, skipped) =
            (self.store.save_span(&wanted, &expected)?, self.store.save_changes(waiting)?);
        Ok(Turn { undone: Some(undone), skipped: Some(skipped), ..turn.clone() })
    }

    /// The next undo restores what this redo found, and only where it wrote. `after` keeps the turn's own
    /// entries, so an edit of the user's that has come back needs consent again.
    fn redone(&self, step: &Step, from: &Manifest, to: &Manifest) -> io::Result<Turn> {
        let Step { turn, changes, .. } = step;
        let (mut before, mut after) =
            (self.store.load_or_empty(Some(turn.before))?, self.store.load_or_empty(turn.after)?);
        changes.iter().for_each(|Change { path, .. }| before.set(path, after.get(path).cloned()));
        for Change { path, old, new } in from.changes_to(to) {
            if old.as_ref() == after.get(&path) {
                after.set(&path, new);
            }
            before.set(&path, old);
        }
        // A repository in which git has worked since is never redone.
        let frozen = step.frozen_repositories(from);
        let is_skipped = |Change { path, new, .. }: &&Change| {
            to.get(path) != new.as_ref() && !git_dir_of(path).is_some_and(|git_dir| frozen.contains(&git_dir))
        };
        let waiting = self.store.load_changes(turn.skipped)?.into_iter();
        let skipped = self.store.save_changes(waiting.chain(changes.iter().filter(is_skipped).cloned()))?;
        let span = self.store.save_span(&before, &after)?;
        Ok(Turn {
            before: span.from,
            after: Some(span.to),
            undone: None,
            skipped: Some(skipped),
            ..turn.clone()
        })
    }

    /// A file of the copy that goes back gets the base that it had then, so that the next merge brings the
    /// user's later edits in again. Returns the turn's base, which now has what those files had until here.
    pub(super) fn swap_base(
        &self,
        turn: &Turn,
        base: &mut Manifest,
        tip: &Manifest,
        written: &[Change],
    ) -> io::Result<Option<Snapshot>> {
        let Some(then) = turn.base else { return Ok(None) };
        let (mut then, mut wanted) = (then.load(&self.store.packs)?, BTreeMap::new());
        for Change { path, .. } in written.iter().filter(|change| !is_in_git(&change.path)) {
            wanted.insert(path.clone(), then.get(path).cloned());
            // The base of a file with a side file has the user's change, and the file has not.
            if !has_side_file(tip, path) {
                then.set(path, base.get(path).cloned());
            }
        }
        base.settle(&wanted);
        Snapshot::save(&self.store.packs, &then).map(Some)
    }

    /// Makes the work of an apply unapplied again, or with a redo applied again, where the step has got through.
    pub(super) fn unapply(
        &self,
        Step { turn, changes, .. }: &Step,
        base: &mut Manifest,
        (from, to): (&Manifest, &Manifest),
    ) -> io::Result<()> {
        let (Some((_, span)), Some(after)) = (&turn.applied, turn.after) else { return Ok(()) };
        let snapshots =
            if turn.is_undone() { [span.to, turn.before, after] } else { [span.from, after, turn.before] };
        let [own, left, reached] = snapshots.map(|snapshot| self.store.load(snapshot));
        let (own, left, reached) = (own?, left?, reached?);
        let wanted = |Change { path, .. }: &Change| {
            // Once the project has been merged in, the copy has its side too, and the base must not go back past that.
            let is_merged = [from, &*left].iter().any(|project| is_same(base.get(path), project.get(path)));
            (path.clone(), if is_merged { &reached } else { &own }.get(path).cloned())
        };
        base.settle(
            &changes
                .iter()
                .filter(|change| to.get(&change.path) == change.new.as_ref())
                .map(wanted)
                .collect(),
        );
        Ok(())
    }
}
