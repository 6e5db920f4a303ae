//! Decides what git would ignore.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::folder::{Folder, read_at};
use crate::git_index::{self, Tracked};
use crate::path::TreePath;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit on all the distinct ignore files that are compiled. Past it, more is covered and not less.
const MAX_TOTAL_BYTES: usize = 4 << 20;

/// Compiled ignore files by their text. It lasts from one scan to the next.
#[derive(Default)]
pub struct Compiled(Mutex<Texts>);

#[derive(Default)]
struct Texts {
    known: HashMap<Vec<u8>, Arc<Gitignore>>,
    bytes: usize,
}

impl Compiled {
    pub fn get(&self, text: &[u8]) -> Option<Arc<Gitignore>> {
        let Texts { known, bytes } = &mut *self.0.lock().expect("no holder panics");
        if !known.contains_key(text) {
            *bytes = Some(*bytes + text.len()).filter(|bytes| *bytes <= MAX_TOTAL_BYTES)?;
            let mut builder = GitignoreBuilder::new(".");
            for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
                // Git skips a line that it cannot parse, too.
                builder.add_line(None, line).ok();
            }
            known.insert(text.into(), Arc::new(builder.build().ok()?));
        }
        known.get(text).cloned()
    }
}

struct Level {
    folder: TreePath,
    text: Vec<u8>,
    rules: OnceLock<Option<Arc<Gitignore>>>,
    outer: Option<Arc<Level>>,
}

struct Repository {
    top: TreePath,
    git_dir: Option<TreePath>,
    tracked: OnceLock<Tracked>,
}

/// The rules that count in one folder.
#[derive(Clone, Default)]
pub struct Ignores {
    innermost: Option<Arc<Level>>,
    repository: Option<Arc<Repository>>,
}

impl Ignores {
    /// Starts anew, as git does at the top of a worktree. `index` is for a git directory outside the folder.
    pub fn at_top(folder: &Folder, top: &TreePath, excludes: &[u8], index: Option<&[u8]>) -> Self {
        let git_dir = top.join(".git").and_then(|dot_git| match folder.read(&dot_git, MAX_FILE_BYTES) {
            Some(pointer) => top.resolve(pointer.strip_prefix(b"gitdir: ")?.trim_ascii_end()),
            None => Some(dot_git),
        });
        let own =
            git_dir.as_ref().and_then(|git_dir| folder.read(&git_dir.join("info/exclude")?, MAX_FILE_BYTES));
        let tracked = index.map(Tracked::parse).map_or_else(OnceLock::new, Into::into);
        let repository = Some(Arc::new(Repository { top: top.clone(), git_dir, tracked }));
        Self { innermost: None, repository }.with(top, Some(excludes.into())).with(top, own)
    }

    pub fn with_gitignore(self, folder: &TreePath, opened: BorrowedFd) -> Self {
        self.with(folder, read_at(opened, b".gitignore", MAX_FILE_BYTES))
    }

    fn with(mut self, folder: &TreePath, text: Option<Vec<u8>>) -> Self {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            let level = Level { folder: folder.clone(), text, rules: OnceLock::new(), outer: self.innermost };
            self.innermost = Some(Arc::new(level));
        }
        self
    }

    /// The innermost file with a matching line decides.
    pub fn matches(&self, compiled: &Compiled, path: &TreePath, is_folder: bool) -> bool {
        let levels = std::iter::successors(self.innermost.as_deref(), |level| level.outer.as_deref());
        let mut verdicts = levels.filter_map(|level| {
            let rules = level.rules.get_or_init(|| compiled.get(&level.text)).as_ref()?;
            let verdict = rules.matched(Path::new(OsStr::from_bytes(path.after(&level.folder)?)), is_folder);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        verdicts.next().unwrap_or(false)
    }

    pub fn is_tracked(&self, folder: &Folder, path: &TreePath) -> bool {
        self.repository.as_deref().is_some_and(|Repository { top, git_dir, tracked }| {
            let read = || folder.read(&git_dir.as_ref()?.join("index")?, git_index::MAX_BYTES);
            let tracked = tracked.get_or_init(|| Tracked::parse(&read().unwrap_or_default()));
            path.after(top).is_some_and(|rest| tracked.has(rest))
        })
    }
}
