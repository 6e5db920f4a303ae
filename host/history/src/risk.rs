//! Changes that need a consent of their own.

use std::collections::HashSet;

use pi_sbx_base::paths::MAX_SYMLINKS;
use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath};

use crate::compare::identity;
use crate::git_names::is_like_git;

/// This many deleted files are a mass deletion, and so is half of a small project.
const MANY_DELETIONS: usize = 20;
const FEW_DELETIONS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// The file can run code on the host.
    Code,
    /// The symlink leads out of the project.
    Link,
    /// It is one of many files that are deleted or emptied.
    Deletion,
    /// It is new, and may be where a turn has moved something that no checkpoint has.
    Moved,
    /// The user has changed the file since the turn, or no checkpoint has its present content.
    Overwrite,
}

/// Where an entry at this path leads through the manifest's symlinks. `None` if that is outside, or cannot be told.
fn follow<'a>(manifest: &'a Manifest, path: &TreePath, entry: &'a Entry) -> Option<TreePath> {
    let (mut reached, mut entry, mut links, mut rest) = (path.clone(), Some(entry), 0, Vec::new());
    loop {
        if let Some(Entry::Link(target)) = entry {
            links += 1;
            if links > MAX_SYMLINKS || target.starts_with(b"/") {
                return None;
            }
            rest.extend(target.split(|byte| *byte == b'/').rev());
            reached = reached.parent();
        }
        let Some(name) = rest.pop() else { return Some(reached) };
        reached = reached.resolve(name)?;
        entry = manifest.get(&reached);
    }
}

/// Whether a change makes a symlink that leads out of the project, into `.git`, or to a hidden file.
pub fn leads_outside(manifest: &Manifest, change: &Change) -> bool {
    let Some(entry @ Entry::Link(target)) = &change.new else { return false };
    // Where `a/..` leads changes if `a` ever becomes a symlink.
    let mut later_names =
        target.split(|byte| *byte == b'/').skip_while(|name| matches!(*name, b"" | b"." | b".."));
    later_names.any(|name| name == b"..")
        || follow(manifest, &change.path, entry)
            .is_none_or(|real| is_like_git(&real) || manifest.why_uncovered(&real) == Some(Reason::Hidden))
}

/// The files that the changes delete or empty, if they are many. One whose content has moved does not count,
/// if its new path `is_certain` to be written.
pub fn mass_deletion<'a>(
    before: &Manifest,
    changes: &'a [Change],
    is_certain: impl Fn(&TreePath) -> bool,
) -> Vec<&'a TreePath> {
    let written: HashSet<_> = changes
        .iter()
        .filter(|change| is_certain(&change.path))
        .filter_map(|change| identity(change.new.as_ref()))
        .collect();
    let is_deleted = |change: &&Change| {
        identity(change.old.as_ref()).is_some_and(|old| !written.contains(&old))
            && identity(change.new.as_ref()).is_none()
    };
    let deleted: Vec<_> = changes.iter().filter(is_deleted).map(|change| &change.path).collect();
    let files = before.values().filter(|entry| entry.content().is_some()).count();
    let is_mass =
        deleted.len() >= MANY_DELETIONS || (deleted.len() > FEW_DELETIONS && deleted.len() * 2 >= files);
    if is_mass { deleted } else { Vec::new() }
}
