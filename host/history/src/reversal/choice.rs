//! Which turns a command means, and what each of them changed.

use std::io;
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_tree::{Manifest, Reason, TreePath};

use crate::diff;
use crate::effects::Effects;
use crate::history::History;
use crate::store::{Ledger, Turn};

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

impl History {
    /// The turns of this session, or if it has none, of all. All changed the same files as the first.
    pub(super) fn choose(&self, ledger: Ledger, steps: &Steps) -> Vec<Turn> {
        let copy = self.copy_id();
        let mut turns = ledger.turns;
        turns.retain(|turn| turn.after.is_some() && (turn.copy.is_none() || turn.copy == copy));
        turns.reverse();
        match steps {
            Steps::Last(direction, count) => {
                let is_own = |turn: &Turn| {
                    let of_copy = turn.copy.as_ref().or(turn.applied.as_ref().map(|(id, _)| id));
                    turn.session == self.session || (copy.is_some() && of_copy == copy.as_ref())
                };
                if copy.is_some() || turns.iter().any(is_own) {
                    turns.retain(is_own);
                }
                if *direction == Direction::Redo {
                    // It stops at a later turn, past which lies what was undone in earlier work.
                    turns = turns
                        .into_iter()
                        .skip_while(|turn| !turn.is_undone())
                        .take_while(Turn::is_undone)
                        .collect();
                } else {
                    turns.retain(|turn| !turn.is_undone());
                }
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
    pub(super) fn effects_of(&self, turn: &Turn) -> io::Result<(Effects, Arc<Manifest>)> {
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
}
