//! Works out what an undo or a redo would do. No file is touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath};

use crate::git_names::{git_dir_of, is_gits_code, is_object};
use crate::risk::Risk;
use crate::store::{Lock, Turn};

pub(super) struct Step {
    pub(super) turn: Turn,
    /// From what is expected now to what is wanted.
    pub(super) changes: Vec<Change>,
    /// All that was there when the changes had been made.
    pub(super) expected: Arc<Manifest>,
    pub(super) planted: Manifest,
    /// Whether something that is not covered went missing in it.
    pub(super) may_have_moved: bool,
}

pub struct Reversal {
    pub(super) steps: Vec<Step>,
    /// The changed paths as they are now, with their neighbours.
    pub(super) current: Arc<Manifest>,
    pub uncovered: Vec<(TreePath, Reason)>,
    pub new_ignored: Vec<TreePath>,
    pub has_moved_git: bool,
    /// Whether the copy has been applied since one of its turns.
    pub is_applied: bool,
    pub(super) _lease: Lock,
}

/// What a reversal does with certain consents.
#[derive(Default)]
pub struct Preview {
    pub changes: Vec<Change>,
    /// The paths that need each consent, whether or not it has been given.
    pub risks: BTreeMap<Risk, BTreeSet<TreePath>>,
    /// The paths that stay because something is in their way.
    pub blocked: BTreeSet<TreePath>,
    /// The manifest after each step.
    pub(super) states: Vec<Manifest>,
}

impl Reversal {
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.steps.iter().map(|step| &step.turn)
    }

    pub fn is_of_copy(&self) -> bool {
        self.turns().any(|turn| turn.copy.is_some())
    }

    pub(super) fn simulate(&self, consents: &[Risk], skipped: &BTreeSet<TreePath>) -> Preview {
        let (mut preview, mut state) = (Preview::default(), Manifest::clone(&self.current));
        for step in &self.steps {
            let frozen = step.frozen_repositories(&state);
            let mut wanted = BTreeMap::new();
            for Change { path, old, new } in &step.changes {
                let now = state.get(path);
                let is_large = matches!(now, Some(Entry::Uncovered(Reason::TooLarge { .. })));
                if now == new.as_ref()
                    || skipped.contains(path)
                    || new.as_ref() == Some(&Entry::Special) && old.is_none()
                {
                    continue;
                } else if let Some(git_dir) = git_dir_of(path).filter(|git_dir| frozen.contains(git_dir)) {
                    preview.blocked.insert(git_dir);
                    continue;
                } else if (state.why_uncovered(path).is_some() && !is_large)
                    || new.as_ref().is_some_and(|new| !new.is_covered())
                {
                    preview.blocked.insert(path.clone());
                    continue;
                }
                // A folder is removed only once it is empty, so its mode is no reason to ask.
                let is_emptied = now.is_some_and(Entry::is_folder)
                    && old.as_ref().is_some_and(Entry::is_folder)
                    && !new.as_ref().is_some_and(Entry::is_folder);
                let is_new_file = new.is_none() && now.is_some_and(|now| !now.is_folder());
                let risk = if is_large || (now != old.as_ref() && !is_emptied) {
                    Some(Risk::Overwrite)
                } else {
                    (step.may_have_moved && is_new_file).then_some(Risk::Moved)
                };
                if let Some(risk) = risk {
                    preview.risks.entry(risk).or_default().insert(path.clone());
                    if !consents.contains(&risk) {
                        continue;
                    }
                }
                wanted.insert(path.clone(), new.clone().filter(Entry::can_be_written));
            }
            preview.blocked.extend(state.settle(&wanted));
            preview.states.push(state.clone());
        }
        preview.changes = self.current.changes_to(&state);
        preview
    }
}

impl Step {
    /// The repositories that it would take history from, and in which git has worked since.
    pub(super) fn frozen_repositories(&self, state: &Manifest) -> BTreeSet<TreePath> {
        let takes_history = |change: &&Change| match self.turn.is_undone() {
            true => !is_gits_code(&change.path),
            false => change.new.is_none() && is_object(&change.path),
        };
        let mut git_dirs: BTreeSet<_> =
            self.changes.iter().filter(takes_history).filter_map(|change| git_dir_of(&change.path)).collect();
        git_dirs.retain(|git_dir| !state.inside(git_dir).eq(self.expected.inside(git_dir)));
        git_dirs
    }
}
