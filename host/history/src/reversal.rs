//! Undo and redo. Both take back the changes between two manifests, and record what they did.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_tree::{Care, Change, Entry, Manifest, NewNames, Reason, ScanOptions, TreePath};

use crate::effects::Effects;
use crate::git::damage::{git_dir_of, is_object};
use crate::history::{History, Target, reach};
use crate::risk::{Code, Risk, is_gits_code};
use crate::store::{Ledger, Lock, Outcome, Snapshot, Turn, problem};
use crate::{diff, journal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Undo,
    Redo,
}

/// Which turns to take.
pub enum Steps {
    /// At most this many of the last ones.
    Last(Direction, usize),
    /// Those on the branch of Pi's session that was left, and on the one that was entered, by their anchors.
    Branches { left: Vec<String>, entered: Vec<String> },
}

pub struct TurnDiff {
    pub turn: Turn,
    pub text: String,
    pub uncovered: Vec<(TreePath, Reason)>,
}

struct Step {
    turn: Turn,
    /// From what is expected now to what is wanted.
    changes: Vec<Change>,
    /// All that was there when the changes had been made.
    expected: Arc<Manifest>,
    planted: Manifest,
}

pub struct Reversal {
    steps: Vec<Step>,
    /// The changed paths as they are now, with their neighbours.
    current: Arc<Manifest>,
    pub uncovered: Vec<(TreePath, Reason)>,
    pub has_moved_git: bool,
    _lease: Lock,
}

/// What a reversal does with certain consents.
#[derive(Default)]
pub struct Preview {
    pub changes: Vec<Change>,
    /// The paths that need each consent, whether or not it has been given.
    pub risks: BTreeMap<Risk, BTreeSet<TreePath>>,
    /// The paths that stay because something is in their way.
    pub blocked: BTreeSet<TreePath>,
    /// The manifest after each step.
    states: Vec<Manifest>,
}

impl Reversal {
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.steps.iter().map(|step| &step.turn)
    }

    pub fn is_of_copy(&self) -> bool {
        self.turns().any(|turn| turn.copy.is_some())
    }

    fn simulate(&self, may_overwrite: bool, skipped: &BTreeSet<TreePath>) -> Preview {
        let (mut preview, mut state) = (Preview::default(), Manifest::clone(&self.current));
        for step in &self.steps {
            let frozen = step.frozen_repositories(&state);
            let mut wanted = BTreeMap::new();
            for Change { path, old, new } in &step.changes {
                let now = state.get(path);
                let is_large = matches!(now, Some(Entry::Uncovered(Reason::TooLarge { .. })));
                if now == new.as_ref()
                    || skipped.contains(path)
                    || new.as_ref() == Some(&Entry::Special) && old.is_none()
                {
                    continue;
                } else if let Some(git_dir) = frozen.iter().find(|git_dir| path.is_within(git_dir)) {
                    preview.blocked.insert(git_dir.clone());
                    continue;
                } else if (state.why_uncovered(path).is_some() && !is_large)
                    || new.as_ref().is_some_and(|new| !new.is_covered())
                {
                    preview.blocked.insert(path.clone());
                    continue;
                }
                // A folder is removed only once it is empty, so its mode is no reason to ask.
                let is_emptied = now.is_some_and(Entry::is_folder)
                    && old.as_ref().is_some_and(Entry::is_folder)
                    && !new.as_ref().is_some_and(Entry::is_folder);
                if is_large || (now != old.as_ref() && !is_emptied) {
                    preview.risks.entry(Risk::Overwrite).or_default().insert(path.clone());
                    if !may_overwrite {
                        continue;
                    }
                }
                wanted.insert(path.clone(), new.clone().filter(Entry::can_be_written));
            }
            preview.blocked.extend(state.settle(&wanted));
            preview.states.push(state.clone());
        }
        preview.changes = self.current.changes_to(&state);
        preview
    }
}

impl Step {
    /// The repositories that it would take history from, and in which git has worked since.
    fn frozen_repositories(&self, state: &Manifest) -> BTreeSet<TreePath> {
        let takes_history = |change: &&Change| match self.turn.is_undone() {
            true => !is_gits_code(&change.path),
            false => change.new.is_none() && is_object(&change.path),
        };
        let mut git_dirs: BTreeSet<_> =
            self.changes.iter().filter(takes_history).filter_map(|change| git_dir_of(&change.path)).collect();
        git_dirs.retain(|git_dir| !state.inside(git_dir).eq(self.expected.inside(git_dir)));
        git_dirs
    }
}

