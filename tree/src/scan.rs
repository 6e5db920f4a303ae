//! Makes a folder's manifest. Only files whose stamp has changed are read.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::content::{Digest, Sink};
use crate::folder::{Folder, Stamp, is_gone, open_file};
use crate::ignores::Reader;
use crate::manifest::{Entry, Manifest, Reason};
use crate::parallel;
use crate::path::TreePath;
use crate::walk::{Found, Hidden, Known, NewNames, ScanOptions, Walk, uncover};

const SECOND: i64 = 1_000_000_000;
/// File times move in ticks, so a file this new could change again and keep its stamp.
const TICK: i64 = SECOND / 50;

/// A file's digest, for as long as it has this stamp.
pub type CachedFile = (TreePath, Stamp, Digest);

#[derive(Default)]
pub struct Scanner {
    basis: Arc<Manifest>,
    known: HashMap<TreePath, Known>,
    reader: Reader,
    /// How many files it has read.
    pub reads: usize,
}

impl Scanner {
    pub fn with_cache(files: Vec<CachedFile>) -> Self {
        let known = files
            .into_iter()
            .map(|(path, stamp, digest)| (path, Known { basis: None, cached: Some((stamp, digest)) }));
        Self { known: known.collect(), ..Self::default() }
    }

    /// For files that have just been written, and that nothing can change until this returns.
    pub fn with_fresh_files(mut files: Vec<CachedFile>) -> Self {
        sleep(Duration::from_nanos(TICK as u64));
        let now = now();
        files.retain(|(_, stamp, _)| is_settled(stamp, now));
        Self::with_cache(files)
    }

    pub fn cache(&self) -> Vec<CachedFile> {
        let file = |(path, known): (&TreePath, &Known)| {
            known
                .cached
                .filter(|_| known.basis.is_some())
                .map(|(stamp, digest)| (path.clone(), stamp, digest))
        };
        self.known.iter().filter_map(file).collect()
    }

    /// Returns the basis itself if nothing differs. A missing root is empty. A folder that is over a limit
    /// fails with [`ErrorKind::QuotaExceeded`], before any file is read.
    pub fn scan(
        &mut self,
        root: &Path,
        basis: &Arc<Manifest>,
        options: &ScanOptions,
        hidden: Hidden,
        sink: &dyn Sink,
    ) -> io::Result<Arc<Manifest>> {
        let folder = match Folder::open(root) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Arc::default()),
            folder => folder?,
        };
        self.follow(basis);
        self.reader.begin_scan();
        let (known, reader) = (&self.known, &self.reader);
        let mut found = Walk { folder: &folder, options, hidden, known, reader, weight: 0.into() }.run()?;
        for each in &mut found {
            each.is_unread |= each.entry.content().is_some_and(|(digest, _)| !sink.has(&digest));
        }
        apply_limits(&mut found, options)?;
        let mut unread: Vec<_> = found.extract_if(.., |each| each.is_unread).collect();
        unread.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        found.extend(self.read(&folder, &unread, options, sink)?);
        if found.len() != basis.len() || !found.iter().all(|each| each.is_as_before) {
            self.follow(&Arc::new(Manifest(found.into_iter().map(|each| (each.path, each.entry)).collect())));
        }
        Ok(self.basis.clone())
    }

    fn follow(&mut self, basis: &Arc<Manifest>) {
        if !Arc::ptr_eq(basis, &self.basis) {
            for change in self.basis.changes_to(basis) {
                if change.new.is_none() && self.known.len() > 2 * crate::MAX_ENTRIES {
                    self.known.remove(&change.path);
                } else {
                    self.known.entry(change.path).or_default().basis = change.new;
                }
            }
            self.basis = basis.clone();
        }
    }

    fn read(
        &mut self,
        folder: &Folder,
        files: &[Found],
        options: &ScanOptions,
        sink: &dyn Sink,
    ) -> io::Result<Vec<Found>> {
        let started = now();
        let readers = parallel::for_each(
            files,
            || (folder.cursor(), Vec::new()),
            |(cursor, read), file| {
                let (path, basis) = (&file.path, self.basis.get(&file.path));
                let may_unlock = options.keeps_uncovered || basis.is_some_and(Entry::is_covered);
                let opened =
                    cursor.parent(path, 0).and_then(|parent| open_file(parent, path.name(), may_unlock));
                let (entry, cached) = match opened {
                    Err(error) if is_gone(&error) => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        (Entry::Uncovered(Reason::Unreadable), None)
                    }
                    Err(error) => return Err(error),
                    Ok((mut content, stamp)) => {
                        // A file that has grown since it was listed gets no more room than the limits gave it.
                        let listed = file.entry.content().map_or(0, |(_, size)| size);
                        let (digest, size) = sink.add(&mut content, stamp.size.min(listed))?;
                        let is_settled = size == stamp.size && is_settled(&stamp, started);
                        (
                            Entry::File { mode: stamp.mode, size, digest },
                            is_settled.then_some((stamp, digest)),
                        )
                    }
                };
                let is_as_before = basis == Some(&entry);
                read.push((
                    Found { path: path.clone(), entry, is_unread: false, is_as_before, ..*file },
                    cached,
                ));
                Ok(())
            },
        )?;
        self.reads += files.len();
        let read = readers.into_iter().flat_map(|(_, read)| read).map(|(found, cached)| {
            self.known.entry(found.path.clone()).or_default().cached = cached;
            found
        });
        Ok(read.collect())
    }
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

/// Whether any change from `now` on gives the file another stamp. Some file systems count in two seconds.
fn is_settled(stamp: &Stamp, now: i64) -> bool {
    stamp.changed < now - if stamp.changed % SECOND == 0 { 2 * SECOND } else { TICK }
}

fn apply_limits(found: &mut Vec<Found>, options: &ScanOptions) -> io::Result<()> {
    let size = |each: &Found| each.entry.content().map_or(0, |(_, size)| size);
    let total = |found: &[Found], of_git: bool| {
        found.iter().filter(|each| each.is_in_git == of_git).map(size).fold(0, u64::saturating_add)
    };
    if total(found, true) > options.max_bytes && !options.is_git_dir {
        let git_dirs = found.iter().filter(|each| each.path.name() == b".git").map(|each| each.path.clone());
        let git_dirs = git_dirs.collect();
        uncover(found, &git_dirs, Reason::Git);
    }
    let mut excess = total(found, options.is_git_dir).saturating_sub(options.max_bytes);
    if excess > 0 && options.new_names != NewNames::LeftOut {
        let what = format!("it has over {} MiB of files", options.max_bytes >> 20);
        return Err(io::Error::new(ErrorKind::QuotaExceeded, what));
    }
    for each in found.iter_mut().filter(|each| each.is_unread && !each.is_in_git) {
        if excess > 0 {
            excess = excess.saturating_sub(size(each));
            (each.entry, each.is_unread, each.is_as_before) =
                (Entry::Uncovered(Reason::Unreadable), false, false);
        }
    }
    Ok(())
}
