//! An empty `.pi` folder for a project that has none, because a mount needs a name to sit on and Pi
//! runs what it finds there. Git shows no empty folder.
//!
//! Removing the folder drops every sandbox's mount on it. So each Pi that uses it holds a shared lock
//! on it, and only the last one removes it.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Placeholder {
    pub path: PathBuf,
    /// The locked folder, if it is a placeholder and not the user's own.
    lock: RefCell<Option<File>>,
}

/// Whether the workspace has no `.pi` with anything in it.
pub fn is_needed(workspace: &Path) -> bool {
    is_empty(&workspace.join(".pi"))
}

fn is_empty(folder: &Path) -> bool {
    !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

impl Placeholder {
    pub fn new(workspace: &Path) -> Self {
        Self { path: workspace.join(".pi"), lock: RefCell::default() }
    }

    /// Returns whether it made the folder. An empty workspace stays so, for `git clone URL .` and its like.
    pub fn make(&self) -> bool {
        let is_made = !self.path.parent().is_some_and(is_empty) && fs::create_dir(&self.path).is_ok();
        if is_made && let Some(folder) = self.open() {
            self.hold(folder);
        }
        is_made
    }

    /// Shares the folder that is there, if it is another Pi's placeholder.
    pub fn join(&self) {
        if let Some(folder) = self.open()
            && is_locked_by_others(&folder)
        {
            self.hold(folder);
        }
    }

    fn open(&self) -> Option<File> {
        OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(&self.path).ok()
    }

    fn hold(&self, folder: File) {
        // It never waits, since a sandbox can lock the folder too.
        folder.try_lock_shared().ok();
        self.lock.replace(Some(folder));
    }
}

fn is_locked_by_others(folder: &File) -> bool {
    matches!(folder.try_lock(), Err(TryLockError::WouldBlock))
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.lock.get_mut().as_ref().is_some_and(|folder| !is_locked_by_others(folder)) {
            // This fails if the user has put anything there.
            fs::remove_dir(&self.path).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pi_removes_a_placeholder_and_none_removes_the_users_folder() {
        for is_users in [false, true] {
            let workspace = tempfile::tempdir().unwrap();
            let folder = workspace.path().join(".pi");
            fs::create_dir(workspace.path().join(if is_users { ".pi" } else { "src" })).unwrap();
            let [first, second] = [(); 2].map(|()| Placeholder::new(workspace.path()));
            assert_eq!(first.make(), !is_users);
            first.join();
            second.join();
            drop(first);
            assert!(folder.is_dir());
            drop(second);
            assert_eq!(folder.is_dir(), is_users);
        }
    }
}
