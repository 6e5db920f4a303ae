//! Decides what git would ignore. An ignore file that is over a limit matches everything, so that it lets
//! no secret through.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::folder::{Folder, open_file, read_whole};
use crate::git_index::{self, Tracked};
use crate::path::TreePath;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit on all the distinct ignore files that are compiled.
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// The limit on all the ignore files and indexes that one scan reads.
const MAX_READ_BYTES: u64 = 128 << 20;

/// Reads and compiles ignore files. What is compiled lasts from one scan to the next.
#[derive(Default)]
pub struct Reader {
    compiled: Mutex<Compiled>,
    read_bytes: AtomicU64,
}

#[derive(Default)]
struct Compiled {
    by_text: HashMap<Vec<u8>, Option<Arc<Gitignore>>>,
    bytes: usize,
}

/// The file is there, and cannot be used.
struct Unusable;

impl Reader {
    pub fn begin_scan(&mut self) {
        self.read_bytes = 0.into();
        let compiled = self.compiled.get_mut().expect("no holder panics");
        if compiled.bytes > MAX_COMPILED_BYTES / 2 {
            *compiled = Compiled::default();
        }
    }

    /// Anything but a regular file is empty, as it is for git.
    fn read(&self, parent: BorrowedFd, name: &[u8], max_bytes: u64) -> Result<Vec<u8>, Unusable> {
        let (file, stamp) = match open_file(parent, name, false) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(Unusable),
            Err(_) => return Ok(Vec::new()),
            Ok(opened) => opened,
        };
        let fits = stamp.size <= max_bytes
            && self.read_bytes.fetch_add(stamp.size, Ordering::Relaxed) + stamp.size <= MAX_READ_BYTES;
        fits.then(|| read_whole(file, stamp.size)).flatten().ok_or(Unusable)
    }

    fn read_in(&self, folder: &Folder, path: Option<TreePath>, max_bytes: u64) -> Result<Vec<u8>, Unusable> {
        let Some(path) = path else { return Ok(Vec::new()) };
        folder
            .cursor()
            .enter(&path.parent())
            .map_or(Ok(Vec::new()), |parent| self.read(parent, path.name(), max_bytes))
    }

    pub fn compile(&self, text: &[u8]) -> Option<Arc<Gitignore>> {
        let Compiled { by_text, bytes } = &mut *self.compiled.lock().expect("no holder panics");
        if !by_text.contains_key(text) {
            *bytes = Some(*bytes + text.len()).filter(|bytes| *bytes <= MAX_COMPILED_BYTES)?;
            let mut builder = GitignoreBuilder::new(".");
            for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
                // Git skips a line that it cannot parse, too.
                builder.add_line(None, line).ok();
            }
            by_text.insert(text.into(), builder.build().ok().map(Arc::new));
        }
        by_text[text].clone()
    }
}

struct Level {
    folder: TreePath,
    /// `None` matches everything.
    rules: Option<Arc<Gitignore>>,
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
    pub fn at_top(
        reader: &Reader,
        folder: &Folder,
        top: &TreePath,
        excludes: Vec<u8>,
        index: Option<&[u8]>,
    ) -> Self {
        let pointer = reader.read_in(folder, top.join(".git"), MAX_FILE_BYTES).unwrap_or_default();
        let git_dir = pointer
            .strip_prefix(b"gitdir: ")
            .map_or(top.join(".git"), |path| top.resolve(path.trim_ascii_end()));
        let own = reader.read_in(
            folder,
            git_dir.as_ref().and_then(|git_dir| git_dir.join("info/exclude")),
            MAX_FILE_BYTES,
        );
        let tracked = index.map(Tracked::parse).map_or_else(OnceLock::new, Into::into);
        let repository = Some(Arc::new(Repository { top: top.clone(), git_dir, tracked }));
        Self { innermost: None, repository }.with(reader, top, Ok(excludes)).with(reader, top, own)
    }

    pub fn with_gitignore(self, reader: &Reader, folder: &TreePath, opened: BorrowedFd) -> Self {
        self.with(reader, folder, reader.read(opened, b".gitignore", MAX_FILE_BYTES))
    }

    fn with(mut self, reader: &Reader, folder: &TreePath, text: Result<Vec<u8>, Unusable>) -> Self {
        if !text.as_ref().is_ok_and(Vec::is_empty) {
            let rules = text.ok().and_then(|text| reader.compile(&text));
            self.innermost = Some(Arc::new(Level { folder: folder.clone(), rules, outer: self.innermost }));
        }
        self
    }

    /// The innermost file with a matching line decides.
    pub fn matches(&self, path: &TreePath, is_folder: bool) -> bool {
        let levels = std::iter::successors(self.innermost.as_deref(), |level| level.outer.as_deref());
        let mut verdicts = levels.filter_map(|level| {
            let Some(rules) = &level.rules else { return Some(true) };
            let verdict = rules.matched(Path::new(OsStr::from_bytes(path.after(&level.folder)?)), is_folder);
            (!verdict.is_none()).then(|| verdict.is_ignore())
        });
        verdicts.next().unwrap_or(false)
    }

    pub fn is_tracked(&self, reader: &Reader, folder: &Folder, path: &TreePath) -> bool {
        self.repository.as_deref().is_some_and(|Repository { top, git_dir, tracked }| {
            let read = || {
                reader.read_in(
                    folder,
                    git_dir.as_ref().and_then(|git_dir| git_dir.join("index")),
                    git_index::MAX_BYTES,
                )
            };
            let tracked = tracked.get_or_init(|| Tracked::parse(&read().unwrap_or_default()));
            path.after(top).is_some_and(|rest| tracked.has(rest))
        })
    }
}
