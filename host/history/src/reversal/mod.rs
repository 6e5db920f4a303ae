//! Undo and redo. Both take back the changes between two manifests, and record what they did.

mod choice;
mod plan;
mod records;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use choice::{Direction, Steps, TurnDiff};
use pi_sbx_base::Problem;
use pi_sbx_tree::{Care, Change, Entry, Manifest, NewNames, ScanOptions};
use plan::Step;
pub use plan::{Preview, Reversal};

use crate::code::Code;
use crate::history::{History, Target, reach};
use crate::journal;
use crate::risk::Risk;
use crate::store::{Ledger, Outcome, Snapshot, Turn, problem};

impl History {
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
                new_ignored: vec![],
                has_moved_git: false,
                is_applied: false,
                _lease: history.store.lease()?,
            };
            let mut basis = Manifest::default();
            let ledger = history.store.read()?;
            for turn in history.choose(ledger.clone(), steps) {
                let is_its_apply = |later: &Turn| {
                    !later.is_undone()
                        && later.applied.as_ref().is_some_and(|(id, _)| turn.copy.as_ref() == Some(id))
                };
                reversal.is_applied |= !turn.is_undone()
                    && ledger.turns.iter().skip_while(|each| each.id != turn.id).any(is_its_apply);
                let (effects, expected) = history.effects_of(&turn)?;
                // Any entry will do: what the basis has is covered.
                effects.changes.iter().for_each(|change| {
                    basis.insert_with_parents(change.path.clone(), Entry::Folder { mode: 0 })
                });
                let may_have_moved = effects.uncovered.iter().any(|(path, _)| !expected.contains_key(path));
                reversal.uncovered.extend(effects.uncovered);
                reversal.new_ignored.extend(effects.new_ignored);
                reversal.has_moved_git |= effects.has_moved_git;
                let changes = effects.changes.into_iter().map(Change::reversed).collect();
                reversal.steps.push(Step {
                    changes,
                    expected,
                    may_have_moved,
                    planted: history.store.load_or_empty(turn.planted)?,
                    turn,
                });
            }
            if reversal.steps.is_empty() {
                return Ok(None);
            } else if !reversal.is_of_copy() {
                // It is checked again before the write. Here it spares the user a question.
                history.require_no_other_turn()?;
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
        let mut preview = reversal.simulate(consents, &BTreeSet::new());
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
                preview = reversal.simulate(consents, &planted);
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
            for (step, to) in reversal.steps.iter().zip(&preview.states) {
                let mut turn = history.flip(step, from, to)?;
                let id = turn.copy.clone().or(turn.applied.clone().map(|(id, _)| id));
                if let Some((id, copy)) = id.and_then(|id| ledger.copies.get_key_value(&id)) {
                    let mut base =
                        history.store.load_or_empty(Some(*outcome.bases.get(id).unwrap_or(&copy.base)))?;
                    match turn.copy {
                        Some(_) => {
                            let tip = history.store.load(copy.tip)?;
                            turn.base =
                                history.swap_base(&step.turn, &mut base, &tip, &from.changes_to(to))?
                        }
                        None => history.unapply(step, &mut base, (from, to))?,
                    }
                    outcome.bases.insert(id.clone(), Snapshot::save(&history.store.packs, &base)?);
                }
                outcome.turns.push(turn);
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
            history.require_no_other_turn()?;
            let what = if reversal.turns().all(Turn::is_undone) { "a redo" } else { "an undo" };
            journal::commit(&history.store, &history.root, what, (&reversal.current, from), outcome, verify)?;
            history.seen = history.seen.take().map(|seen| Arc::new(seen.with(&preview.changes)));
            Ok(())
        })
    }
}

/// Whether the copies whose apply is reversed have the bases that the plan started from.
fn have_same_bases(then: &Ledger, now: &Ledger, reversal: &Reversal) -> bool {
    let base = |ledger: &Ledger, id: &String| ledger.copies.get(id).map(|copy| copy.base);
    reversal.turns().filter_map(|turn| turn.applied.as_ref()).all(|(id, _)| base(then, id) == base(now, id))
}
