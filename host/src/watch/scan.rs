//! Takes the fingerprints of files in folders that the sandbox controls, within fixed bounds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, Metadata, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// In one watched folder. Passing it is itself reported as a change.
const MAX_ENTRIES: usize = 20_000;
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// Repositories and configuration files, which can point to more of their kind.
const MAX_VISITS: usize = 2000;

pub type Snapshot = BTreeMap<PathBuf, Fingerprint>;

#[derive(Debug, PartialEq, Eq)]
pub enum Fingerprint {
    /// Of the metadata of a name and of what it links to. A process cannot set a change time.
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
            self.note(path, Fingerprint::TooManyFiles);
            return false;
        }
        path.canonicalize().is_ok_and(|real| self.visited.insert((role, real)))
    }

    /// A file, or all that is under a folder, shallowest first.
    pub fn tree(&mut self, root: &Path) {
        self.walk(root, usize::MAX);
    }

    /// The files directly in a folder.
    pub fn folder(&mut self, root: &Path) {
        self.walk(root, 1);
    }

    /// One name. Returns whether it leads to a folder.
    pub fn file(&mut self, path: &Path) -> bool {
        let Ok(own) = fs::symlink_metadata(path) else { return false };
        let target = own.is_symlink().then(|| fs::metadata(path).ok()).flatten();
        let is_folder = target.as_ref().unwrap_or(&own).is_dir();
        // A folder's own times move with every file in it, Pi's session included.
        if !own.is_dir() {
            let mut hasher = DefaultHasher::new();
            (stamp(&own), target.as_ref().filter(|_| !is_folder).map(stamp)).hash(&mut hasher);
            self.note(path, Fingerprint::Stamp(hasher.finish()));
        }
        is_folder
    }

    pub fn note(&mut self, path: &Path, fingerprint: Fingerprint) {
        if let Some(path) = self.as_writable(path) {
            self.found.insert(path, fingerprint);
        }
    }

    /// The name under which the sandbox could change this path, if there is one.
    fn as_writable(&self, path: &Path) -> Option<PathBuf> {
        let is_writable = |path: &PathBuf| self.writable.iter().any(|folder| path.starts_with(folder));
        Some(crate::mounts::normalize(path))
            .filter(is_writable)
            .or_else(|| path.canonicalize().ok().filter(is_writable))
    }

    fn walk(&mut self, root: &Path, depth: usize) {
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
                    return self.note(root, Fingerprint::TooManyFiles);
                }
                if self.file(&entry.path()) && depth > 1 {
                    folders.push_back((entry.path(), depth - 1));
                }
            }
        }
    }
}

fn stamp(file: &Metadata) -> impl Hash + use<> {
    (file.ino(), file.mode(), file.len(), file.ctime(), file.ctime_nsec())
}

/// A small regular file's text. Whatever else stands there is not waited for.
pub fn read_text(path: &Path) -> Option<String> {
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(Metadata::is_file)?;
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok().filter(|&read| (read as u64) < MAX_TEXT_BYTES)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
