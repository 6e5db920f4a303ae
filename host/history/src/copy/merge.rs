//! Merges the project's changes into a copy, three ways. A conflict is marked in the copy, and only there.
//!
//! Text gets git's markers. For anything else the project's side is put beside it. So whether a path is
//! still in conflict can be told from the copy alone.

use std::collections::BTreeMap;
use std::io;

use memchr::{memchr2_iter, memmem};
use pi_sbx_tree::{Change, Entry, Manifest, TreePath};
use similar::TextMerge;

use crate::compare::{is_executable, is_same, portable};
use crate::diff::text_of;
use crate::git_names::is_like_git;
use crate::store::Store;

const LABELS: [&str; 2] = ["the copy", "the project"];
const MARKERS: [&str; 2] = ["<<<<<<< the copy", ">>>>>>> the project"];
const ENDING: &str = ".sbx-conflict";
/// What is kept of a name, so that it has room for the ending.
const MAX_STEM_BYTES: usize = 240;
/// A merge has no deadline, so a longer text conflicts as a whole.
const MAX_LINES: usize = 200_000;
const NOTE: &str = "The user has deleted this in the project, and the copy has changed it.\n\
                    Make the copy as it should be, then delete this file.\n";

pub struct Merged {
    pub copy: Manifest,
    /// The project, but for changes that the copy could not take.
    pub base: Manifest,
    pub conflicts: Vec<TreePath>,
}

pub fn merge(store: &Store, base: &Manifest, project: &Manifest, copy: &Manifest) -> io::Result<Merged> {
    let mut merged = Merged { copy: copy.clone(), base: project.clone(), conflicts: Vec::new() };
    let (mut wanted, mut unmerged) = (BTreeMap::new(), Vec::new());
    for Change { path, old, new } in base.changes_to(project) {
        let (old, theirs, ours) = (portable(old.as_ref()), portable(new.as_ref()), copy.get(&path));
        if is_like_git(&path) || is_same(old, theirs) {
            continue;
        } else if copy.why_uncovered(&path).is_some() {
            merged.base.set(&path, old.cloned());
        } else if is_same(old, ours) {
            // An earlier conflict there is over, since the copy has taken its change back.
            if let Some(beside) =
                side_file(&path).filter(|beside| copy.contains_key(beside) && !project.contains_key(beside))
            {
                wanted.extend(
                    copy.inside(&beside)
                        .map(|(inner, _)| inner.clone())
                        .chain([beside])
                        .map(|each| (each, None)),
                );
            }
            wanted.insert(path, theirs.cloned());
        } else if !is_same(ours, theirs) {
            match merge_text(store, old, ours, theirs)? {
                Some((entry, is_conflict)) => {
                    merged.conflicts.extend(is_conflict.then(|| path.clone()));
                    wanted.insert(path, Some(entry));
                }
                None => unmerged.push(path),
            }
        }
    }
    unmerged.extend(merged.copy.settle(&wanted));
    for path in unmerged {
        // If the copy has a file where the project has a folder, that is the conflict.
        let blocker =
            path.parents().find(|parent| merged.copy.get(*parent).is_some_and(|entry| !entry.is_folder()));
        let path = blocker.and_then(TreePath::new).unwrap_or(path);
        let side = side_of(store, project, &merged.copy, &path)?;
        merged.copy.settle(&side);
        merged.conflicts.push(path);
    }
    merged.conflicts.sort();
    merged.conflicts.dedup();
    Ok(merged)
}

/// The merged file, and whether it has markers. `None` if one of the three is not text.
fn merge_text(
    store: &Store,
    base: Option<&Entry>,
    ours: Option<&Entry>,
    theirs: Option<&Entry>,
) -> io::Result<Option<(Entry, bool)>> {
    let base = base.filter(|base| base.content().is_some());
    let (Some(own @ Entry::File { mode, .. }), Some(other @ Entry::File { mode: other_mode, .. })) =
        (ours, theirs)
    else {
        return Ok(None);
    };
    let mode = if is_executable(base) == is_executable(ours) { *other_mode } else { *mode };
    let file = |(digest, size)| Entry::File { mode, size, digest };
    // One side may have changed only the mode.
    let was = base.and_then(Entry::content);
    if was == own.content() || own.content() == other.content() {
        return Ok(other.content().map(|content| (file(content), false)));
    } else if was == other.content() {
        return Ok(own.content().map(|content| (file(content), false)));
    }
    let (Some(base), Some(ours), Some(theirs)) =
        (text_of(store, base)?, text_of(store, ours)?, text_of(store, theirs)?)
    else {
        return Ok(None);
    };
    if [&base, &ours, &theirs].iter().any(|text| memchr2_iter(b'\n', b'\r', text).count() > MAX_LINES) {
        return Ok(None);
    }
    let (mut merge, mut text) = (TextMerge::from_lines(&base[..], &ours[..], &theirs[..]), Vec::new());
    merge.labels("before", LABELS[0], LABELS[1]).to_writer(&mut text)?;
    Ok(Some((file((store.packs.put(&text)?, text.len() as u64)), merge.is_conflicted())))
}

/// The entries that put the project's side of a conflict beside it, in the place of an earlier one.
fn side_of(
    store: &Store,
    project: &Manifest,
    copy: &Manifest,
    path: &TreePath,
) -> io::Result<BTreeMap<TreePath, Option<Entry>>> {
    let too_long =
        || io::Error::other(format!("{path} is in conflict, and its path is too long to mark that"));
    let beside = side_file(path).ok_or_else(too_long)?;
    let mut side: BTreeMap<_, _> = copy.inside(&beside).map(|(earlier, _)| (earlier.clone(), None)).collect();
    for (inner, entry) in project.inside(path).filter(|(_, entry)| entry.can_be_written()) {
        side.insert(
            inner.after(path).and_then(|rest| beside.join(rest)).ok_or_else(too_long)?,
            Some(entry.clone()),
        );
    }
    let note = || {
        io::Result::Ok(Entry::File {
            mode: 0o644,
            size: NOTE.len() as u64,
            digest: store.packs.put(NOTE.as_bytes())?,
        })
    };
    side.insert(beside, Some(portable(project.get(path)).cloned().map_or_else(note, Ok)?));
    Ok(side)
}

fn side_file(path: &TreePath) -> Option<TreePath> {
    let name = path.name();
    path.parent().join([&name[..name.len().min(MAX_STEM_BYTES)], ENDING.as_bytes()].concat())
}

pub fn is_side_file(path: &TreePath) -> bool {
    path.names().any(|name| name.ends_with(ENDING.as_bytes()))
}

/// Whether a change to the project would carry an unresolved conflict of the copy.
pub fn is_in_conflict(store: &Store, copy: &Manifest, change: &Change) -> io::Result<bool> {
    let mut steps = change.path.parents().filter_map(TreePath::new).chain([change.path.clone()]);
    if steps.any(|step| side_file(&step).is_some_and(|beside| copy.contains_key(&beside))) {
        return Ok(true);
    }
    let markers = |entry: &Option<Entry>| {
        let Some((digest, _)) = entry.as_ref().and_then(Entry::content) else { return io::Result::Ok(0) };
        let bytes = store.packs.get(&digest)?;
        let found = MARKERS.iter().flat_map(|marker| memmem::find_iter(&bytes, marker));
        Ok(found.filter(|at| *at == 0 || matches!(bytes[at - 1], b'\n' | b'\r')).count())
    };
    let count = markers(&change.new)?;
    Ok(count > 0 && count > markers(&change.old)?)
}
