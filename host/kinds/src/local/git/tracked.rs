//! Makes a hidden file that git tracks look unchanged, so that `git commit -a` leaves it as it is.
//!
//! Git trusts a file whose size and time are those in its index. A cover has both, but another inode, so
//! the sandbox's git is told to compare nothing else.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use memchr::memmem;
use pi_sbx_base::files::read_bounded;
use pi_sbx_protocol::SandboxPath;
use rustix::fs::CWD;

use crate::local::cover::Cover;
use crate::local::inside::{name_of, open_without_symlinks};
use crate::local::layers::{Layer, Layers};
use crate::local::mount_helper::Operation;

pub const SETTINGS: [(&str, &str, &str); 2] =
    [("core", "checkStat", "minimal"), ("core", "trustctime", "false")];
/// The limit for all indexes together.
const MAX_INDEX_BYTES: u64 = 512 << 20;
/// The limits on names to look at, in the worktree and in a hidden folder. Past them git fails on what is hidden,
/// and says so.
const MAX_WALKED: usize = 200_000;
const MAX_IN_FOLDER: usize = 500;
/// The same for the untracked files from an index's second, each of which takes a search of the indexes.
const MAX_UNTRACKED: usize = 100;

/// The indexes of a repository, its submodules and its worktrees.
pub struct Indexes {
    files: Vec<(PathBuf, Vec<u8>)>,
    /// Each index with a second, for which `avoid_racy_index` has run.
    examined: RefCell<BTreeSet<(PathBuf, i64)>>,
}

impl Indexes {
    pub fn read(git_dirs: &BTreeSet<PathBuf>) -> Self {
        let mut room = MAX_INDEX_BYTES;
        let read = |git_dir: &PathBuf| {
            let file = git_dir.join("index");
            let bytes = read_bounded(&file, room).ok()?;
            room -= bytes.len() as u64;
            Some((file, bytes))
        };
        Self { files: git_dirs.iter().filter_map(read).collect(), examined: RefCell::default() }
    }

