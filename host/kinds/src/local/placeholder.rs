//! An empty `.pi` folder for a project that has none, because a mount needs a name to sit on and Pi
//! runs what it finds there. Git shows no empty folder.
//!
//! Removing the folder drops every sandbox's mount on it. So each Pi that uses it holds a shared lock
//! on it, and only the last one removes it.
//!
//! `git clean` and `git stash` would fail on a folder that they cannot remove. So the sandbox's git
//! ignores it, and sees a repository there, which they pass over.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_policy::AccessPlan;

use super::cover::Cover;
use super::inside::Inside;
use super::layers::{Files, Layer, Layers};

const IGNORE_FILE: &str = ".config/git/ignore";
const IGNORE_LINE: &[u8] = b"\n.pi/\n";
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Placeholder {
    pub path: PathBuf,
    /// The locked folder, if it is a placeholder and not the user's own.
    lock: RefCell<Option<File>>,
}

/// Adds it to the sandbox's global ignore file, unless the workspace has a `.pi` with anything in it.
pub fn ignore(files: &mut Files, plan: &AccessPlan) {
    if plan.copy.is_none() && has_only(&plan.workspace.join(".pi"), &[]) {
        files.entry(plan.home.join(IGNORE_FILE)).or_default().extend(IGNORE_LINE);
    }
}

fn has_only(folder: &Path, names: &[&str]) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.all(|entry| names.iter().any(|name| entry.file_name() == *name))
}

/// Whether the line in the global ignore file counts. `git add -A` would fail on a repository that is not ignored.
fn is_ignored(plan: &AccessPlan, layers: &Layers, store: &Path) -> bool {
    let text = |file: PathBuf| {
        String::from_utf8_lossy(&read_bounded(&file, MAX_FILE_BYTES).unwrap_or_default()).to_lowercase()
    };
    let may_undo = |line: &str| {
        line.strip_prefix('!')
            .is_some_and(|glob| glob.contains(".p") || !glob.contains(char::is_alphanumeric))
    };
    let folders = plan.workspace.ancestors().take_while(|folder| folder.starts_with(&plan.tree));
    let mut lists = folders.map(|folder| folder.join(".gitignore")).chain([store.join("info/exclude")]);
    let is_excludes_file = |key: &String| key == "core.excludesfile";
    let has_other_file = text(store.join("config")).contains("excludesfile")
        || (plan.settings.reports.iter().any(|report| report.kept.iter().any(is_excludes_file))
            && !plan.settings.files.contains_key(&plan.home.join(IGNORE_FILE)));
    matches!(layers.0.get(&plan.home.join(IGNORE_FILE)), Some(Layer::File(own)) if own.ends_with(IGNORE_LINE))
        && !has_other_file
        && !lists.any(|file| text(file).lines().any(may_undo))
}

impl Placeholder {
    pub fn new(workspace: &Path) -> Self {
        Self { path: workspace.join(".pi"), lock: RefCell::default() }
    }

    /// Makes the folder, or shares another Pi's. Returns whether the workspace has a `.pi`. One that is empty
    /// but for `.git` gets none, for `git clone URL .` and for generators of projects.
    pub fn provide(&self) -> bool {
        let is_empty = self.path.parent().is_some_and(|workspace| has_only(workspace, &[".git"]));
        let is_made = !is_empty && fs::create_dir(&self.path).is_ok();
        if let Some(folder) = self.open()
            && (is_made || is_locked_by_others(&folder))
        {
            self.hold(folder);
        }
        self.path.symlink_metadata().is_ok()
    }

    /// What the sandbox sees there, if not the host's folder. Once that has content, git no longer ignores it.
    pub fn cover(&self, plan: &AccessPlan, layers: &Layers, inside: &Inside) -> Option<Cover> {
        if !has_only(&self.path, &[]) {
            let file = plan.home.join(IGNORE_FILE);
            let text = inside.read(&file, MAX_FILE_BYTES).ok().filter(|_| layers.0.contains_key(&file))?;
            inside.replace(&file, text.strip_suffix(IGNORE_LINE)?).ok();
            return None;
        }
        let store = plan.git_store.as_ref().filter(|store| store.join("HEAD").is_file())?;
        (self.path.is_dir() && is_ignored(plan, layers, store)).then_some(Cover::Repository)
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
            assert!(first.provide() && first.provide() && second.provide());
            drop(first);
            assert!(folder.is_dir());
            drop(second);
            assert_eq!(folder.is_dir(), is_users);
        }
    }
}
