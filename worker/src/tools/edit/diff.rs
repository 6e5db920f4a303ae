//! An edit's changes, as Pi's interface shows them and as a unified patch.

use std::fmt::{self, Write};
use std::ops::Range;

use tokio_util::sync::CancellationToken;

use super::align::{self, Change};
use super::matching::group_by_lines;
use super::{EditError, Replacement, replace};
use crate::capacity::Limit;
use crate::tools::head::count_line_feeds;

/// Unchanged lines shown on each side of a change.
const CONTEXT: usize = 4;
/// Pi compares only this many lines on each side of a replacement, which can decide the alignment.
const MARGIN: usize = 32;

#[derive(Debug)]
pub struct Diff {
    pub display: String,
    pub patch: String,
    pub first_changed_line: Option<u32>,
}

/// The lines around some replacements, before and after, and how many lines precede them.
struct Window<'a> {
    old: Vec<&'a str>,
    new: Vec<&'a str>,
    old_skipped: usize,
    new_skipped: usize,
}

/// Changes close enough to share their context, and the lines that they span with it.
struct Hunk<'a> {
    changes: &'a [Change],
    old: Range<usize>,
    new: Range<usize>,
}

pub(super) fn describe(
    name: &str,
    view: &str,
    replacements: &[Replacement],
    cancel: &CancellationToken,
) -> Result<Diff, EditError> {
    let feeds = |text: &str| count_line_feeds(text.as_bytes());
    let old_lines = feeds(view) + 1;
    let new_lines = replacements
        .iter()
        .fold(old_lines, |lines, each| lines + feeds(&each.text) - feeds(&view[each.range.clone()]));
    let mut writer = DiffWriter::new(name, old_lines.max(new_lines).to_string().len());

    let (mut counted, mut old_skipped, mut new_skipped) = (0, 0, 0);
    for (lines, group) in group_by_lines(view, replacements, MARGIN, |start, end| start <= end) {
        if cancel.is_cancelled() {
            return Err(EditError::Aborted);
        }
        let between = feeds(&view[counted..lines.start]);
        counted = lines.end;
        let changed = replace(view, lines.clone(), group);
        let window = Window {
            old: view[lines].split_inclusive('\n').collect(),
            new: changed.split_inclusive('\n').collect(),
            old_skipped: old_skipped + between,
            new_skipped: new_skipped + between,
        };
        let changes = align::changes(&window.old, &window.new);
        for changes in changes.chunk_by(|first, second| second.old.start - first.old.end <= 2 * CONTEXT) {
            writer.add(&window, &Hunk::around(changes, window.old.len()));
        }
        old_skipped = window.old_skipped + window.old.len();
        new_skipped = window.new_skipped + window.new.len();
    }
    Ok(writer.finish())
}

impl<'a> Hunk<'a> {
    fn around(changes: &'a [Change], old_lines: usize) -> Self {
        let (first, last) = (&changes[0], &changes[changes.len() - 1]);
        let (before, after) = (first.old.start.min(CONTEXT), (old_lines - last.old.end).min(CONTEXT));
        let old = first.old.start - before..last.old.end + after;
        Self { changes, old, new: first.new.start - before..last.new.end + after }
    }
}

struct DiffWriter {
    display: Capped,
    patch: Capped,
    /// The width of a line number.
    width: usize,
    ends_in_gap: bool,
    first_changed_line: Option<u32>,
}

impl DiffWriter {
    fn new(name: &str, width: usize) -> Self {
        let mut patch = Capped::default();
        patch.line(format_args!("--- {name}\n+++ {name}"));
        Self { display: Capped::default(), patch, width, ends_in_gap: false, first_changed_line: None }
    }

    fn add(&mut self, window: &Window, hunk: &Hunk) {
        let Window { old, new, old_skipped, new_skipped } = window;
        self.first_changed_line.get_or_insert((new_skipped + hunk.changes[0].new.start + 1) as u32);
        // An empty range is named by the line before it.
        let span = |lines: &Range<usize>, skipped: usize| {
            format!("{},{}", skipped + lines.start + usize::from(!lines.is_empty()), lines.len())
        };
        self.patch.line(format_args!(
            "@@ -{} +{} @@",
            span(&hunk.old, *old_skipped),
            span(&hunk.new, *new_skipped)
        ));
        if hunk.old.start > 0 {
            self.gap();
        }
        let mut shown = hunk.old.start;
        for change in hunk.changes {
            self.lines(' ', old, shown..change.old.start, *old_skipped);
            self.lines('-', old, change.old.clone(), *old_skipped);
            self.lines('+', new, change.new.clone(), *new_skipped);
            shown = change.old.end;
        }
        self.lines(' ', old, shown..hunk.old.end, *old_skipped);
        if hunk.old.end < old.len() {
            self.gap();
        }
    }

    fn lines(&mut self, sign: char, lines: &[&str], range: Range<usize>, skipped: usize) {
        for index in range {
            let ended = lines[index].strip_suffix('\n');
            let text = ended.unwrap_or(lines[index]);
            self.display.line(format_args!("{sign}{:1$} {text}", skipped + index + 1, self.width));
            self.patch.line(format_args!("{sign}{text}"));
            if ended.is_none() {
                self.patch.line(format_args!("\\ No newline at end of file"));
            }
            self.ends_in_gap = false;
        }
    }

    fn gap(&mut self) {
        if !std::mem::replace(&mut self.ends_in_gap, true) {
            self.display.line(format_args!(" {:1$} ...", "", self.width));
        }
    }

    fn finish(self) -> Diff {
        let mut display = self.display.text;
        display.pop();
        Diff { display, patch: self.patch.text, first_changed_line: self.first_changed_line }
    }
}

/// Whole lines up to the limit, and then a notice.
#[derive(Default)]
struct Capped {
    text: String,
    is_cut: bool,
}

impl Capped {
    fn line(&mut self, line: fmt::Arguments) {
        if self.is_cut {
            return;
        }
        let fits = self.text.len();
        if writeln!(self, "{line}").is_err() {
            self.is_cut = true;
            self.text.truncate(fits);
            let _ = writeln!(self.text, "[Diff cut at {}. The edit was applied in full.]", Limit::diff());
        }
    }
}

/// Refuses what is over the limit before it is copied, since one line may be a whole file.
impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.text.len() + text.len() > Limit::diff().bytes {
            return Err(fmt::Error);
        }
        self.text.write_str(text)
    }
}