    /// The indexes that may list the path. They are only searched for its name, since a needless cover does no harm.
    fn listing<'a>(&'a self, path: &Path, real: &Metadata) -> impl Iterator<Item = &'a Path> + use<'a> {
        let mut name = path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
        name.push(if real.is_dir() { b'/' } else { 0 });
        // Version 4 shortens its names, and a split index has them in another file.
        let has_plain_names =
            |bytes: &[u8]| bytes.get(7) != Some(&4) && memmem::find(bytes, b"link\0\0").is_none();
        let may_list = move |bytes: &[u8]| memmem::find(bytes, &name).is_some() || !has_plain_names(bytes);
        self.files.iter().filter(move |(_, bytes)| may_list(bytes)).map(|(file, _)| file.as_path())
    }

    /// The cover for a hidden path that git tracks. `tree` is the top of the worktree.
    pub fn cover(&self, path: &Path, tree: &Path) -> Option<Cover> {
        let mut room = MAX_IN_FOLDER;
        let cover = self.cover_within(path, tree, &mut room)?;
        Some(if room == 0 { Cover::Folder } else { cover })
    }

    fn cover_within(&self, path: &Path, tree: &Path, room: &mut usize) -> Option<Cover> {
        *room = room.checked_sub(1)?;
        let real = path.symlink_metadata().ok().filter(|_| path.starts_with(tree))?;
        let indexes: Vec<_> = self.listing(path, &real).collect();
        indexes.first()?;
        if real.is_symlink() {
            return Some(Cover::Symlink(SandboxPath::new(path.read_link().ok()?)));
        }
        if real.is_dir() {
            let mut names: Vec<_> = fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .take(*room)
                .map(|entry| entry.file_name())
                .collect();
            names.sort();
            let entry = |name: OsString| {
                Some((SandboxPath::new(&name), self.cover_within(&path.join(&name), tree, room)?))
            };
            return Some(Cover::Tree(names.into_iter().filter_map(entry).collect()));
        }
        for index in indexes {
            if self.examined.borrow_mut().insert((index.into(), real.mtime())) {
                self.avoid_racy_index(index, &real, tree);
            }
        }
        Some(Cover::like(&real))
    }

    /// Git rereads a file that is from the same second as its index, as after a clone, since it could have
    /// changed again within that second. If no tracked file did, the index's time is moved to the next second.
    fn avoid_racy_index(&self, index: &Path, hidden: &Metadata, tree: &Path) -> Option<()> {
        let opened = open_without_symlinks(CWD, index).ok()?;
        let written = fs::metadata(name_of(&opened))
            .ok()
            .filter(|found| found.is_file() && found.mtime() == hidden.mtime())?;
        let next_second = UNIX_EPOCH + Duration::from_secs(written.mtime().unsigned_abs() + 1);
        let wait = next_second.duration_since(SystemTime::now()).unwrap_or_default();
        sleep(wait.min(Duration::from_secs(1)));
        // File times move in ticks of some milliseconds, so the last files of a checkout have the index's very time.
        let (doubtful, checked_out) = (written.modified().ok()?..next_second, self.inodes_with(&written));
        let may_have_changed = |file: &Metadata| {
            file.modified().map_or(true, |time| {
                doubtful.contains(&time)
                    && !(time == doubtful.start && checked_out.contains(&(file.ino() as u32)))
            })
        };
        let (mut folders, mut walked, mut searched) = (vec![tree.to_owned()], 0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).ok()?.flatten().filter(|entry| entry.file_name() != ".git") {
                let found = entry.metadata().ok()?;
                walked += 1;
                let is_doubtful = !found.is_dir() && may_have_changed(&found);
                searched += usize::from(is_doubtful);
                let is_tracked =
                    || searched > MAX_UNTRACKED || self.listing(&entry.path(), &found).next().is_some();
                if walked > MAX_WALKED || (is_doubtful && is_tracked()) {
                    return None;
                }
                folders.extend(found.is_dir().then(|| entry.path()));
            }
        }
        File::open(name_of(&opened)).ok()?.set_modified(next_second).ok()
    }

    /// The inodes that the indexes list with this file's time. An entry has its time, its device, then its inode.
    fn inodes_with(&self, time: &Metadata) -> BTreeSet<u32> {
        let time = [time.mtime(), time.mtime_nsec()].map(|part| (part as u32).to_be_bytes()).concat();
        let mut inodes = BTreeSet::new();
        for (_, bytes) in &self.files {
            let fields = memmem::find_iter(bytes, &time).filter_map(|at| bytes.get(at + 12..)?.first_chunk());
            inodes.extend(fields.copied().map(u32::from_be_bytes).take(MAX_WALKED));
        }
        inodes
    }

    /// Stand-ins for the tracked names in folders that are hidden but for some paths in them. Git would
    /// take a missing name for deleted.
    pub fn stand_ins(&self, layers: &Layers, tree: &Path) -> Vec<(PathBuf, Operation)> {
        let mut operations = Vec::new();
        for root in partly_hidden(layers, tree) {
            let mut folders = vec![root.clone()];
            while let Some(folder) = folders.pop() {
                for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                    if layers.0.contains_key(&path) {
                        continue;
                    } else if layers.below(&path).next().is_some() {
                        folders.push(path);
                    } else if let Some(cover) = self.cover(&path, tree) {
                        operations.push((path, Operation::Create { cover, layer: SandboxPath::new(root) }));
                    }
                }
            }
        }
        operations
    }
}

/// The worktree's folders that are hidden but for some paths in them.
pub fn partly_hidden<'a>(layers: &'a Layers, tree: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    layers.below(tree).filter(|(_, layer)| **layer == Layer::EmptyReadOnly).map(|(root, _)| root)
}
