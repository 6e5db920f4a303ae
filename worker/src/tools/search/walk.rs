//! Walks a tree, less what is ignored, and follows no symlink.
//!
//! The `ignore` crate's own walkers are either sorted or parallel, and the parallel one sleeps for
//! milliseconds at each start and end. This one uses that crate's matchers only.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, OFlags};
use tokio_util::sync::CancellationToken;

use super::ignores::{Ignores, Layer};
use super::schedule::{self, JobOutput, Key, Keyed, MemorySize};
use crate::tools::files::{self, Entries};
use crate::tools::path_rules;
use crate::tools::refresh::CacheRefresher;

/// One thread's part in a search. Paths are relative to the root.
pub trait Visitor {
    type Found: Send + MemorySize;
    /// Whether [`Visitor::visit`] is slow enough to be shared between threads, file by file.
    const OPENS_FILES: bool;

    /// Asked before the ignore rules, which cost more.
    fn wants(&mut self, path: &[u8], name: &[u8], kind: FileType) -> bool;
    fn visit(&mut self, root: &Root, path: &[u8]) -> Option<Self::Found>;
    fn unreadable(&mut self, cause: io::Error) -> Option<Self::Found>;
}

enum Job {
    /// Its key is its path and a slash, or empty for the root.
    Folder(Option<Arc<Layer>>),
    File,
}

/// Gives `consume` what is found, in the byte order of the paths. A folder's path ends in a slash.
pub fn walk<V: Visitor>(
    root: &Root,
    ignores: &Ignores,
    new_visitor: impl Fn() -> V + Sync,
    consume: impl FnMut(&[u8], V::Found) -> ControlFlow<()> + Send,
    stop: &CancellationToken,
) {
    let new_worker = || {
        let (entries, path) = (Entries::default(), Vec::new());
        let mut walker = Walker { root, ignores, stop, visitor: new_visitor(), entries, path };
        move |Keyed(key, job), made: &mut JobOutput<Job, V::Found>| match job {
            Job::Folder(above) => walker.list(key, above, made),
            Job::File => made.results.extend(walker.visitor.visit(root, &key).map(|found| Keyed(key, found))),
        }
    };
    schedule::run(Keyed(Key::default(), Job::Folder(ignores.above_root())), new_worker, consume, stop);
}

/// The folder in which a walk starts.
pub struct Root<'a> {
    folder: File,
    refresher: &'a CacheRefresher,
}

impl<'a> Root<'a> {
    /// It needs no permission on the folder itself: the walk reports that.
    pub fn open(path: &Path, refresher: &'a CacheRefresher) -> io::Result<Self> {
        Ok(Self { folder: files::retry(|| files::open(path, OFlags::PATH | OFlags::DIRECTORY))?, refresher })
    }

    /// Opens an entry as the host has it now. The walk has already opened the folders above it.
    pub fn open_below(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        self.refresher.refresh_name(&self.folder, path);
        files::open_at(&self.folder, path, flags | OFlags::NOFOLLOW)
            .inspect(|file| self.refresher.refresh_content(file))
    }
}

struct Walker<'a, V> {
    root: &'a Root<'a>,
    ignores: &'a Ignores,
    stop: &'a CancellationToken,
    visitor: V,
    entries: Entries,
    /// The real, absolute path of the entry at hand, which is what ignore rules see.
    path: Vec<u8>,
}

impl<V: Visitor> Walker<'_, V> {
    fn list(&mut self, folder: Key, above: Option<Arc<Layer>>, made: &mut JobOutput<Job, V::Found>) {
        // The root goes by its whole path, since `.` would not open in one that can be read but not entered.
        let name = files::path_of(folder.strip_suffix(b"/").unwrap_or(self.ignores.root()));
        let listed =
            files::retry(|| self.entries.fill(&self.root.open_below(name, OFlags::DIRECTORY)?, self.stop));
        if let Err(cause) = listed {
            return made.results.extend(self.visitor.unreadable(cause).map(|found| Keyed(folder, found)));
        }

        let root_bytes = self.ignores.root().len();
        self.path.clear();
        self.path.extend_from_slice(self.ignores.root());
        self.path.extend_from_slice(&folder);
        let folder_bytes = self.path.len();
        let layer = self.ignores.enter(above, &self.path, &self.entries);
        for (index, (name, kind)) in self.entries.iter().enumerate() {
            if index % 32 == 31 && self.stop.is_cancelled() {
                return;
            }
            self.path.truncate(folder_bytes);
            self.path.extend_from_slice(name);
            let is_folder = kind == FileType::Directory;
            let wanted = self.visitor.wants(&self.path[root_bytes..], name, kind);
            if !(wanted || is_folder) || self.ignores.hides(layer.as_deref(), &self.path, is_folder) {
                continue;
            }
            if path_rules::hides(&self.path) {
                continue;
            }
            if is_folder {
                self.path.push(b'/');
            }
            let key = Key::from(&self.path[root_bytes..]);
            if is_folder {
                made.jobs.push(Keyed(key.clone(), Job::Folder(layer.clone())));
            }
            if wanted && V::OPENS_FILES {
                made.jobs.push(Keyed(key, Job::File));
            } else if wanted {
                made.results.extend(self.visitor.visit(self.root, &key).map(|found| Keyed(key, found)));
            }
        }
    }
}
