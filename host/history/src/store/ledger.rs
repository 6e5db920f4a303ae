//! `history.json`: what the store's snapshots mean. Times are in seconds since 1970.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::snapshots::Snapshot;

/// Of the whole store: this file, the packs and the folders.
pub const VERSION: u32 = 1;
const MAX_DROPPED: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub version: u32,
    /// The project's folder, for display.
    pub root: String,

    /// The one that was last made, undone or redone comes last.
    pub turns: Vec<Turn>,
    pub copies: BTreeMap<String, CopyRecord>,
    /// The last copies in a sandbox that were dropped. Their folders may still be there.
    pub dropped: Vec<String>,
    /// The project at its last checkpoint, which the next one mostly shares.
    pub latest: Option<Snapshot>,
    /// The files that can run code on the host, and that are as a sandbox made them.
    pub planted: Option<Snapshot>,
    pub journal: Option<Journal>,
    /// What each session's model has not been told yet.
    pub news: Vec<(String, String)>,
    pub used_at: u64,
    pub collected_at: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub id: String,
    pub session: String,
    /// The prompt or the command, shortened. It is not safe to print.
    pub label: String,
    /// The id of the session's entry with which it ended.
    pub anchor: Option<String>,
    pub time: u64,
    /// When it was last made, undone or redone.
    pub(crate) stepped_at: u64,
    /// The copy that it changed, if not the project.
    pub copy: Option<String>,
    pub(crate) before: Snapshot,
    /// `None` while it runs. Its process then holds the lock of its id.
    pub(crate) after: Option<Snapshot>,
    /// Whether its process ended first, so that `after` was taken later.
    pub is_cut: bool,
    /// Whether `before` left new names out. Then none counts as made by the turn.
    pub(crate) is_partial: bool,
    /// For a turn in a copy: the base that goes with the files which its undo or redo would write.
    pub(crate) base: Option<Snapshot>,
    /// The paths of [`crate::Settings::only`].
    pub(crate) only: Vec<Vec<u8>>,
    /// [`Ledger::planted`] as it was before it.
    pub(crate) planted: Option<Snapshot>,
    /// What its undo changed, while it is undone.
    pub(crate) undone: Option<Span>,
    /// What its redo left out. Its next undo adds that to `undone`, so that it can still be redone.
    pub(crate) skipped: Option<Span>,
    /// For an apply: the copy, and what it changed of that copy's base.
    pub(crate) applied: Option<(String, Span)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub from: Snapshot,
    pub to: Snapshot,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyRecord {
    pub sandbox: String,
    /// Its folder in that sandbox, unless it lies in the store.
    pub location: Option<String>,
    /// The working directory that the user named for that sandbox.
    pub directory: Option<String>,
    pub used_at: u64,
    /// The project as it was last merged in.
    pub base: Snapshot,
    /// The copy at its last checkpoint.
    pub tip: Snapshot,
    /// The folder that has the same token is the copy. Any other is outdated.
    pub token: String,
    pub is_set_up: bool,
    /// Whether its Pi has ended, and took a last checkpoint.
    pub is_settled: bool,
    /// Whether the tip leaves new files out, because the copy is over the limits.
    pub is_partial: bool,
    /// The digest of git's refs as the copy was made.
    pub first_refs: String,
    /// The changes that diffs have shown.
    pub reviewed: Option<Span>,
    pub overlaps: Option<Overlaps>,
}

/// The paths that both sides had changed at the last merge, and what that merge did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlaps {
    pub conflicts: Vec<Vec<u8>>,
    pub clean: Vec<Vec<u8>>,
    pub base: Span,
    pub copy: Span,
}

/// A change of the project that has begun and not ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    /// Such as "an apply".
    pub what: String,
    pub files: Span,
    pub outcome: Outcome,
}

/// What the ledger gets once the files have been written.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Each replaces the turn of its id, and goes to the end.
    pub turns: Vec<Turn>,
    /// The new bases of copies.
    pub bases: BTreeMap<String, Snapshot>,
    pub news: Vec<(String, String)>,
}

impl Turn {
    pub fn is_undone(&self) -> bool {
        self.undone.is_some()
    }

    pub fn is_apply(&self) -> bool {
        self.applied.is_some()
    }

    pub(crate) fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        let spans = self.undone.iter().chain(&self.skipped).chain(self.applied.iter().map(|(_, span)| span));
        [Some(self.before), self.after, self.planted, self.base]
            .into_iter()
            .flatten()
            .chain(spans.flat_map(Span::ends))
    }
}

impl CopyRecord {
    pub(crate) fn snapshots(&self) -> impl Iterator<Item = Snapshot> {
        let of_overlaps = self.overlaps.iter().flat_map(|overlaps| [&overlaps.base, &overlaps.copy]);
        [self.base, self.tip].into_iter().chain(self.reviewed.iter().chain(of_overlaps).flat_map(Span::ends))
    }
}

impl Span {
    pub fn ends(&self) -> [Snapshot; 2] {
        [self.from, self.to]
    }
}

impl Ledger {
    pub fn take(&mut self, Outcome { turns, bases, news }: Outcome) {
        for turn in turns {
            self.turns.retain(|known| known.id != turn.id);
            self.turns.push(turn);
        }
        for (id, base) in bases {
            self.copies.entry(id).and_modify(|copy| copy.base = base);
        }
        self.news.extend(news);
    }

    pub fn forget_copy(&mut self, id: &str) {
        if self.copies.remove(id).is_some_and(|copy| copy.location.is_some()) {
            self.dropped.truncate(MAX_DROPPED - 1);
            self.dropped.insert(0, id.into());
        }
        self.turns.retain(|turn| turn.copy.as_deref() != Some(id));
    }
}
