//! Brings the kernel's view of a shared mount up to date with the host.
//!
//! A guest caches names, sizes, modes and content, for a second or for good, and the host does not
//! tell it of changes. A cached name can then open a file that the host has since replaced.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::fs::{
    Advice, AtFlags, CWD, Dev, FileType, Mode, OFlags, ResolveFlags, StatxFlags, fadvise, linkat, makedev,
    openat2, statx,
};
use rustix::io::Errno;

use super::files::MAX_SYMLINKS;
use super::shared_mounts::{self, SharedMount};

/// Refreshes the kernel's caches for one call. It does nothing with no shared mount, or on an uncached one.
#[derive(Clone)]
pub struct CacheRefresher {
    mounts: Arc<[SharedMount]>,
    may_be_stale: bool,
}

/// The path has led into a mount that caches nothing.
struct Uncached;

impl CacheRefresher {
    /// Refreshes the call's own path.
    pub fn of(path: &Path) -> Self {
        let mounts = shared_mounts::current();
        let refresher = Self { may_be_stale: !mounts.is_empty(), mounts };
        let may_be_stale = refresher.may_be_stale && refresher.walk(path, MAX_SYMLINKS).is_ok();
        Self { may_be_stale, ..refresher }
    }

    /// Whether an open file or folder is on a shared mount.
    pub fn is_shared(&self, file: &File) -> bool {
        self.size_if_shared(file).is_some()
    }

    /// The size that the kernel last heard of, if the file is on a shared mount.
    pub fn size_if_shared(&self, file: &File) -> Option<u64> {
        if self.mounts.is_empty() {
            return None;
        }
        cached(file, Path::new("")).filter(|found| self.mount(found.device).is_some()).map(|found| found.size)
    }

    /// Refreshes each name on the way, symlinks' targets included.
    pub fn refresh_path(&self, path: &Path) {
        if self.may_be_stale {
            self.walk(path, MAX_SYMLINKS).ok();
        }
    }

    /// Refreshes the last name of `path`, with its size and mode.
    pub fn refresh_name(&self, folder: impl AsFd, path: &Path) {
        if self.may_be_stale {
            // The kernel asks the file server about a name that is to be created. This hard link can never
            // be made, since its source is a folder, and unlike a rename it asks on a read-only mount too.
            linkat(CWD, "/", folder, path, AtFlags::empty()).ok();
        }
    }

    /// Drops the cached content of a file or a folder. The kernel would keep it if size and time are
    /// the same.
    pub fn refresh_content(&self, file: &File) {
        if self.may_be_stale && self.is_shared(file) {
            fadvise(file, 0, None, Advice::DontNeed).ok();
        }
    }

    fn walk(&self, path: &Path, symlinks_left: usize) -> Result<(), Uncached> {
        let mut reached = PathBuf::new();
        let mut is_in_shared = false;
        let mut rest = path.components();
        while let Some(name) = rest.next() {
            reached.push(name);
            if is_in_shared {
                self.refresh_name(CWD, &reached);
            }
            let Some(Cached { kind, device, .. }) = cached(CWD, &reached) else { return Ok(()) };
            if kind == FileType::Symlink {
                let (Ok(target), 1..) = (fs::read_link(&reached), symlinks_left) else { return Ok(()) };
                return self.walk(&reached.with_file_name("").join(target).join(rest), symlinks_left - 1);
            }
            let mount = self.mount(device);
            if kind == FileType::Directory && mount.is_some_and(|mount| !is_cached(mount, &reached)) {
                return Err(Uncached);
            }
            is_in_shared = mount.is_some();
        }
        // A mount's root is never looked up by name.
        if is_in_shared {
            statx(CWD, &reached, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS).ok();
        }
        Ok(())
    }

    fn mount(&self, device: Dev) -> Option<&SharedMount> {
        self.mounts.iter().find(|mount| mount.device == device)
    }
}

/// Whether the kernel caches this mount.
///
/// No mount option tells. But if a folder that was fetched a moment ago cannot be entered without
/// the file server, nothing is kept, and refreshing would only double the requests.
fn is_cached(mount: &SharedMount, folder: &Path) -> bool {
    if !mount.is_cached.load(Ordering::Relaxed) {
        statx(CWD, folder, AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS).ok();
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let enter = || openat2(CWD, folder.join("."), flags, Mode::empty(), ResolveFlags::CACHED);
        // Someone else's rename or mount can fail one try, and a try costs no request.
        let needs_server = (0..3).all(|_| matches!(enter(), Err(Errno::AGAIN)));
        // A kernel before 5.12 has no such flag, and is taken to cache.
        mount.is_cached.fetch_or(!needs_server, Ordering::Relaxed);
    }
    mount.is_cached.load(Ordering::Relaxed)
}

struct Cached {
    kind: FileType,
    device: Dev,
    size: u64,
}

/// What the kernel has of a name, which costs no request.
fn cached(folder: impl AsFd, path: &Path) -> Option<Cached> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    let found = statx(folder, path, flags, StatxFlags::TYPE | StatxFlags::SIZE).ok()?;
    Some(Cached {
        kind: FileType::from_raw_mode(found.stx_mode.into()),
        device: makedev(found.stx_dev_major, found.stx_dev_minor),
        size: found.stx_size,
    })
}
