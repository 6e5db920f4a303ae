//! Plans what a copy would change in the project, and writes exactly that.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::{Arc, LazyLock};

use pi_sbx_base::Problem;
use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath};
use rustix::fs::Mode;
use rustix::process::umask;

use super::conflicts::{is_in_conflict, is_side_file, side_entries};
use super::remerge::remerge;
use crate::code::Code;
use crate::compare::{differences, identity, is_executable, is_same, portable};
use crate::git_names::is_like_git;
use crate::history::History;
use crate::risk::{Risk, leads_outside, mass_deletion};
use crate::store::{CopyRecord, Ledger, Lock, Outcome, Snapshot, Turn, problem};
use crate::{diff, journal};

const NOT_SHOWN: &str = "The changes cannot be shown";

/// The mode bits that the user's new files get. Reading the mask sets it, so it is read once.
static PERMITTED: LazyLock<u16> = LazyLock::new(|| {
    let mask = umask(Mode::from_raw_mode(0o077));
    umask(mask);
    (0o777 & !u64::from(mask.bits())) as u16
});

/// Why a change stays in the copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Held {
    Conflict,
    /// The policy's reason.
    Refused(String),
    /// The project has a file there that no checkpoint covers, or something else is in the way.
    Occupied,
    /// The copy's file is too large or unreadable.
    Uncovered,
    LikeGit,
    /// It is deleted because it has moved, and its new path is held.
    Moved,
}

/// A copy's changes at one moment.
pub struct Review {
    /// All that could be applied, with every consent.
    pub changes: Vec<Change>,
    pub held: Vec<(Held, Change)>,
    pub risks: BTreeMap<Risk, BTreeSet<TreePath>>,
    /// Those of the changes that the last diff did not show as they are, if there has been one.
    pub unreviewed: Vec<TreePath>,

    /// Whether new files of the copy are missing here, because it is over the limits.
    pub is_partial: bool,
    pub project: Arc<Manifest>,
    wanted: BTreeMap<TreePath, Option<Entry>>,
    base: Snapshot,
    tip: Arc<Manifest>,
    merged: Arc<Manifest>,
    _lease: Lock,
}

impl Review {
    /// The project after an apply with these consents.
    pub fn result(&self, consents: &[Risk]) -> Manifest {
        let mut wanted = self.wanted.clone();
        for (_, paths) in self.risks.iter().filter(|(risk, _)| !consents.contains(risk)) {
            paths.iter().for_each(|path| _ = wanted.remove(path));
        }
        settled(&self.project, &wanted).0
    }

    /// With those that are held back.
    pub fn all_changes(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(self.held.iter().map(|(_, change)| change))
    }

    fn hold_halves_of_moves(&mut self) {
        let created =
            self.held.iter().filter(|(held, change)| *held != Held::Conflict && change.old.is_none());
        let contents: HashSet<_> = created.filter_map(|(_, change)| identity(change.new.as_ref())).collect();
        let has_moved = |path: &TreePath, new: &mut Option<Entry>| {
            new.is_none() && identity(self.project.get(path)).is_some_and(|old| contents.contains(&old))
        };
        for (path, new) in self.wanted.extract_if(.., has_moved) {
            self.held.push((Held::Moved, Change { old: self.project.get(&path).cloned(), path, new }));
        }
    }
}

/// Also returns the paths that something is in the way of.
fn settled(project: &Manifest, wanted: &BTreeMap<TreePath, Option<Entry>>) -> (Manifest, Vec<TreePath>) {
    let mut result = project.clone();
    let blocked = result.settle(wanted);
    for (_, entry) in
        result.iter_mut().filter(|(path, entry)| entry.is_folder() && project.get(*path) != Some(entry))
    {
        *entry = Entry::Folder { mode: *PERMITTED | 0o700 };
    }
    (result, blocked)
}

/// The copy's entry as the project gets it. Of its mode, only whether it is executable comes along.
fn carried(old: Option<&Entry>, new: Option<&Entry>) -> Option<Entry> {
    let Some(Entry::File { size, digest, .. }) = new else { return portable(new).cloned() };
    let mode = match old {
        Some(Entry::File { mode, .. }) if is_executable(old) == is_executable(new) => mode & 0o777,
        Some(Entry::File { mode, .. }) if is_executable(new) => mode & 0o777 | (mode & 0o444) >> 2 | 0o100,
        Some(Entry::File { mode, .. }) => mode & 0o666,
        _ => *PERMITTED & if is_executable(new) { 0o777 } else { 0o666 },
    };
    Some(Entry::File { mode, size: *size, digest: *digest })
}

