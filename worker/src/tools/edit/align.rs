//! Which lines of two texts differ.
//!
//! Many alignments are equally short. Pi's is the one that Myers's greedy forward search finds, so
//! that runs first. Its cost grows with the square of the differences: past a budget, `similar`
//! takes over, which may choose another alignment.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, myers};

/// The budget of the greedy search. It allows some 2,800 changed lines in one place, on top of a linear
/// share.
const BASE_STEPS: usize = 4_000_000;
const STEPS_PER_LINE: usize = 4;
/// After this `similar` stops looking for lines in common.
const DIFF_TIMEOUT: Duration = Duration::from_millis(250);

/// Old lines that give way to new ones. Equal lines lie between any two changes.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// A run of equal lines.
struct Run {
    old: usize,
    new: usize,
    lines: usize,
}

pub fn changes<'a>(old: &[&'a str], new: &[&'a str]) -> Vec<Change> {
    let mut numbers = HashMap::new();
    let mut number = |&line: &&'a str| {
        let next = numbers.len() as u32;
        *numbers.entry(line).or_insert(next)
    };
    let old: Vec<u32> = old.iter().map(&mut number).collect();
    let new: Vec<u32> = new.iter().map(&mut number).collect();

    let mut runs = greedy(&old, &new).unwrap_or_else(|| bounded(&old, &new));
    runs.retain(|run| run.lines > 0);
    runs.push(Run { old: old.len(), new: new.len(), lines: 0 });
    let mut changes = Vec::new();
    let (mut old_at, mut new_at) = (0, 0);
    for run in runs {
        if (run.old, run.new) != (old_at, new_at) {
            changes.push(Change { old: old_at..run.old, new: new_at..run.new });
        }
        (old_at, new_at) = (run.old + run.lines, run.new + run.lines);
    }
    changes
}

/// How far into the old lines each path with the same number of differences gets. The path at
/// index `i` has added `most_added - i` lines and removed the rest.
struct Front {
    most_added: usize,
    reach: Range<usize>,
}

fn greedy(old: &[u32], new: &[u32]) -> Option<Vec<Run>> {
    let mut budget = BASE_STEPS + STEPS_PER_LINE * (old.len() + new.len());
    let mut reaches: Vec<u32> = Vec::new();
    let mut fronts: Vec<Front> = Vec::new();
    // A path that has used up one text beats all that took more from that text, so those are dropped.
    let (mut max_added, mut max_removed) = (new.len(), old.len());
    loop {
        let differences = fronts.len();
        let most_added = differences.min(max_added);
        let first = reaches.len();
        for added in (differences.saturating_sub(max_removed)..=most_added).rev() {
            let removed = differences - added;
            let start = fronts.last().map_or(0, |front| step(front, &reaches, added).0);
            let rest = |lines: &'_ [u32], at: usize| at.min(lines.len())..;
            let new_start = start + added - removed;
            let pairs = old[rest(old, start)].iter().zip(&new[rest(new, new_start)]);
            let equal = pairs.take_while(|(old, new)| old == new).count();
            budget = budget.checked_sub(1 + equal)?;
            reaches.push((start + equal) as u32);
            match (start + equal >= old.len(), new_start + equal >= new.len()) {
                (true, true) => return Some(retrace(&fronts, &reaches, added, old.len())),
                (true, false) => {
                    max_removed = removed;
                    break;
                }
                (false, true) => max_added = added,
                (false, false) => {}
            }
        }
        fronts.push(Front { most_added, reach: first..reaches.len() });
    }
}

/// Where in the old lines the path with `added` additions stands after its latest difference, and
/// whether that was an addition. On a tie it is, which puts removed lines before added ones.
fn step(previous: &Front, reaches: &[u32], added: usize) -> (usize, bool) {
    let reach = |added: usize| {
        let index = previous.most_added.checked_sub(added)?;
        reaches[previous.reach.clone()].get(index).map(|&reach| reach as usize)
    };
    let by_adding = added.checked_sub(1).and_then(reach).map(|at| (at, true));
    let by_removing = reach(added).map(|at| (at + 1, false));
    by_adding.max(by_removing).unwrap_or_default()
}

fn retrace(fronts: &[Front], reaches: &[u32], mut added: usize, mut end: usize) -> Vec<Run> {
    let mut runs = Vec::new();
    for (index, previous) in fronts.iter().enumerate().rev() {
        let (start, was_added) = step(previous, reaches, added);
        let removed = index + 1 - added;
        if end > start {
            runs.push(Run { old: start, new: start + added - removed, lines: end - start });
        }
        added -= usize::from(was_added);
        end = start - usize::from(!was_added);
    }
    runs.push(Run { old: 0, new: 0, lines: end });
    runs.reverse();
    runs
}

fn bounded(old: &[u32], new: &[u32]) -> Vec<Run> {
    let mut capture = Capture::new();
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let Ok(()) = myers::diff_deadline(&mut capture, old, 0..old.len(), new, 0..new.len(), deadline);
    let equal = |operation| match operation {
        DiffOp::Equal { old_index, new_index, len } => {
            Some(Run { old: old_index, new: new_index, lines: len })
        }
        _ => None,
    };
    capture.into_ops().into_iter().filter_map(equal).collect()
}
