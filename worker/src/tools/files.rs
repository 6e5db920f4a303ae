//! Opening, reading and listing, in ways that cannot hang and that suit a shared mount.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::{ToolError, check_cancelled, error};
use crate::capacity::Limit;

/// How much is read or written between two looks at the cancellation token.
pub const CANCEL_CHECK_BYTES: usize = 4 << 20;
/// The most symlinks that Linux follows in one path.
pub const MAX_SYMLINKS: usize = 40;
/// The errors that a shared mount returns for a moment while someone else changes the folder.
pub const TRANSIENT_ERRORS: &[Errno] = &[Errno::NOENT, Errno::STALE];

/// Opens without waiting, in case the name has just become a FIFO.
pub fn open_at(folder: impl AsFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    Ok(rustix::fs::openat(folder, path, flags, Mode::empty())?.into())
}

pub fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    open_at(rustix::fs::CWD, path, flags)
}

pub fn create_new(folder: &File, name: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode))?.into())
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Makes up to three attempts while the error is transient.
pub fn retry<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..2 {
        match attempt() {
            Err(cause) if error::is(&cause, TRANSIENT_ERRORS) => {}
            outcome => return outcome,
        }
    }
    attempt()
}

pub fn is_null_device(metadata: &Metadata) -> bool {
    FileType::from_raw_mode(metadata.mode()) == FileType::CharacterDevice
        && metadata.rdev() == rustix::fs::makedev(1, 3)
}

/// Refuses a special file, which could block or never end. Call it before opening, which would wake a
/// FIFO's peer.
pub fn refuse_special(path: &Path, metadata: &Metadata) -> Result<(), ToolError> {
    let kind = match FileType::from_raw_mode(metadata.mode()) {
        FileType::RegularFile | FileType::Directory => return Ok(()),
        FileType::Socket => return Err(ToolError::at(Errno::NXIO, "open", path)),
        FileType::Fifo => "a named pipe",
        _ if is_null_device(metadata) => return Ok(()),
        _ => "a device",
    };
    Err(ToolError::Special { path: path.into(), kind })
}

/// Appends the rest of a file to `content`. `size` is only a hint: mounts misreport it.
pub fn read_rest(
    (file, path): (&File, &Path),
    mut content: Vec<u8>,
    size: u64,
    limit: Limit,
    cancel: &CancellationToken,
) -> Result<Vec<u8>, ToolError> {
    if size > limit.bytes as u64 {
        return Err(ToolError::too_large(path, limit));
    }
    content.reserve((size as usize).saturating_sub(content.len()) + 1);
    loop {
        check_cancelled(cancel)?;
        if content.len() == content.capacity() {
            content.reserve(8192);
        }
        match rustix::io::read(file, rustix::buffer::spare_capacity(&mut content)) {
            Ok(0) => return Ok(content),
            Ok(_) if content.len() > limit.bytes => return Err(ToolError::too_large(path, limit)),
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(ToolError::during(cause, "read")),
        }
    }
}

/// One read, which a signal does not fail.
pub fn read_some(mut file: &File, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match file.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// A folder's entries, in no order. The names share one allocation.
#[derive(Default)]
pub struct Entries {
    names: Vec<u8>,
    ends: Vec<(usize, FileType)>,
}

impl Entries {
    /// Lists an open folder, and stops short if cancelled. An entry costs a call of its own only
    /// on a file system that gives no types.
    pub fn fill(&mut self, folder: &File, cancel: &CancellationToken) -> io::Result<()> {
        self.names.clear();
        self.ends.clear();
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut listing = RawDir::new(folder, &mut buffer);
        while let Some(entry) = listing.next() {
            let entry = entry?;
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let kind = match entry.file_type() {
                FileType::Unknown => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                kind => kind,
            };
            self.names.extend_from_slice(name.to_bytes());
            self.ends.push((self.names.len(), kind));
            if self.ends.len().is_multiple_of(1024) && cancel.is_cancelled() {
                break;
            }
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], FileType)> {
        self.ends
            .iter()
            .scan(0, |start, &(end, kind)| Some((&self.names[std::mem::replace(start, end)..end], kind)))
    }
}
