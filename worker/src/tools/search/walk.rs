//! Walks a tree, less what is ignored, and follows none of its symlinks.
//!
//! The `ignore` crate's own walkers are either sorted or parallel, and the parallel one sleeps for
//! milliseconds at each start and end. This one uses that crate's matchers only.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, OFlags, StatxAttributes, StatxFlags, statx};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::ignores::{Ignores, Layer};
use super::schedule::{self, JobOutput, Key, Keyed, MemorySize};
use crate::tools::files::{self, Entries};
use crate::tools::refresh::CacheRefresher;
use crate::tools::{error, path_rules};

/// One thread's part in a search. Paths are relative to the root.
pub trait Visitor {
    type Found: Send + MemorySize;
    /// Whether [`Visitor::visit`] is for files alone, and slow enough to be shared between threads.
    const OPENS_FILES: bool;

    /// Asked before the ignore rules, which cost more.
    fn wants(&mut self, path: &[u8], name: &[u8], kind: FileType) -> bool;
    fn visit(&mut self, base: &Base, path: &[u8]) -> Option<Self::Found>;
    fn unreadable(&mut self, cause: io::Error) -> Option<Self::Found>;
}

/// How many folders a walk keeps open on its way down. Deeper entries are opened from the last of them.
const MAX_OPEN_DEPTH: usize = 8;
/// How many of a folder's files make one job. Threads that take turns in a folder slow each other, in the
/// kernel and at the queue.
const BATCH_FILES: usize = 32;
/// A batch that has taken this long has large files or a slow mount, so the threads share the rest of it.
const BATCH_TIME: Duration = Duration::from_millis(1);

struct Job<'a> {
    base: Arc<Base<'a>>,
    kind: JobKind,
}

enum JobKind {
    /// Its key is its path and a slash, or empty for the root.
    Folder(Option<Arc<Layer>>),
    /// Its key is the first file's path. The later files' follow, in order.
    Files(Vec<Key>),
}

/// Gives `consume` what is found, in the byte order of the paths. A folder's path ends in a slash.
pub fn walk<V: Visitor>(
    root: &Arc<Base>,
    ignores: &Ignores,
    new_visitor: impl Fn() -> V + Sync,
    consume: impl FnMut(&[u8], V::Found) -> ControlFlow<()> + Send,
    stop: &CancellationToken,
) {
    let new_worker = || {
        let (entries, path) = (Entries::default(), Vec::new());
        let mut walker = Walker { ignores, stop, visitor: new_visitor(), entries, path };
        move |Keyed(key, Job { base, kind }), made: &mut JobOutput<_, _>| match kind {
            JobKind::Folder(above) => walker.list(key, base, above, made),
            JobKind::Files(later) => walker.visit_batch(key, later, base, made),
        }
    };
    let first = Job { base: root.clone(), kind: JobKind::Folder(ignores.above_root()) };
    schedule::run(Keyed(Key::default(), first), new_worker, consume, stop);
}

/// An open folder, from which what lies below it is opened. That spares the kernel the path above it,
/// each step of which is two requests on a mount with no cache.
pub struct Base<'a> {
    folder: File,
    /// The length of its path from the root, with the slash.
    prefix: usize,
    depth: usize,
    refresher: &'a CacheRefresher,
}

impl<'a> Base<'a> {
    /// The folder in which a walk starts. It needs no permission on the folder itself: the walk reports that.
    pub fn root(path: &Path, refresher: &'a CacheRefresher) -> io::Result<Arc<Self>> {
        let folder = files::retry(|| files::open(path, OFlags::PATH | OFlags::DIRECTORY))?;
        Ok(Arc::new(Self { folder, prefix: 0, depth: 0, refresher }))
    }

