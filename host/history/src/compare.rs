//! Compares a copy with the project. Of a mode only the executable bit counts, and git's files do not.

use pi_sbx_tree::{Change, Digest, Entry, Manifest, Reason, TreePath};

use crate::git_names::is_in_git;

pub fn is_executable(entry: Option<&Entry>) -> bool {
    matches!(entry, Some(Entry::File { mode, .. }) if mode & 0o100 != 0)
}

/// The entry, if it can travel between the project and a copy.
pub fn portable(entry: Option<&Entry>) -> Option<&Entry> {
    entry.filter(|entry| entry.can_be_written())
}

/// The digest by which a moved file is known. Empty files are all alike, and have none.
pub fn identity(entry: Option<&Entry>) -> Option<Digest> {
    entry.and_then(Entry::content).filter(|(_, size)| *size > 0).map(|(digest, _)| digest)
}

pub fn is_same(one: Option<&Entry>, other: Option<&Entry>) -> bool {
    match (portable(one), portable(other)) {
        (Some(Entry::Folder { .. }), Some(Entry::Folder { .. })) => true,
        (Some(first @ Entry::File { .. }), Some(second)) => {
            first.content() == second.content() && is_executable(one) == is_executable(other)
        }
        (one, other) => one == other,
    }
}

/// What the copy has changed. A file that it cannot show, being too large or unreadable, counts too.
pub fn differences(project: &Manifest, copy: &Manifest) -> Vec<Change> {
    let mut changes = project.changes_to(copy);
    changes.retain(|Change { path, old, new }| {
        !is_in_git(path)
            && match new {
                Some(Entry::Uncovered(Reason::TooLarge { .. } | Reason::Unreadable)) => true,
                _ => copy.why_uncovered(path).is_none() && !is_same(old.as_ref(), new.as_ref()),
            }
    });
    changes
}

/// It changes with any commit, branch or stash, which can hold work that the files do not.
pub fn refs_digest(copy: &Manifest) -> String {
    let is_ref = |path: &TreePath| {
        path.names()
            .skip_while(|name| *name != b".git")
            .nth(1)
            .is_some_and(|name| matches!(name, b"refs" | b"packed-refs" | b"reftable"))
    };
    let refs = copy.iter().filter(|(path, _)| is_ref(path)).filter_map(|(_, entry)| entry.content());
    Digest::of(&refs.flat_map(|(digest, _)| digest.0).collect::<Vec<_>>()).to_string()
}
