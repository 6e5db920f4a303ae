//! An empty `.pi` folder for a project that has none, because a mount needs a name to sit on and Pi
//! runs what it finds there. Git shows no empty folder.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};

pub struct Placeholder {
    pub path: PathBuf,
    made: Cell<bool>,
}

/// Whether the workspace has no `.pi` with anything in it.
pub fn stands_in(workspace: &Path) -> bool {
    is_empty(&workspace.join(".pi"))
}

fn is_empty(folder: &Path) -> bool {
    !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

impl Placeholder {
    pub fn new(workspace: &Path) -> Self {
        Self { path: workspace.join(".pi"), made: Cell::new(false) }
    }

    /// Returns whether it made the folder. An empty workspace stays so, for `git clone URL .` and its like.
    pub fn make(&self) -> bool {
        let made = !self.path.parent().is_some_and(is_empty) && fs::create_dir(&self.path).is_ok();
        self.made.set(self.made.get() || made);
        made
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        if self.made.get() {
            // It fails if the user has put anything there.
            fs::remove_dir(&self.path).ok();
        }
    }
}
