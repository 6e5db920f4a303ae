//! Merges the project's changes into a copy, three ways. A conflict is marked in the copy, and only there.

use std::collections::BTreeMap;
use std::io;

use memchr::memchr2_iter;
use pi_sbx_tree::{Change, Entry, Manifest, TreePath};
use similar::TextMerge;

use super::conflicts::{LABELS, side_entries, side_of};
use crate::compare::{is_executable, is_same, portable};
use crate::diff::text_of;
use crate::git_names::is_like_git;
use crate::store::Store;

/// A merge has no deadline, so a longer text conflicts as a whole.
const MAX_LINES: usize = 200_000;

pub struct Merged {
    pub copy: Manifest,
    /// The project, but for changes that the copy could not take.
    pub base: Manifest,
    pub conflicts: Vec<TreePath>,
    /// The files that both sides have changed, with no conflict.
    pub clean: Vec<TreePath>,
}

pub fn merge(store: &Store, base: &Manifest, project: &Manifest, copy: &Manifest) -> io::Result<Merged> {
    let mut merged =
        Merged { copy: copy.clone(), base: project.clone(), conflicts: Vec::new(), clean: Vec::new() };
    let (mut wanted, mut unmerged) = (BTreeMap::new(), Vec::new());
    for Change { path, old, new } in base.changes_to(project) {
        let (old, theirs, ours) = (portable(old.as_ref()), portable(new.as_ref()), copy.get(&path));
        if is_like_git(&path) || is_same(old, theirs) {
            continue;
        } else if copy.why_uncovered(&path).is_some() {
            merged.base.set(&path, old.cloned());
        } else if is_same(old, ours) {
            // An earlier conflict there is over, since the copy has taken its change back.
            let beside = side_entries(copy, &path).filter(|(beside, _)| !project.contains_key(*beside));
            wanted.extend(beside.map(|(beside, _)| (beside.clone(), None)));
            wanted.insert(path, theirs.cloned());
        } else if is_same(ours, theirs) {
            merged.clean.extend((!old.into_iter().chain(ours).all(Entry::is_folder)).then_some(path));
        } else {
            match merge_text(store, old, ours, theirs)? {
                Some((entry, is_conflict)) => {
                    if is_conflict { &mut merged.conflicts } else { &mut merged.clean }.push(path.clone());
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
pub fn merge_text(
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
