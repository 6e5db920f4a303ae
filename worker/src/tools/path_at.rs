//! A path as an open folder and a name in it, for `openat`.
//! Where a mount has no cache, each step of a path is two requests to the
//! file server, so a call walks its path once.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::files;

pub struct PathAt {
    folder: Result<File, Errno>,
    pub folder_path: PathBuf,
    pub name: PathBuf,
}

impl PathAt {
    /// Opens the path's folder. If that fails, each later use fails as it would with the whole path.
    pub fn of(path: &Path) -> Self {
        let bytes = path.as_os_str().as_bytes();
        // A final slash stays with the name, where the kernel gives it its meaning.
        let last = bytes.iter().rposition(|byte| *byte != b'/').unwrap_or(0);
        let (folder, name) =
            bytes.split_at(memchr::memrchr(b'/', &bytes[..last]).map_or(0, |slash| slash + 1));
        let folder_path = files::path_of(if folder.is_empty() { b"." } else { folder });
        let folder = if bytes.len() < libc::PATH_MAX as usize {
            files::retry(|| files::open(folder_path, OFlags::PATH | OFlags::DIRECTORY))
                .map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::INVAL))
        } else {
            Err(Errno::NAMETOOLONG)
        };
        Self { folder, folder_path: folder_path.into(), name: files::path_of(name).into() }
    }

    pub fn folder(&self) -> io::Result<&File> {
        self.folder.as_ref().map_err(|cause| (*cause).into())
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        files::open_at(self.folder()?, &self.name, flags)
    }

    /// The metadata, with symlinks followed.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.open(OFlags::PATH)?.metadata()
    }

    pub fn symlink_metadata(&self) -> io::Result<Metadata> {
        self.open(OFlags::PATH | OFlags::NOFOLLOW)?.metadata()
    }
}
