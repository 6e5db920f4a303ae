//! Takes the checkpoints before and after a turn.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{io, mem};

use pi_sbx_base::Problem;
use pi_sbx_base::text::listed;
use pi_sbx_tree::{Change, Entry, Manifest, Reason, ScanOptions, TreePath};

use crate::code::Code;
use crate::effects::Effects;
use crate::git_names::git_dir_of;
use crate::history::{History, OpenTurn, Target};
use crate::store::{Ledger, Snapshot, Turn, now, problem, random_name};

const MAX_TURNS: usize = 200;
const MAX_NAMED: usize = 10;
const FAILURE: &str = "No checkpoint could be taken";

impl History {
    /// Takes the project's first checkpoint, so that a turn's is quick.
    pub fn warm_up(&mut self) -> Result<(), Problem> {
        self.operate(FAILURE, |history| {
            history.close_cut_turns()?;
            let manifest = history.scan_project()?;
            let latest = history.store.save(&manifest)?;
            history.seen.get_or_insert(manifest);
            history.update(|ledger| Ok(_ = ledger.latest.insert(latest)))
        })
    }

    fn scan_project(&mut self) -> io::Result<Arc<Manifest>> {
        let (basis, only) = (self.seen.clone().unwrap_or_default(), self.settings.only.clone());
        let manifest = self.scan(Target::Project, &basis, ScanOptions { only, ..self.options() })?;
        if !Arc::ptr_eq(&manifest, &basis)
            && manifest.values().any(|entry| *entry == Entry::Uncovered(Reason::Git))
        {
            let limit = self.options().max_bytes >> 20;
            self.notify(format!(
                "Checkpoints do not cover .git, which is over {limit} MiB. Raise checkpoints.maxSize to have it covered."
            ));
        }
        Ok(manifest)
    }

    /// `was_idle` says that nothing has run in the sandbox since the last turn, so what is new is the user's.
    pub fn begin_turn(&mut self, was_idle: bool) -> Result<(), Problem> {
        if self.has_open_turn() {
            return Ok(());
        }
        self.operate(FAILURE, |history| {
            history.close_cut_turns()?;
            if let Some(id) = history.copy_id() {
                let before = history.checkpoint_copy(false)?;
                history.open_turn(Some(id), &before, was_idle)?;
            }
            if history.copy.is_none()
                || (history.settings.is_open_beside_copy && history.settings.records_turns)
            {
                let before = history.scan_project()?;
                history.open_turn(None, &before, was_idle)?;
                history.seen = Some(before);
            }
            Ok(())
        })
    }

    fn open_turn(&mut self, copy: Option<String>, before: &Arc<Manifest>, was_idle: bool) -> io::Result<()> {
        let turn =
            Turn { copy, is_partial: self.was_scan_partial, ..self.new_turn("", self.store.save(before)?) };
        let lock = self.store.try_lock(&turn.id)?.ok_or(io::ErrorKind::WouldBlock)?;
        let open = OpenTurn { id: turn.id.clone(), _lock: lock };
        if self.settings.records_turns {
            self.update(|ledger| self.enter(ledger, turn, before, was_idle))?;
        }
        self.open.push(open);
        Ok(())
    }

    fn enter(
        &self,
        ledger: &mut Ledger,
        mut turn: Turn,
        before: &Arc<Manifest>,
        was_idle: bool,
    ) -> io::Result<()> {
        if let Some(id) = &turn.copy {
            turn.base = ledger.copies.get(id).map(|copy| copy.base);
        } else {
            let seen = self.seen.as_ref().filter(|seen| !was_idle && !Arc::ptr_eq(seen, before));
            self.note_planted(ledger, &seen.map_or(Vec::new(), |seen| seen.changes_to(before)), before)?;
            (turn.planted, ledger.latest) = (ledger.planted, Some(turn.before));
        }
        ledger.turns.push(turn);
        Ok(())
    }

    pub fn has_open_turn(&self) -> bool {
        !self.open.is_empty()
    }

    /// For work that would change files under the agent's hands.
    pub(crate) fn require_no_turn(&self) -> io::Result<()> {
        let refusal =
            || problem("Nothing was changed, because a turn has begun.", "Try again when it has ended.");
        if self.has_open_turn() { Err(refusal()) } else { Ok(()) }
    }

    /// The same for another Pi's turn in the project, which would take the work for its own.
    pub(crate) fn require_no_other_turn(&self) -> io::Result<()> {
        for turn in self.store.read()?.turns.iter().filter(|turn| turn.after.is_none() && turn.copy.is_none())
        {
            self.store.lock_soon(&turn.id)?.ok_or_else(|| {
                problem(
                    "Nothing was changed, because a Pi is in the middle of a turn in this project.",
                    "Try again when that has ended.",
                )
            })?;
        }
        Ok(())
    }

