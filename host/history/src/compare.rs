//! Compares a copy with the project. Of a mode only the executable bit counts, and git's files do not.

use pi_sbx_tree::{Change, Digest, Entry, Manifest, Reason, TreePath};

/// A name as a file system that ignores case may take it. HFS+ also skips some characters, and NTFS drops a
/// stream's name and dots at the end.
pub fn folded(name: &[u8]) -> String {
    let is_skipped = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = String::from_utf8_lossy(name).chars().filter(|c| !is_skipped(c)).collect();
    name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']).to_uppercase().to_lowercase()
}

/// Whether git, on any file system, could take a name on the path for `.git`.
pub fn is_like_git(path: &TreePath) -> bool {
    path.names().any(|name| matches!(folded(name).as_str(), ".git" | "git~1"))
}

pub fn is_in_git(path: &TreePath) -> bool {
    path.names().any(|name| name == b".git")
}

pub fn is_executable(entry: Option<&Entry>) -> bool {
    matches!(entry, Some(Entry::File { mode, .. }) if mode & 0o100 != 0)
}

/// The entry, if it can travel between the project and a copy.
pub fn portable(entry: Option<&Entry>) -> Option<&Entry> {
    entry.filter(|entry| entry.can_be_written())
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
            .is_some_and(|name| matches!(name, b"refs" | b"packed-refs" | b"reftable" | b"logs"))
    };
    let refs = copy.iter().filter(|(path, _)| is_ref(path)).filter_map(|(_, entry)| entry.content());
    Digest::of(&refs.flat_map(|(digest, _)| digest.0).collect::<Vec<_>>()).to_string()
}