    /// Opens an entry, by its path from the root, as the host has it now. The walk has already opened the
    /// folders above it.
    pub fn open(&self, path: &[u8], flags: OFlags) -> io::Result<File> {
        // As for rg and fd, which open whole paths.
        if path.len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG.into());
        }
        let below = files::path_of(&path[self.prefix..]);
        self.refresher.refresh_name(&self.folder, below);
        let opened = match files::open_at(&self.folder, below, flags | OFlags::NOFOLLOW) {
            // The built-in sandbox mounts a symlink over git's config, which the folder still lists as a file.
            Err(cause) if error::is(&cause, &[Errno::LOOP]) && self.is_mount_point(below) => {
                files::open_at(&self.folder, below, flags)
            }
            opened => opened,
        };
        opened.inspect(|file| self.refresher.refresh_content(file))
    }

    fn is_mount_point(&self, below: &Path) -> bool {
        statx(&self.folder, below, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
            .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    pub fn size_if_shared(&self, file: &File) -> Option<u64> {
        self.refresher.size_if_shared(file)
    }

    /// The base for the entries of a folder that was opened from this one.
    fn enter(self: Arc<Self>, folder: File, key: &[u8]) -> Arc<Self> {
        match self.depth {
            MAX_OPEN_DEPTH => self,
            depth => {
                Arc::new(Self { folder, prefix: key.len(), depth: depth + 1, refresher: self.refresher })
            }
        }
    }
}

struct Walker<'a, V> {
    ignores: &'a Ignores,
    stop: &'a CancellationToken,
    visitor: V,
    entries: Entries,
    /// The real, absolute path of the entry at hand, which is what ignore rules see.
    path: Vec<u8>,
}

impl<V: Visitor> Walker<'_, V> {
    fn visit_batch<'b>(
        &mut self,
        first: Key,
        later: Vec<Key>,
        base: Arc<Base<'b>>,
        made: &mut JobOutput<Job<'b>, V::Found>,
    ) {
        let (mut files, started) = ([first].into_iter().chain(later), Instant::now());
        for key in files.by_ref() {
            made.results.extend(self.visitor.visit(&base, &key).map(|found| Keyed(key, found)));
            // A result is handed on at once, since it holds memory and may end the search.
            if !made.results.is_empty() || started.elapsed() > BATCH_TIME {
                break;
            }
        }
        made.jobs.extend(
            files.map(|key| Keyed(key, Job { base: base.clone(), kind: JobKind::Files(Vec::new()) })),
        );
    }

    fn list<'b>(
        &mut self,
        folder: Key,
        base: Arc<Base<'b>>,
        above: Option<Arc<Layer>>,
        made: &mut JobOutput<Job<'b>, V::Found>,
    ) {
        // The root goes by its whole path, since `.` would not open in one that can be read but not entered.
        let name = folder.strip_suffix(b"/").unwrap_or(self.ignores.root());
        let listed = files::retry(|| {
            let opened = base.open(name, OFlags::DIRECTORY)?;
            self.entries.fill(&opened, self.stop).map(|()| opened)
        });
        let base = match listed {
            Ok(opened) => base.enter(opened, &folder),
            Err(cause) => {
                return made.results.extend(self.visitor.unreadable(cause).map(|found| Keyed(folder, found)));
            }
        };
        let job = |kind| Job { base: base.clone(), kind };

        let root_bytes = self.ignores.root().len();
        self.path.clear();
        self.path.extend_from_slice(self.ignores.root());
        self.path.extend_from_slice(&folder);
        let folder_bytes = self.path.len();
        let mut keys = Vec::new();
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
                made.jobs.push(Keyed(key.clone(), job(JobKind::Folder(layer.clone()))));
            }
            if V::OPENS_FILES {
                keys.push(key);
            } else if wanted {
                made.results.extend(self.visitor.visit(&base, &key).map(|found| Keyed(key, found)));
            }
        }
        keys.sort_unstable();
        let batch_job = |batch: &[Key]| Keyed(batch[0].clone(), job(JobKind::Files(batch[1..].to_vec())));
        made.jobs.extend(batches(&keys).map(batch_job));
    }
}

/// The files among a folder's sorted keys. No batch reaches past a subfolder, whose matches may end the search
/// before a later file is opened.
fn batches(keys: &[Key]) -> impl Iterator<Item = &[Key]> {
    keys.split(|key| key.ends_with(b"/")).flat_map(|files| files.chunks(BATCH_FILES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_ends_at_a_subfolder_or_when_it_is_full() {
        let names = ["a", "b", "m/", "n/"].into_iter().chain(["z"; 33]);
        let keys: Vec<Key> = names.map(|name| name.as_bytes().into()).collect();
        assert_eq!(Vec::from_iter(batches(&keys).map(<[Key]>::len)), [2, 32, 1]);
    }
}
