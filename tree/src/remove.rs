//! Removes a whole folder, also one with read-only folders in it, as Go's caches have.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{CWD, Dir, FileType, Mode, openat};

use crate::folder::{FOLDER, change_mode, kind, look};
use crate::path::MAX_DEPTH;

/// A missing folder is no error.
pub fn remove_all(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            unlock(CWD, folder.as_os_str().as_encoded_bytes(), MAX_DEPTH).ok();
            fs::remove_dir_all(folder)
        }
        removed => removed,
    }
}

fn unlock(parent: impl AsFd, name: &[u8], depth: usize) -> rustix::io::Result<()> {
    if depth > 0 && !matches!(name, b"." | b"..") && kind(&look(parent.as_fd(), name)?) == FileType::Directory
    {
        change_mode(parent.as_fd(), name, 0o700)?;
        let folder = openat(parent, name, FOLDER, Mode::empty())?;
        for listed in Dir::read_from(&folder)? {
            unlock(folder.as_fd(), listed?.file_name().to_bytes(), depth - 1).ok();
        }
    }
    Ok(())
}
