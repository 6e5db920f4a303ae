//! Opens names in a folder without following a symlink.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use bincode::{Decode, Encode};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, fchmod, fstat, open, openat, readlinkat, statat};
use rustix::io::Errno;

use crate::content::{HashOnly, Sink};
use crate::manifest::{Entry, Reason};
use crate::path::TreePath;

pub(crate) const NO_FOLLOW: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
pub(crate) const FOLDER: OFlags = NO_FOLLOW.union(OFlags::DIRECTORY);
/// A named pipe must not block the open.
const FILE: OFlags = NO_FOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// What changes with any change to a file. No process can set the ctime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Stamp {
    inode: u64,
    pub(crate) size: u64,
    pub(crate) modified: i64,
    pub(crate) changed: i64,
    pub(crate) mode: u16,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    pub(crate) fn of(stat: &Stat) -> Self {
        let time = |seconds: i64, part: i64| seconds.saturating_mul(1_000_000_000).saturating_add(part);
        Self {
            inode: stat.st_ino as u64,
            size: stat.st_size as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
            mode: stat.st_mode as u16 & 0o7777,
        }
    }

    pub(crate) fn too_large(&self) -> Entry {
        Entry::Uncovered(Reason::TooLarge { size: self.size, modified: self.modified })
    }
}

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn look(parent: BorrowedFd, name: &[u8]) -> rustix::io::Result<Stat> {
    statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
}

pub(crate) fn to_mode(bits: u16) -> Mode {
    Mode::from_raw_mode(bits as _)
}

/// A mode that shuts its owner out, as after `chmod -R 644`, is widened for the work and then set back.
pub struct Folder {
    root: OwnedFd,
    /// The modes that folders get when the work is done.
    final_modes: Mutex<BTreeMap<TreePath, u16>>,
}

impl Folder {
    /// The path must have no symlink in it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let root = open(path, FOLDER, Mode::empty())?;
        let (opened, named) = (fstat(&root)?, rustix::fs::stat(path)?);
        if path.canonicalize()? != path || (opened.st_dev, opened.st_ino) != (named.st_dev, named.st_ino) {
            return Err(io::Error::other("a folder above it has been replaced by a symlink"));
        }
        Ok(Self { root, final_modes: Mutex::default() })
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { folder: self, open: Vec::new() }
    }

    pub(crate) fn set_final_mode(&self, path: &TreePath, mode: Option<u16>) {
        let mut modes = self.final_modes.lock().expect("no holder panics");
        match mode {
            Some(mode) => modes.insert(path.clone(), mode),
            None => modes.remove(path),
        };
    }

    /// Gives the owner these bits of a folder's mode until the work is done.
    pub(crate) fn unlock(&self, parent: BorrowedFd, path: &TreePath, mode: u16, needed: u16) {
        if mode & needed != needed && change_mode(parent, path.name(), mode | 0o700).is_ok() {
            self.final_modes.lock().expect("no holder panics").entry(path.clone()).or_insert(mode);
        }
    }

    /// Sets the folders' modes, the innermost first.
    pub(crate) fn finish(&self) -> io::Result<()> {
        let modes = mem::take(&mut *self.final_modes.lock().expect("no holder panics"));
        let (mut cursor, mut outcome) = (self.cursor(), Ok(()));
        for (path, mode) in modes.iter().rev() {
            outcome = outcome.and(cursor.enter(path).and_then(|folder| Ok(fchmod(folder, to_mode(*mode))?)));
        }
        outcome
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.finish().ok();
    }
}

/// Keeps the folders on the way to the last path open, so that its neighbours cost one call.
pub struct Cursor<'a> {
    folder: &'a Folder,
    open: Vec<(TreePath, OwnedFd)>,
}

