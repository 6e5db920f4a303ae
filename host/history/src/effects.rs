//! What a turn did, as far as it can be undone.

use std::collections::BTreeMap;
use std::io;

use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath};

use crate::git::damage;
use crate::git_names::{git_dir_of, is_gits_code, is_object};
use crate::store::Store;

#[derive(Default)]
pub struct Effects {
    pub changes: Vec<Change>,
    /// The paths that it is known to have removed or changed, and that no checkpoint covers.
    pub uncovered: Vec<(TreePath, Reason)>,
    /// The ignored paths that it made. They alone make no turn, or each build would be one.
    pub new_ignored: Vec<TreePath>,
    /// Whether it moved a branch or HEAD of a repository that stays as it is.
    pub has_moved_git: bool,
}

impl Effects {
    pub fn between(store: &Store, before: &Manifest, after: &Manifest) -> io::Result<Self> {
        let mut effects = Self::default();
        let mut in_git: BTreeMap<TreePath, Vec<Change>> = BTreeMap::new();
        for change in before.changes_to(after) {
            let Change { path, old, new } = &change;
            match (before.why_uncovered(path), after.why_uncovered(path)) {
                (None, None) => {}
                (None, Some(Reason::TooLarge { .. })) if old.is_some() => {}
                (None, Some(Reason::Ignored)) if old.is_none() => {
                    effects.new_ignored.push(change.path);
                    continue;
                }
                reasons => {
                    effects
                        .uncovered
                        .extend(known_loss(old, new, reasons).map(|reason| (path.clone(), reason)));
                    continue;
                }
            }
            let is_folder = |top: &TreePath| {
                [before, after].iter().any(|each| each.get(top).is_some_and(Entry::is_folder))
            };
            match git_dir_of(path).filter(is_folder) {
                Some(git_dir) => in_git.entry(git_dir).or_default().push(change),
                // The built-in sandbox keeps an empty `.pi`, to mount on.
                None if path.name() == b".pi"
                    && old.is_none()
                    && change.is_of_folder()
                    && after.inside(path).next().is_none() => {}
                None => effects.changes.push(change),
            }
        }
        for (git_dir, changes) in in_git {
            effects.add_repository(store, (before, after), &git_dir, changes)?;
        }
        effects.changes.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        Ok(effects)
    }

    /// Commits are git's to undo. Only a repository that was gutted, or that came with a new folder, counts whole.
    fn add_repository(
        &mut self,
        store: &Store,
        (before, after): (&Manifest, &Manifest),
        git_dir: &TreePath,
        mut changes: Vec<Change>,
    ) -> io::Result<()> {
        let is_new = !before.contains_key(git_dir);
        let is_clone =
            is_new && !git_dir.parent().is_root() && before.inside(&git_dir.parent()).next().is_none();
        let was_folder = before.get(git_dir).is_some_and(Entry::is_folder);
        if !is_new && (!was_folder || damage::is_gutted(store, before, after, &changes)?) {
            // A later commit may need the new objects, and a lock would block git.
            let is_left = |change: &Change| match change.old {
                None => {
                    was_folder
                        && (is_object(&change.path)
                            || (change.is_of_folder()
                                && after.inside(&change.path).any(|(path, _)| is_object(path))))
                }
                Some(_) => change.path.name().ends_with(b".lock"),
            };
            changes.retain(|change| !is_left(change));
        } else if !is_clone {
            let is_ref =
                |path: &TreePath| path.name() == b"HEAD" || path.names().any(|name| name == b"heads");
            self.has_moved_git |= changes.iter().any(|change| is_ref(&change.path));
            // A new repository or submodule needs its config.
            let is_needed = |change: &Change| {
                !before.contains_key(&change.path.parent()) && change.path.parent().name() != b"hooks"
            };
            changes
                .retain(|change| is_gits_code(&change.path) && !change.is_of_folder() && !is_needed(change));
        }
        self.changes.extend(changes);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.uncovered.is_empty()
    }
}

fn known_loss(
    old: &Option<Entry>,
    new: &Option<Entry>,
    reasons: (Option<Reason>, Option<Reason>),
) -> Option<Reason> {
    match (old, new) {
        (_, Some(Entry::Uncovered(reason @ (Reason::TooLarge { .. } | Reason::Unreadable))))
        | (Some(Entry::Uncovered(reason @ Reason::TooLarge { .. })), _) => Some(*reason),
        (Some(Entry::Uncovered(reason)), None) if reasons.1.is_none() && *reason != Reason::Outside => {
            Some(*reason)
        }
        _ => None,
    }
}
