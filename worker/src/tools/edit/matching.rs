//! Where in the view each edit applies.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};
use tokio_util::sync::CancellationToken;

use super::occurrences::{Occurrences, count_occurrences};
use super::source::to_line_feeds;
use super::{Edit, EditError, Replacement, fuzzy, replace};
use crate::tools::head::count_line_feeds;

pub fn locate(view: &str, edits: &[Edit], cancel: &CancellationToken) -> Result<Vec<Replacement>, EditError> {
    if let Some(index) = edits.iter().position(|edit| edit.old.is_empty()) {
        return Err(EditError::Empty { index });
    }
    let folded = fuzzy::fold(view);
    let olds: Vec<Cow<str>> = edits.iter().map(|edit| to_line_feeds(edit.old)).collect();
    let plains: Vec<Cow<str>> = olds.iter().map(|old| fuzzy::fold(old)).collect();
    let mut as_given = count_occurrences(view, &olds, cancel)?;
    let folds_nothing = matches!(folded, Cow::Borrowed(_)) && plains == olds;
    let as_plain =
        if folds_nothing { as_given.clone() } else { count_occurrences(&folded, &plains, cancel)? };

    // One edit that matches only when folded moves them all to the folded text.
    let is_fuzzy = as_given.iter().zip(&as_plain).any(|(given, plain)| given.count == 0 && plain.count > 0);
    if is_fuzzy {
        as_given = count_occurrences(&folded, &olds, cancel)?;
    }

    let mut matches = Vec::new();
    for (index, (given, plain)) in as_given.iter().zip(&as_plain).enumerate() {
        let range_of = |found: &Occurrences, text: &str| found.first.map(|start| start..start + text.len());
        let found = range_of(given, &olds[index]).or_else(|| range_of(plain, &plains[index]));
        let range = found.ok_or(EditError::Missing { index })?;
        // Uniqueness is judged when folded, but for white space, of which folding leaves nothing.
        match if plains[index].is_empty() { given.count } else { plain.count } {
            0 | 1 => matches.push((index, range)),
            count => return Err(EditError::Ambiguous { index, count }),
        }
    }
    matches.sort_by_key(|(_, range)| range.start);
    if let Some(pair) = matches.windows(2).find(|pair| pair[0].1.end > pair[1].1.start) {
        return Err(EditError::Overlap { first: pair[0].0, second: pair[1].0 });
    }
    let replacements: Vec<_> = matches
        .into_iter()
        .map(|(index, range)| Replacement { range, text: to_line_feeds(edits[index].new).into_owned() })
        .collect();
    Ok(if is_fuzzy { unfold(view, &folded, &replacements) } else { replacements })
}

/// Turns replacements in the folded text into ones of whole lines of the view. The two texts share
/// only their line numbers, so a touched line is taken from the folded one.
fn unfold(view: &str, folded: &str, replacements: &[Replacement]) -> Vec<Replacement> {
    let mut view_feeds = memchr_iter(b'\n', view.as_bytes());
    let (mut view_at, mut folded_at) = (0, 0);
    let mut in_view = |line_start: usize| {
        let lines = count_line_feeds(&folded.as_bytes()[folded_at..line_start]);
        folded_at = line_start;
        if lines > 0 {
            view_at = view_feeds.nth(lines - 1).map_or(view.len(), |feed| feed + 1);
        }
        view_at
    };
    let touched = group_by_lines(folded, replacements, 0, |start, end| start < end);
    let widen = |(lines, group): (Range<usize>, &[Replacement])| {
        let start = in_view(lines.start);
        let end = if folded[..lines.end].ends_with('\n') { in_view(lines.end) } else { view.len() };
        Replacement { range: start..end, text: replace(folded, lines, group) }
    };
    touched.into_iter().map(widen).collect()
}

/// The whole lines that replacements touch, with `margin` more on each side. A range takes in the
/// next if `joins` holds for that one's start and its own end.
pub fn group_by_lines<'a>(
    text: &str,
    replacements: &'a [Replacement],
    margin: usize,
    joins: fn(usize, usize) -> bool,
) -> Vec<(Range<usize>, &'a [Replacement])> {
    let text = text.as_bytes();
    let line_start = |at: usize| memrchr(b'\n', &text[..at]).map_or(0, |feed| feed + 1);
    let line_end = |at: usize| memchr(b'\n', &text[at..]).map_or(text.len(), |feed| at + feed + 1);
    let mut groups: Vec<(Range<usize>, &[Replacement])> = Vec::new();
    for (index, Replacement { range, .. }) in replacements.iter().enumerate() {
        let start = (0..margin).fold(line_start(range.start), |start, _| line_start(start.saturating_sub(1)));
        let end = (0..margin).fold(line_end(range.end - 1), |end, _| line_end(end));
        match groups.last_mut() {
            Some((lines, group)) if joins(start, lines.end) => {
                lines.end = end;
                *group = &replacements[index - group.len()..=index];
            }
            _ => groups.push((start..end, &replacements[index..=index])),
        }
    }
    groups
}
