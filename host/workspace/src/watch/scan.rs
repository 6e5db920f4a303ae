//! Takes the fingerprints of files in folders that the sandbox controls, within fixed bounds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::git::layout;
use pi_sbx_base::paths::normalize;

/// The limit on entries in one watched folder. Passing it is itself reported as a change.
const MAX_ENTRIES: usize = 20_000;
/// The limit on repositories and configuration files, which can point to more of their kind.
const MAX_VISITS: usize = 8000;

pub type Snapshot = BTreeMap<PathBuf, Fingerprint>;

#[derive(Debug, PartialEq, Eq)]
pub enum Fingerprint {
    /// A hash of a file's metadata, and of its target's if it is a symlink. No process can forge the ctime.
    Stamp(u64),
    Content([u8; 32]),
    TooManyFiles,
}

pub struct Scan<'a> {
    writable: &'a [PathBuf],
    found: Snapshot,
    visited: BTreeSet<(&'static str, PathBuf)>,
}

impl<'a> Scan<'a> {
    pub fn new(writable: &'a [PathBuf]) -> Self {
        Self { writable, found: Snapshot::new(), visited: BTreeSet::new() }
    }

    pub fn finish(self) -> Snapshot {
        self.found
    }

    /// Whether this is the first time here in this role, so that a loop of references ends.
    pub fn first_visit(&mut self, role: &'static str, path: &Path) -> bool {
        if self.visited.len() >= MAX_VISITS {
            self.record(path, Fingerprint::TooManyFiles);
            return false;
        }
        path.canonicalize().is_ok_and(|real| self.visited.insert((role, real)))
    }

    /// Records a file, or all that is under a folder, shallowest first.
    pub fn tree(&mut self, root: &Path) {
        self.walk(root, usize::MAX, |_| false);
    }

    /// Records the files directly in a folder, but for those that git never runs.
    pub fn hooks(&mut self, root: &Path) {
        self.walk(root, 1, layout::is_inactive_hook);
    }

    /// Records one name. Returns whether it leads to a folder.
    pub fn file(&mut self, path: &Path) -> bool {
        let Ok(own) = fs::symlink_metadata(path) else { return false };
        let target = own.is_symlink().then(|| fs::metadata(path).ok()).flatten();
        let is_folder = target.as_ref().unwrap_or(&own).is_dir();
        // A folder's own times move with every file in it, Pi's session included.
        if !own.is_dir() {
            let mut hasher = DefaultHasher::new();
            (stamp(&own), target.as_ref().filter(|_| !is_folder).map(stamp)).hash(&mut hasher);
            self.record(path, Fingerprint::Stamp(hasher.finish()));
        }
        is_folder
    }

    pub fn record(&mut self, path: &Path, fingerprint: Fingerprint) {
        if let Some(path) = self.as_writable(path) {
            self.found.insert(path, fingerprint);
        }
    }

    /// The name under which the sandbox could change this path, if there is one.
    fn as_writable(&self, path: &Path) -> Option<PathBuf> {
        let is_writable = |path: &PathBuf| self.writable.iter().any(|folder| path.starts_with(folder));
        Some(normalize(path)).filter(is_writable).or_else(|| path.canonicalize().ok().filter(is_writable))
    }

    fn walk(&mut self, root: &Path, depth: usize, is_skipped: fn(&Path) -> bool) {
        if self.as_writable(root).is_none() || !self.file(root) {
            return;
        }
        let mut folders = VecDeque::from([(root.to_owned(), depth)]);
        let mut entered = BTreeSet::new();
        let mut entries = 0;
        while let Some((folder, depth)) = folders.pop_front() {
            let inside = |real: PathBuf| self.as_writable(&real);
            if !folder.canonicalize().ok().and_then(inside).is_some_and(|real| entered.insert(real)) {
                continue;
            }
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                entries += 1;
                if entries > MAX_ENTRIES {
                    return self.record(root, Fingerprint::TooManyFiles);
                }
                if !is_skipped(&entry.path()) && self.file(&entry.path()) && depth > 1 {
                    folders.push_back((entry.path(), depth - 1));
                }
            }
        }
    }
}

fn stamp(file: &Metadata) -> impl Hash + use<> {
    (file.ino(), file.mode(), file.len(), file.ctime(), file.ctime_nsec())
}
