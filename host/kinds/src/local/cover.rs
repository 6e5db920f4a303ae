//! The files that are made to stand in for the host's own.

use std::fs::{self, DirBuilder, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use bincode::{Decode, Encode};
use pi_sbx_protocol::SandboxPath;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Cover {
    /// A file that cannot be opened, with what git compares of the real one. It takes no memory.
    File {
        bytes: u64,
        modified: Duration,
        is_executable: bool,
    },
    /// A folder that cannot be entered.
    Folder,
    /// A folder that cannot be listed, with covers for the names in it that git tracks.
    Tree(Vec<(SandboxPath, Cover)>),
    Symlink(SandboxPath),
    /// An empty repository, which `git clean` and `git stash` pass over.
    Repository,
    /// Another folder of the sandbox, which stays writable.
    View(SandboxPath),
}

impl Cover {
    /// A file or folder of the same kind, size and time.
    pub fn like(real: &Metadata) -> Self {
        if real.is_dir() {
            return Self::Folder;
        }
        let modified = Duration::new(real.mtime().max(0).unsigned_abs(), real.mtime_nsec() as u32);
        Self::File { bytes: real.len(), modified, is_executable: real.mode() & 0o100 != 0 }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder | Self::Tree(_) | Self::Repository | Self::View(_))
    }

    /// It does nothing if the name is taken.
    pub fn create(&self, path: &Path) -> io::Result<()> {
        if path.symlink_metadata().is_ok() {
            return Ok(());
        }
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        match self {
            Self::File { bytes, modified, is_executable } => {
                let mode = if *is_executable { 0o100 } else { 0 };
                let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
                file.set_len(*bytes).and_then(|()| file.set_modified(UNIX_EPOCH + *modified))
            }
            Self::Folder | Self::View(_) => DirBuilder::new().mode(0o0).create(path),
            Self::Tree(entries) => {
                DirBuilder::new().mode(0o100).create(path)?;
                entries.iter().try_for_each(|(name, cover)| cover.create(&path.join(name.as_path())))
            }
            Self::Symlink(target) => symlink(target.as_path(), path),
            Self::Repository => {
                fs::create_dir_all(path.join(".git/objects"))?;
                fs::create_dir(path.join(".git/refs"))?;
                fs::write(path.join(".git/HEAD"), "ref: refs/heads/main\n")
            }
        }
    }
}
