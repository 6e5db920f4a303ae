//! How a conflict is marked in a copy, and recognised.
//!
//! Text gets git's markers. For anything else the project's side is put beside it. So whether a path is
//! still in conflict can be told from the copy alone.

use std::collections::BTreeMap;
use std::io;

use memchr::memmem;
use pi_sbx_tree::{Change, Entry, Manifest, TreePath};

use crate::compare::portable;
use crate::store::Store;

pub const LABELS: [&str; 2] = ["the copy", "the project"];
const MARKERS: [&str; 2] = ["<<<<<<< the copy", ">>>>>>> the project"];
const ENDING: &str = ".sbx-conflict";
/// What is kept of a name, so that it has room for the ending.
const MAX_STEM_BYTES: usize = 240;
const NOTE: &str = "The user has deleted this in the project, and the copy has changed it.\n\
                    Make the copy as it should be, then delete this file.\n";

/// The entries that put the project's side of a conflict beside it, in the place of an earlier one.
pub fn side_of(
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

/// The side file of a path, with all that is in it.
pub fn side_entries<'a>(
    manifest: &'a Manifest,
    path: &TreePath,
) -> impl Iterator<Item = (&'a TreePath, &'a Entry)> + use<'a> {
    side_file(path).into_iter().flat_map(|beside| subtree(manifest, &beside))
}

pub fn subtree<'a>(
    manifest: &'a Manifest,
    path: &TreePath,
) -> impl Iterator<Item = (&'a TreePath, &'a Entry)> + use<'a> {
    manifest.get_key_value(path).into_iter().chain(manifest.inside(path))
}

/// All that a conflict at this path concerns.
pub fn scope<'a>(
    manifest: &'a Manifest,
    path: &TreePath,
) -> impl Iterator<Item = (&'a TreePath, &'a Entry)> + use<'a> {
    subtree(manifest, path).chain(side_entries(manifest, path))
}

pub fn is_same_scope(one: &Manifest, other: &Manifest, path: &TreePath) -> bool {
    scope(one, path).eq(scope(other, path))
}

pub fn is_side_file(path: &TreePath) -> bool {
    path.names().any(|name| name.ends_with(ENDING.as_bytes()))
}

/// Whether the path, or a folder above it, has one.
pub fn has_side_file(copy: &Manifest, path: &TreePath) -> bool {
    let mut steps = path.parents().filter_map(TreePath::new).chain([path.clone()]);
    steps.any(|step| side_file(&step).is_some_and(|beside| copy.contains_key(&beside)))
}

/// Whether a change to the project would carry an unresolved conflict of the copy.
pub fn is_in_conflict(store: &Store, copy: &Manifest, change: &Change) -> io::Result<bool> {
    if has_side_file(copy, &change.path) {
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