impl History {
    /// Looks at the held copy, or at the part of it in `paths`. Its merge with the project is made only in the store.
    pub fn review(&mut self, paths: &[TreePath]) -> Result<Review, Problem> {
        self.operate("The copy cannot be compared with the project", |history| {
            let base = history.store.load(history.record()?.base)?;
            let project = history.scan_original(&base)?;

            if history.can_reach_copy() {
                history.close_cut_turns()?;

                history.checkpoint_copy(false)?;
            }
            let record = history.record()?;
            let tip = history.store.load(record.tip)?;
            let merged = Arc::new(remerge(&history.store, &record, &project, &tip)?.merged.copy);

            let mut review = Review {
                changes: Vec::new(),
                held: Vec::new(),
                risks: BTreeMap::new(),
                unreviewed: Vec::new(),
                is_partial: record.is_partial,
                project,
                wanted: BTreeMap::new(),
                base: record.base,
                tip,
                merged,
                _lease: history.store.lease()?,
            };
            history.sort_changes(&mut review, paths)?;
            history.weigh(&mut review);
            if record.reviewed.is_some() {
                let shown = history.shown_changes(&record)?;
                let was_shown = |Change { path, old, new }: &&Change| {
                    shown.get(path).is_some_and(|shown| {
                        is_same(shown.old.as_ref(), old.as_ref()) && is_same(shown.new.as_ref(), new.as_ref())
                    })
                };
                let unseen =
                    review.changes.iter().filter(|change| !change.is_of_folder() && !was_shown(change));
                review.unreviewed = unseen.map(|change| change.path.clone()).collect();
            }
            Ok(review)
        })
    }

    fn sort_changes(&self, review: &mut Review, paths: &[TreePath]) -> io::Result<()> {
        let Review { project, merged, tip, .. } = review;
        for change in differences(project, merged) {
            let Change { path, old, new } = &change;
            // A folder that has anything in it is made with its first file.
            let is_implied = old.is_none() && merged.inside(path).next().is_some();
            if is_implied
                || (is_side_file(path) && !tip.contains_key(path))
                || !(paths.is_empty() || paths.iter().any(|named| path.is_within(named)))
            {
                continue;
            }
            let held = if is_like_git(path) {
                Some(Held::LikeGit)
            } else if is_side_file(path) || is_in_conflict(&self.store, merged, &change)? {
                Some(Held::Conflict)
            } else if let Some(reason) = (self.settings.refusal)(&self.root, path) {
                Some(Held::Refused(reason))
            } else if matches!(new, Some(Entry::Uncovered(Reason::TooLarge { .. } | Reason::Unreadable))) {
                Some(Held::Uncovered)
            } else {
                project.why_uncovered(path).map(|_| Held::Occupied)
            };
            match held {
                Some(held) => {
                    review.held.push((held, Change { old: portable(old.as_ref()).cloned(), ..change }))
                }
                None => _ = review.wanted.insert(path.clone(), carried(old.as_ref(), new.as_ref())),
            }
        }
        review.hold_halves_of_moves();
        let (result, blocked) = settled(&review.project, &review.wanted);
        let held = |path: TreePath| Change {
            old: review.project.get(&path).cloned(),
            new: review.merged.get(&path).cloned(),
            path,
        };
        review.held.extend(blocked.into_iter().map(|path| (Held::Occupied, held(path))));
        review.changes = review.project.changes_to(&result);
        Ok(())
    }

