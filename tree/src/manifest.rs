//! What a folder holds at one moment.

use std::collections::BTreeMap;
use std::ops::{Bound, Deref, DerefMut};

use bincode::{Decode, Encode};

use crate::content::Digest;
use crate::path::TreePath;

/// The order of the variants is the format of the store and of the wire: append, never reorder.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Entry {
    Folder {
        mode: u16,
    },
    File {
        mode: u16,
        size: u64,
        digest: Digest,
    },
    Link(Box<[u8]>),
    /// A named pipe, a socket or a device. It can be removed, and not made.
    Special,
    /// Something is there, and nothing is known of it or of what is in it.
    Uncovered(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Reason {
    Ignored,
    /// The policy denies reading it.
    Hidden,
    /// `modified` is in nanoseconds, and tells whether it has changed.
    TooLarge {
        size: u64,
        modified: i64,
    },
    /// Also for one that is too deep, or for which the limit on all files has no room.
    Unreadable,
    /// It is outside the part that was scanned.
    Outside,
    /// A git directory that was not wanted, or is too large.
    Git,
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn is_covered(&self) -> bool {
        !matches!(self, Self::Uncovered(_))
    }

    pub fn can_be_written(&self) -> bool {
        !matches!(self, Self::Special | Self::Uncovered(_))
    }

    /// A file's digest and size.
    pub fn content(&self) -> Option<(Digest, u64)> {
        match self {
            Self::File { digest, size, .. } => Some((*digest, *size)),
            _ => None,
        }
    }
}

/// `None` means that nothing is there.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Change {
    pub path: TreePath,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    pub fn reversed(self) -> Self {
        Self { path: self.path, old: self.new, new: self.old }
    }

    pub fn is_of_folder(&self) -> bool {
        self.old.iter().chain(&self.new).all(Entry::is_folder)
    }
}

/// The parent of each entry is the root, or a folder among them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest(pub BTreeMap<TreePath, Entry>);

impl Deref for Manifest {
    type Target = BTreeMap<TreePath, Entry>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Manifest {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Manifest {
    pub fn set(&mut self, path: &TreePath, entry: Option<Entry>) {
        match entry {
            Some(entry) => self.insert(path.clone(), entry),
            None => self.remove(path),
        };
    }

    /// With the new side of each change.
    pub fn with(&self, changes: &[Change]) -> Self {
        let mut manifest = self.clone();
        changes.iter().for_each(|change| manifest.set(&change.path, change.new.clone()));
        manifest
    }

    /// Adds an entry, and any missing folder above it.
    pub fn insert_with_parents(&mut self, path: TreePath, entry: Entry) {
        for parent in path.parents().filter_map(TreePath::new) {
            self.entry(parent).or_insert(Entry::Folder { mode: 0o755 });
        }
        self.insert(path, entry);
    }

    /// The entries in a folder, at any depth.
    pub fn inside<'a>(
        &'a self,
        folder: &TreePath,
    ) -> impl Iterator<Item = (&'a TreePath, &'a Entry)> + use<'a> {
        let prefix = folder.prefix();
        let from = self.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.take_while(move |(path, _)| path.as_bytes().starts_with(&prefix))
    }

    /// Why nothing is known of a path, if it or a folder above it is not covered.
    pub fn why_uncovered(&self, path: &TreePath) -> Option<Reason> {
        path.parents().chain([path.as_bytes()]).find_map(|each| match self.get(each) {
            // That is a file, so nothing is in it.
            Some(Entry::Uncovered(Reason::TooLarge { .. })) if each != path.as_bytes() => None,
            Some(Entry::Uncovered(reason)) => Some(*reason),
            _ => None,
        })
    }

    /// Every difference, in the order of the paths.
    pub fn changes_to(&self, new: &Self) -> Vec<Change> {
        let (mut olds, mut news) = (self.iter().peekable(), new.iter().peekable());
        let mut changes = Vec::new();
        while let Some(path) = [olds.peek(), news.peek()].into_iter().flatten().map(|(path, _)| *path).min() {
            let old = olds.next_if(|(own, _)| *own == path).map(|(_, entry)| entry);
            let new = news.next_if(|(own, _)| *own == path).map(|(_, entry)| entry);
            if old != new {
                changes.push(Change { path: path.clone(), old: old.cloned(), new: new.cloned() });
            }
        }
        changes
    }

    /// Whether each name above the path is a folder, or free to become one.
    pub fn has_room_for(&self, path: &TreePath) -> bool {
        path.parents().all(|parent| self.get(parent).is_none_or(Entry::is_folder))
    }

    /// Sets these paths, as far as that leaves a tree. A folder stays while anything is in it, and a missing
    /// parent is made. Returns the paths that something else is in the way of.
    pub fn settle(&mut self, wanted: &BTreeMap<TreePath, Option<Entry>>) -> Vec<TreePath> {
        let mut blocked = Vec::new();
        for (path, entry) in
            wanted.iter().rev().filter(|(_, entry)| !entry.as_ref().is_some_and(Entry::is_folder))
        {
            if self.inside(path).next().is_none() {
                self.remove(path);
            } else if entry.is_some() {
                blocked.push(path.clone());
            }
        }
        for (path, entry) in wanted {
            let Some(entry) = entry.as_ref().filter(|entry| entry.is_folder() || !self.contains_key(path))
            else {
                continue;
            };
            if self.has_room_for(path) {
                self.insert_with_parents(path.clone(), entry.clone());
            } else {
                blocked.push(path.clone());
            }
        }
        blocked
    }
}