impl History {
    /// The turns of this session, or else of the last one that has any. All changed the same files as the first.
    fn choose(&self, ledger: Ledger, steps: &Steps) -> Vec<Turn> {
        let copy = self.copy_id();
        let mut turns = ledger.turns;
        turns.retain(|turn| turn.after.is_some() && (turn.copy.is_none() || turn.copy == copy));
        turns.reverse();
        match steps {
            Steps::Last(direction, count) => {
                let is_own = |turn: &Turn| turn.session == self.session || turn.copy.is_some();
                let is_of_copy = |turn: &Turn| {
                    turn.copy.is_some() || turn.applied.as_ref().map(|(id, _)| id) == copy.as_ref()
                };
                let last = turns.first().map(|turn| turn.session.clone());
                match copy {
                    Some(_) => turns.retain(is_of_copy),
                    None if turns.iter().any(is_own) => turns.retain(is_own),
                    None => turns.retain(|turn| Some(&turn.session) == last.as_ref()),
                }
                turns.retain(|turn| turn.is_undone() == (*direction == Direction::Redo));
                turns.truncate(*count);
            }
            Steps::Branches { left, entered } => {
                let anchors = |turn: &Turn| if turn.is_undone() { entered } else { left };
                turns.retain(|turn| {
                    turn.copy == copy
                        && turn.anchor.as_ref().is_some_and(|anchor| anchors(turn).contains(anchor))
                });
                let place = |turn: &Turn| {
                    anchors(turn).iter().position(|anchor| Some(anchor) == turn.anchor.as_ref())
                };
                turns.sort_by_key(|turn| {
                    (
                        turn.is_undone(),
                        place(turn).map(|place| if turn.is_undone() { place } else { usize::MAX - place }),
                    )
                });
            }
        }
        let first = turns.first().map(|turn| turn.copy.clone());
        turns.into_iter().take_while(|turn| Some(&turn.copy) == first.as_ref()).collect()
    }

    /// What a turn changed, or its undo. `expected` is the manifest after that.
    fn effects_of(&self, turn: &Turn) -> io::Result<(Effects, Arc<Manifest>)> {
        let (from, to) =
            turn.undone.map_or((turn.before, turn.after.unwrap_or(turn.before)), |span| (span.from, span.to));
        let (from, to) = (self.store.load(from)?, self.store.load(to)?);
        let effects = match turn.undone {
            Some(_) => Effects { changes: from.changes_to(&to), ..Effects::default() },
            None => Effects::between(&self.store, &from, &to)?,
        };
        Ok((effects, to))
    }