    fn weigh(&self, review: &mut Review) {
        let result = review.result(&[]);
        // Both trees count: with some changes declined, the project is a mix of them.
        let codes =
            [&*review.project, &result].map(|manifest| Code::new(&self.root, &self.settings, manifest));
        let mut add = |risk, path: &TreePath| _ = review.risks.entry(risk).or_default().insert(path.clone());
        for change in review.changes.iter().filter(|change| review.wanted.contains_key(&change.path)) {
            if codes.iter().any(|code| code.is_touched_by(change)) {
                add(Risk::Code, &change.path);
            }
            if leads_outside(&result, change) || leads_outside(&review.project, change) {
                add(Risk::Link, &change.path);
            }
        }
        let is_certain = |path: &TreePath| !review.risks.values().any(|paths| paths.contains(path));
        let deleted: BTreeSet<_> =
            mass_deletion(&review.project, &review.changes, is_certain).into_iter().cloned().collect();
        review.risks.extend((!deleted.is_empty()).then_some((Risk::Deletion, deleted)));
    }

    /// The review's diff, with what is held back. It is recorded as what the user has seen.
    pub fn show(&mut self, review: &Review) -> Result<String, Problem> {
        self.operate(NOT_SHOWN, |history| {
            let text = history.diff_of(review)?;
            let mut shown = history.shown_changes(&history.record()?)?;
            shown.extend(review.all_changes().map(|change| (change.path.clone(), change.clone())));
            let reviewed = history.store.save_changes(shown.into_values())?;
            history.change_record(|copy| copy.reviewed = Some(reviewed)).map(|()| text)
        })
    }

    /// The same diff for a model, which is no review by the user.
    pub fn render(&mut self, review: &Review) -> Result<String, Problem> {
        self.operate(NOT_SHOWN, |history| history.diff_of(review))
    }

    fn diff_of(&self, review: &Review) -> io::Result<String> {
        let mut changes: Vec<_> = review.all_changes().cloned().collect();
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        diff::render(&self.store, &changes, &mut { diff::MAX_BYTES })
    }

    fn shown_changes(&self, record: &CopyRecord) -> io::Result<BTreeMap<TreePath, Change>> {
        let changes = self.store.load_changes(record.reviewed)?;
        Ok(changes.into_iter().map(|change| (change.path.clone(), change)).collect())
    }

    /// Makes the project `result`, which is the review's with some consents. It becomes a turn that can be undone.
    pub fn apply(&mut self, review: &Review, result: &Manifest) -> Result<(), Problem> {
        self.operate("The copy could not be applied", |history| {
            history.require_no_turn()?;
            let (store, id) = (&history.store, history.copy_id().unwrap_or_default());
            let old_base = store.load(review.base)?;
            let mut base = Manifest::clone(&old_base);
            let mut taken = BTreeMap::new();
            for Change { path, .. } in review.project.changes_to(result) {
                // The project lacks the side file of a conflict that is over, so the next merge removes it.
                taken.extend(
                    side_entries(&review.tip, &path).map(|(path, entry)| (path.clone(), Some(entry.clone()))),
                );
                taken.insert(path.clone(), portable(review.tip.get(&path)).cloned());
            }
            base.settle(&taken);
            // What is ignored now stays out of the copy, also if this apply changes the rules.
            for (path, entry) in
                review.project.iter().filter(|(_, entry)| **entry == Entry::Uncovered(Reason::Ignored))
            {
                base.entry(path.clone()).or_insert(entry.clone());
            }
            let (files, bases) =
                (store.save_span(&review.project, result)?, store.save_span(&old_base, &base)?);
            let turn = history.new_turn(&format!("the apply of copy {id}"), files.from);
            let turn = Turn { copy: None, after: Some(files.to), applied: Some((id.clone(), bases)), ..turn };
            let outcome =
                Outcome { turns: vec![turn], bases: [(id.clone(), bases.to)].into(), news: Vec::new() };
            let verify = |ledger: &Ledger| match ledger.copies.get(&id) {
                Some(copy) if copy.base == review.base => Ok(()),
                _ => Err(problem(
                    "Nothing was changed, because the copy has been merged again since the question.",
                    "Run the command again.",
                )),
            };
            journal::commit(store, &history.root, "an apply", (&review.project, result), outcome, verify)?;
            let is_whole = differences(&base, &review.tip).is_empty();
            history.change_record(|copy| {
                copy.reviewed.take_if(|_| is_whole);
                // What has been applied is the project's own, for the user to take back.
                if let Some(overlaps) = &mut copy.overlaps {
                    overlaps.clean.retain(|path| !taken.contains_key(&path[..]));
                }
            })
        })
    }
}