impl Cursor<'_> {
    fn top(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(self.folder.root.as_fd(), |(_, folder)| folder.as_fd())
    }

    pub(crate) fn enter(&mut self, path: &TreePath) -> io::Result<BorrowedFd<'_>> {
        self.descend(path, 0)?;
        Ok(self.top())
    }

    /// Opens a path's parent. Each folder on the way is unlocked, if it lacks these bits.
    pub(crate) fn parent(&mut self, path: &TreePath, needed: u16) -> io::Result<BorrowedFd<'_>> {
        self.descend(&path.parent(), needed)?;
        Ok(self.top())
    }

    fn descend(&mut self, path: &TreePath, needed: u16) -> io::Result<()> {
        while self.open.pop_if(|(open, _)| !path.is_within(open)).is_some() {}
        let steps = path.parents().chain([path.as_bytes()]).skip(self.open.len());
        for step in steps.filter_map(TreePath::new) {
            if needed != 0 {
                let found = look(self.top(), step.name())?;
                if kind(&found) == FileType::Directory {
                    self.folder.unlock(self.top(), &step, Stamp::of(&found).mode, needed);
                }
            }
            let next = openat(self.top(), step.name(), FOLDER, Mode::empty())?;
            self.open.push((step, next));
        }
        Ok(())
    }

    /// Opens a regular file for reading, whatever its mode.
    pub fn open_file(&mut self, path: &TreePath) -> io::Result<(File, u64)> {
        open_file(self.parent(path, 0o500)?, path.name(), true).map(|(file, stamp)| (file, stamp.size))
    }

    /// Whether the path has this entry now. Any folder counts as any other.
    pub(crate) fn holds(
        &mut self,
        path: &TreePath,
        expected: Option<&Entry>,
        needed: u16,
    ) -> io::Result<bool> {
        let found = self.parent(path, needed).and_then(|parent| Ok(look(parent, path.name())?));
        let found = match found {
            Err(error) if is_gone(&error) => return Ok(expected.is_none()),
            found => found?,
        };
        let (parent, stamp) = (self.top(), Stamp::of(&found));
        Ok(match (expected, kind(&found)) {
            (None, _) => false,
            (Some(Entry::File { mode, size, digest }), FileType::RegularFile) => {
                (stamp.mode, stamp.size) == (*mode, *size)
                    && HashOnly.add(&mut open_file(parent, path.name(), true)?.0, size + 1)?.0 == *digest
            }
            (Some(entry), FileType::RegularFile) => *entry == stamp.too_large(),
            (Some(entry), FileType::Directory) => entry.is_folder(),
            (Some(entry), FileType::Symlink) => *entry == read_link(parent, path.name())?,
            (Some(entry), _) => *entry == Entry::Special,
        })
    }
}

/// Whether the name, or a folder on its way, is missing or has become something else.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO))
}

pub(crate) fn read_link(parent: BorrowedFd, name: &[u8]) -> io::Result<Entry> {
    Ok(Entry::Link(readlinkat(parent, name, Vec::new())?.into_bytes().into()))
}

pub(crate) fn read_whole(file: File, size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(crate) fn open_file(parent: BorrowedFd, name: &[u8], may_unlock: bool) -> io::Result<(File, Stamp)> {
    let regular = |found: Stat| match kind(&found) {
        FileType::RegularFile => Ok(Stamp::of(&found)),
        _ => Err(Errno::NXIO),
    };
    // Opening is not free of effects for a pipe or a device, so look first.
    let mode = regular(look(parent, name)?)?.mode;
    let file = match openat(parent, name, FILE, Mode::empty()) {
        Err(Errno::ACCESS) if may_unlock && change_mode(parent, name, mode | 0o400).is_ok() => {
            let file = openat(parent, name, FILE, Mode::empty());
            change_mode(parent, name, mode).and(file)?
        }
        file => file?,
    };
    let stamp = regular(fstat(&file)?)?;
    Ok((file.into(), stamp))
}

/// Linux's `fchmodat` always follows a symlink, so the file is named by a descriptor.
#[cfg(target_os = "linux")]
pub(crate) fn change_mode(parent: BorrowedFd, name: &[u8], mode: u16) -> rustix::io::Result<()> {
    use std::os::fd::AsRawFd;
    let file = openat(parent, name, NO_FOLLOW | OFlags::PATH, Mode::empty())?;
    if kind(&fstat(&file)?) == FileType::Symlink {
        return Err(Errno::LOOP);
    }
    rustix::fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), to_mode(mode))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn change_mode(parent: BorrowedFd, name: &[u8], mode: u16) -> rustix::io::Result<()> {
    rustix::fs::chmodat(parent, name, to_mode(mode), AtFlags::SYMLINK_NOFOLLOW)
}