    pub(crate) fn new_turn(&self, label: &str, before: Snapshot) -> Turn {
        Turn {
            id: random_name(),
            session: self.session.clone(),
            label: label.into(),
            anchor: None,
            time: now(),
            stepped_at: now(),
            copy: self.copy_id(),
            before,
            after: None,
            is_cut: false,
            is_partial: false,
            base: None,
            only: self.settings.only.iter().map(|path| path.as_bytes().into()).collect(),
            planted: None,
            undone: None,
            skipped: None,
            applied: None,
        }
    }

    /// If it fails, the turn is closed later as one that was cut off.
    pub fn end_turn(&mut self, label: String, anchor: Option<String>) -> Result<(), Problem> {
        let open = mem::take(&mut self.open);
        self.operate(FAILURE, |history| {
            // The project's comes first. A copy's scan can be slow, and the user's next edit is not the turn's.
            for OpenTurn { id, .. } in open.iter().rev() {
                match history.store.read()?.turns.into_iter().find(|turn| turn.id == *id) {
                    Some(turn) => {
                        history.close(Turn { label: label.clone(), anchor: anchor.clone(), ..turn })?
                    }
                    None if history.copy.is_some() => _ = history.checkpoint_copy(true)?,
                    None => {}
                }
                history.store.remove_lock(id);
            }
            // What reached the project past the copy is the first to undo.
            let [_, OpenTurn { id, .. }] = &open[..] else { return Ok(()) };
            history.update(|ledger| {
                ledger.turns.sort_by_key(|turn| turn.id == *id);
                Ok(())
            })
        })
    }

    /// Closes those whose process has ended, as far as their files can be reached.
    pub(crate) fn close_cut_turns(&mut self) -> io::Result<()> {
        let reachable = self.copy_id().filter(|_| self.can_reach_copy());
        for turn in self.store.read()?.turns {
            if turn.after.is_none()
                && (turn.copy.is_none() || turn.copy == reachable)
                && let Some(_lock) = self.store.try_lock(&turn.id)?
                && self.store.read()?.turns.contains(&turn)
            {
                self.close(Turn { is_cut: true, ..turn.clone() })?;
                self.store.remove_lock(&turn.id);
            }
        }
        Ok(())
    }

    fn close(&mut self, mut turn: Turn) -> io::Result<()> {
        let before = self.store.load(turn.before)?;
        let mut after = if turn.copy.is_some() {
            self.checkpoint_copy(true)?
        } else {
            let only = turn.only.iter().filter_map(TreePath::new).collect();
            self.scan(
                Target::SameFiles,
                &before,
                ScanOptions { keeps_uncovered: true, only, ..self.options() },
            )?
        };
        if turn.is_partial {
            Arc::make_mut(&mut after).retain(|path, _| before.contains_key(path));
        }
        let effects = if Arc::ptr_eq(&before, &after) {
            Effects::default()
        } else {
            Effects::between(&self.store, &before, &after)?
        };
        turn.after = Some(self.store.save(&after)?);
        self.update(|ledger| {
            ledger.turns.retain(|known| known.id != turn.id);
            if turn.copy.is_none() {
                self.note_planted(ledger, &effects.changes, &after)?;
                ledger.latest = turn.after;
            }
            ledger.turns.extend((!effects.is_empty()).then(|| turn.clone()));
            let excess = ledger.turns.len().saturating_sub(MAX_TURNS);
            ledger.turns.extract_if(..excess, |old| old.after.is_some()).for_each(drop);
            Ok(())
        })?;
        if !turn.is_cut {
            let files = effects.changes.into_iter().filter(|change| !change.is_of_folder());
            let mut files: BTreeSet<_> =
                files.map(|change| git_dir_of(&change.path).unwrap_or(change.path)).collect();
            if turn.copy.is_none() && self.copy.is_some() && !files.is_empty() {
                let names = listed(&files.iter().map(ToString::to_string).collect::<Vec<_>>(), MAX_NAMED);
                self.notify(format!("The project itself changed during this turn, past the copy: {names}. If that was not you, `/sbx undo` offers it as a step of its own."));
            }
            self.changed.append(&mut files);
            if turn.copy.is_none() {
                self.seen = Some(after);
            }
        }
        Ok(())
    }

    /// Records which files that can run code are as a sandbox made them, now that it has made these changes.
    fn note_planted(&self, ledger: &mut Ledger, changes: &[Change], now: &Manifest) -> io::Result<()> {
        let mut planted = self.store.load_or_empty(ledger.planted)?;
        planted.retain(|path, entry| now.get(path) == Some(entry) || now.why_uncovered(path).is_some());
        if !changes.is_empty() {
            let code = Code::new(&self.root, &self.settings, now);
            for change in changes.iter().filter(|change| code.is_touched_by(change)) {
                planted.set(&change.path, change.new.clone());
            }
        }
        ledger.planted =
            (!planted.is_empty()).then(|| Snapshot::save(&self.store.packs, &planted)).transpose()?;
        Ok(())
    }
}