    /// The last turns that are not undone, the oldest first.
    pub fn diff_turns(&mut self, count: usize, paths: &[TreePath]) -> Result<Vec<TurnDiff>, Problem> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        self.operate("The changes cannot be shown", |history| {
            history.close_cut_turns()?;
            let mut room = diff::MAX_BYTES;
            let turns = history.choose(history.store.read()?, &Steps::Last(Direction::Undo, count));
            let describe = |turn| {
                let (Effects { mut changes, uncovered, .. }, _) = history.effects_of(&turn)?;
                changes.retain(|change| {
                    paths.is_empty() || paths.iter().any(|path| change.path.is_within(path))
                });
                Ok(TurnDiff { turn, text: diff::render(&history.store, &changes, &mut room)?, uncovered })
            };
            turns.into_iter().rev().map(describe).collect()
        })
    }

    /// `None` if there is no such turn.
    pub fn plan_reversal(&mut self, steps: &Steps) -> Result<Option<Reversal>, Problem> {
        if !self.store.exists() {
            return Ok(None);
        }
        self.operate("The project cannot be compared with its checkpoints", |history| {
            history.close_cut_turns()?;
            let mut reversal = Reversal {
                steps: vec![],
                current: Arc::default(),
                uncovered: vec![],
                has_moved_git: false,
                _lease: history.store.lease()?,
            };
            let mut basis = Manifest::default();
            for turn in history.choose(history.store.read()?, steps) {
                let (effects, expected) = history.effects_of(&turn)?;
                // Any entry will do: what the basis has is covered.
                effects.changes.iter().for_each(|change| {
                    basis.insert_with_parents(change.path.clone(), Entry::Folder { mode: 0 })
                });
                reversal.uncovered.extend(effects.uncovered);
                reversal.has_moved_git |= effects.has_moved_git;
                let changes = effects.changes.into_iter().map(Change::reversed).collect();
                reversal.steps.push(Step {
                    changes,
                    expected,
                    planted: history.store.load_or_empty(turn.planted)?,
                    turn,
                });
            }
            if reversal.steps.is_empty() {
                return Ok(None);
            }
            let options =
                ScanOptions { new_names: NewNames::Listed, keeps_uncovered: true, ..history.options() };
            reversal.current = history.scan(
                if reversal.is_of_copy() { Target::Copy } else { Target::SameFiles },
                &Arc::new(basis),
                options,
            )?;
            Ok(Some(reversal))
        })
    }

    pub fn preview(&self, reversal: &Reversal, consents: &[Risk]) -> Preview {
        let may_overwrite = consents.contains(&Risk::Overwrite);
        let mut preview = reversal.simulate(may_overwrite, &BTreeSet::new());
        let Some(result) = preview.states.last().filter(|_| !reversal.is_of_copy()) else { return preview };
        let code = Code::new(&self.root, &self.settings, result);
        let is_sandboxs = |Change { path, new, .. }: &Change| {
            reversal.steps.iter().any(|step| match step.turn.is_undone() {
                true => {
                    step.changes.binary_search_by(|change| change.path.cmp(path)).is_ok()
                        && code.is_touched_by(&Change {
                            path: path.clone(),
                            old: reversal.current.get(path).cloned(),
                            new: new.clone(),
                        })
                }
                false => new.is_some() && step.planted.get(path) == new.as_ref(),
            })
        };
        let planted: BTreeSet<_> = preview
            .changes
            .iter()
            .filter(|change| is_sandboxs(change))
            .map(|change| change.path.clone())
            .collect();
        if !planted.is_empty() {
            if !consents.contains(&Risk::Code) {
                preview = reversal.simulate(may_overwrite, &planted);
            }
            preview.risks.insert(Risk::Code, planted);
        }
        preview
    }

    /// Writes what the preview has. `news` is for the model of the turns' session, if that is not this one.
    pub fn reverse(&mut self, reversal: &Reversal, preview: &Preview, news: String) -> Result<(), Problem> {
        self.operate("The files could not be restored", |history| {
            history.require_no_turn()?;
            let ledger = history.store.read()?;
            let mut outcome = Outcome::default();
            let mut from = &*reversal.current;
            for (step @ Step { turn, changes, .. }, to) in reversal.steps.iter().zip(&preview.states) {
                outcome.turns.push(history.flip(step, from, to)?);
                if let Some((id, copy)) =
                    turn.applied.as_ref().and_then(|(id, _)| ledger.copies.get_key_value(id))
                {
                    let base = *outcome.bases.get(id).unwrap_or(&copy.base);
                    let kept = changes.iter().filter(|change| to.get(&change.path) != change.new.as_ref());
                    outcome.bases.insert(
                        id.clone(),
                        history.rebase(turn, base, kept.map(|change| &change.path).collect())?,
                    );
                }
                from = to;
            }
            let others: BTreeSet<_> = reversal
                .turns()
                .map(|turn| &turn.session)
                .filter(|session| **session != history.session && !news.is_empty())
                .collect();
            outcome.news.extend(others.into_iter().map(|session| (session.clone(), news.clone())));
            let verify = |now: &Ledger| {
                let is_current = reversal.turns().all(|turn| now.turns.contains(turn))
                    && have_same_bases(&ledger, now, reversal);
                is_current.then_some(()).ok_or_else(|| {
                    problem("Nothing was changed, because another Pi was faster.", "Run the command again.")
                })
            };
            if reversal.is_of_copy() {
                reach(&mut history.copy)?.write(&history.store, &preview.changes, Care::Strict)?;
                history.update(|ledger| {
                    ledger.take(outcome);
                    Ok(())
                })?;
                return history.checkpoint_copy_after(&preview.changes);
            }
            let what = if reversal.turns().all(Turn::is_undone) { "a redo" } else { "an undo" };
            journal::commit(&history.store, &history.root, what, (&reversal.current, from), outcome, verify)?;
            history.seen = history.seen.take().map(|seen| Arc::new(seen.with(&preview.changes)));
            Ok(())
        })
    }

    /// The turn's record once it has been undone or redone. Either can be taken back exactly.
    fn flip(&self, Step { turn, changes, .. }: &Step, from: &Manifest, to: &Manifest) -> io::Result<Turn> {
        let turn = turn.clone();
        if !turn.is_undone() {
            return Ok(Turn { undone: Some(self.store.save_span(from, to)?), ..turn });
        }
        // The next undo restores what this redo found, and only where it wrote. `after` keeps the turn's own
        // entries there, so an edit of the user's that has come back needs consent again.
        let (mut before, mut after) =
            (self.store.load_or_empty(Some(turn.before))?, self.store.load_or_empty(turn.after)?);
        for Change { path, .. } in changes.iter().chain(&from.changes_to(to)) {
            before.set(path, from.get(path).cloned());
            if from.get(path) == to.get(path) || before.get(path) == after.get(path) {
                after.set(path, to.get(path).cloned());
            }
        }
        let span = self.store.save_span(&before, &after)?;
        Ok(Turn { before: span.from, after: Some(span.to), undone: None, ..turn })
    }

    /// The copy's base once an apply has been undone, which makes its work unapplied again, or redone.
    fn rebase(&self, turn: &Turn, base: Snapshot, kept: BTreeSet<&TreePath>) -> io::Result<Snapshot> {
        let Some((_, span)) = &turn.applied else { return Ok(base) };
        let (from, to) = if turn.is_undone() { (span.from, span.to) } else { (span.to, span.from) };
        let changes = self.store.load(from)?.changes_to(&*self.store.load(to)?).into_iter();
        let mut base = Manifest::clone(&*self.store.load(base)?);
        base.settle(
            &changes
                .filter(|change| !kept.contains(&change.path))
                .map(|change| (change.path, change.new))
                .collect(),
        );
        Snapshot::save(&self.store.packs, &base)
    }
}

/// Whether the copies whose apply is reversed have the bases that the plan started from.
fn have_same_bases(then: &Ledger, now: &Ledger, reversal: &Reversal) -> bool {
    let base = |ledger: &Ledger, id: &String| ledger.copies.get(id).map(|copy| copy.base);
    reversal.turns().filter_map(|turn| turn.applied.as_ref()).all(|(id, _)| base(then, id) == base(now, id))
}
