//! Lists a folder, and decides what is covered. It reads no content but that of ignore files and git's index.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering};

use bincode::{Decode, Encode};
use rustix::fs::{Dir, FileType};

use crate::content::Digest;
use crate::folder::{Cursor, Folder, Stamp, is_gone, kind, look, read_link};
use crate::ignores::{Ignores, Reader};
use crate::manifest::{Entry, Reason};
use crate::parallel;
use crate::path::TreePath;

/// The limit on a manifest's entries. One with a long path or target counts several times.
pub const MAX_ENTRIES: usize = 250_000;

pub(crate) fn weight(path: &TreePath, entry: Option<&Entry>) -> usize {
    let target = if let Some(Entry::Link(target)) = entry { target.len() } else { 0 };
    1 + (path.as_bytes().len() + target) / 256
}

/// Whether a path must not be read.
pub type Hidden<'a> = &'a (dyn Fn(&TreePath) -> bool + Sync);

/// A scan starts from a basis, usually the last one's result. What that covers stays covered, whatever the
/// ignore rules now say.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct ScanOptions {
    /// What the basis does not cover stays so too. A deleted `.gitignore` then adds nothing.
    pub keeps_uncovered: bool,
    pub new_names: NewNames,
    pub skips_git: bool,
    /// The folder itself is a git directory.
    pub is_git_dir: bool,
    /// If there are any, only these paths are covered, with all in them.
    pub only: BTreeSet<TreePath>,
    /// The text of the user's own ignore file.
    pub excludes: Vec<u8>,
    /// More of such text, for the root's repository alone.
    pub root_excludes: Vec<u8>,
    /// The root's index, if its git directory is elsewhere.
    pub index: Option<Vec<u8>>,
    /// Ignored paths to cover anyway, as the text of an ignore file.
    pub includes: String,
    /// Git's own files have no such limit.
    pub max_file_bytes: u64,
    /// It counts once for git directories, and once for all else.
    pub max_bytes: u64,
}

/// What becomes of a name that the basis lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum NewNames {
    #[default]
    Covered,
    /// It is only known to be there, unless it is in a git directory.
    Listed,
    /// The way out when there are too many.
    LeftOut,
}

#[derive(Default)]
pub(crate) struct Known {
    pub basis: Option<Entry>,
    pub cached: Option<(Stamp, Digest)>,
}

pub(crate) struct Found {
    pub path: TreePath,
    /// For a file that is still to be read, it has no digest.
    pub entry: Entry,
    pub is_unread: bool,
    pub is_in_git: bool,
    /// Whether the basis has this very entry.
    pub is_as_before: bool,
}

/// A folder to list.
#[derive(Clone, Default)]
struct Visit {
    path: TreePath,
    ignores: Ignores,
    is_ignored: bool,
    is_in_git: bool,
    /// Whether all that is in it is among [`ScanOptions::only`].
    is_wanted: bool,
}

struct Lister<'a> {
    cursor: Cursor<'a>,
    found: Vec<Found>,
    next: Vec<Visit>,
    unreadable: Vec<TreePath>,
}

pub(crate) struct Walk<'a> {
    pub folder: &'a Folder,
    pub options: &'a ScanOptions,
    pub hidden: Hidden<'a>,
    pub known: &'a HashMap<TreePath, Known>,
    pub reader: &'a Reader,
    pub weight: AtomicUsize,
}

impl Walk<'_> {
    /// It fails with [`ErrorKind::QuotaExceeded`] if there are too many entries.
    pub fn run(&self) -> io::Result<Vec<Found>> {
        let ScanOptions { is_git_dir, only, .. } = self.options;
        let mut level =
            vec![Visit { is_in_git: *is_git_dir, is_wanted: only.is_empty(), ..Visit::default() }];
        let (mut found, mut unreadable) = (Vec::new(), BTreeSet::new());
        while !level.is_empty() {
            let start =
                || Lister { cursor: self.folder.cursor(), found: vec![], next: vec![], unreadable: vec![] };
            let listers =
                parallel::for_each(&level, start, |lister, visit| match self.list(lister, visit) {
                    Err(error) if is_gone(&error) => Ok(()),
                    Err(error) if error.kind() == ErrorKind::PermissionDenied && !visit.path.is_root() => {
                        lister.unreadable.push(visit.path.clone());
                        Ok(())
                    }
                    listed => listed,
                })?;
            level.clear();
            for mut lister in listers {
                found.append(&mut lister.found);
                level.append(&mut lister.next);
                unreadable.extend(lister.unreadable);
            }
        }
        uncover(&mut found, &unreadable, Reason::Unreadable);
        Ok(found)
    }

    fn list(&self, lister: &mut Lister, visit: &Visit) -> io::Result<()> {
        let opened = lister.cursor.enter(&visit.path)?;
        let mut names = Vec::new();
        for listed in Dir::read_from(opened)?.take(4 * MAX_ENTRIES) {
            let listed = listed?;
            if !matches!(listed.file_name().to_bytes(), b"." | b"..") {
                names.push(listed);
            }
        }
        if names.len() > 2 * MAX_ENTRIES {
            return Err(too_many());
        }
        let has = |name: &[u8]| names.iter().any(|listed| listed.file_name().to_bytes() == name);
        let mut visit = visit.clone();
        if !visit.is_in_git && (visit.path.is_root() || has(b".git")) {
            let ScanOptions { excludes, root_excludes, index, .. } = self.options;
            let is_root = visit.path.is_root();
            let excludes = [&excludes[..], if is_root { &root_excludes[..] } else { &[] }].concat();
            visit.ignores = Ignores::at_top(
                self.reader,
                self.folder,
                &visit.path,
                excludes,
                index.as_deref().filter(|_| is_root),
            );
        }
        if !visit.is_in_git && has(b".gitignore") {
            visit.ignores = visit.ignores.with_gitignore(self.reader, &visit.path, opened);
        }
        let mut bytes = visit.path.prefix();
        let (prefix_bytes, mut total) = (bytes.len(), 0);
        for listed in &names {
            let name = listed.file_name().to_bytes();
            bytes.truncate(prefix_bytes);
            bytes.extend(name);
            let (path, known) = match self.known.get_key_value(&bytes[..]) {
                Some((path, known)) => (path.clone(), known),
                // A path that is too long or too deep makes its folder unreadable.
                None => (TreePath::new(&bytes).ok_or(ErrorKind::PermissionDenied)?, &Known::default()),
            };
            // The built-in sandbox makes that folder to mount on.
            if (visit.is_in_git && name == b".pi-sbx")
                || (self.options.new_names == NewNames::LeftOut && known.basis.is_none())
            {
                continue;
            }
            match self.examine(opened, &visit, path, known) {
                Err(error) if is_gone(&error) => {}
                examined => {
                    let (found, next) = examined?;
                    total += weight(&found.path, Some(&found.entry));
                    lister.found.push(found);
                    lister.next.extend(next);
                }
            }
        }
        if self.weight.fetch_add(total, Ordering::Relaxed) + total > MAX_ENTRIES {
            Err(too_many())
        } else {
            Ok(())
        }
    }

    fn examine(
        &self,
        parent: BorrowedFd,
        visit: &Visit,
        path: TreePath,
        known: &Known,
    ) -> io::Result<(Found, Option<Visit>)> {
        let options = self.options;
        let stat = look(parent, path.name())?;
        let (kind, stamp) = (kind(&stat), Stamp::of(&stat));
        let is_folder = kind == FileType::Directory;
        let is_in_git = visit.is_in_git || path.name() == b".git";
        let is_wanted = visit.is_wanted || options.only.contains(&path);
        let was_covered = matches!(known.basis, Some(Entry::Uncovered(Reason::TooLarge { .. })))
            || known.basis.as_ref().is_some_and(Entry::is_covered);
        let was_ignored = options.keeps_uncovered && known.basis == Some(Entry::Uncovered(Reason::Ignored));
        let is_ignored = !is_in_git
            && (is_folder || !was_covered)
            && (was_ignored || visit.is_ignored || visit.ignores.matches(&path, is_folder));
        let reason = match known.basis {
            _ if (self.hidden)(&path) => Some(Reason::Hidden),
            Some(Entry::Uncovered(reason))
                if options.keeps_uncovered
                    && !was_covered
                    && !(was_ignored && self.is_included(&path, is_folder)) =>
            {
                Some(reason)
            }
            None if options.new_names == NewNames::Listed && !visit.is_in_git => Some(Reason::Outside),
            _ if !is_wanted && !self.leads_to_wanted(&path) => Some(Reason::Outside),
            _ if is_in_git && options.skips_git => Some(Reason::Git),
            // Git LFS can fetch these again, and they would crowd the history out.
            _ if path.name() == b"lfs" && visit.path.name() == b".git" => Some(Reason::Ignored),
            _ if was_covered || !is_ignored => None,
            _ if visit.ignores.is_tracked(self.reader, self.folder, &path)
                || self.is_included(&path, is_folder) =>
            {
                None
            }
            _ => Some(Reason::Ignored),
        };
        let (mut is_unread, mut next) = (false, None);
        let entry = match (reason, kind) {
            (Some(reason), _) => Entry::Uncovered(reason),
            (None, FileType::Directory) => {
                if was_covered || options.keeps_uncovered {
                    self.folder.unlock(parent, &path, stamp.mode, 0o500);
                }
                let ignores = visit.ignores.clone();
                next = Some(Visit { path: path.clone(), ignores, is_ignored, is_in_git, is_wanted });
                Entry::Folder { mode: stamp.mode }
            }
            (None, FileType::RegularFile) if stamp.size > options.max_file_bytes && !is_in_git => {
                stamp.too_large()
            }
            (None, FileType::RegularFile) => {
                let digest = known.cached.filter(|(cached, _)| *cached == stamp).map(|(_, digest)| digest);
                is_unread = digest.is_none();
                Entry::File { mode: stamp.mode, size: stamp.size, digest: digest.unwrap_or_default() }
            }
            (None, FileType::Symlink) => read_link(parent, path.name())?,
            (None, _) => Entry::Special,
        };
        let is_as_before = known.basis.as_ref() == Some(&entry);
        Ok((Found { path, entry, is_unread, is_in_git, is_as_before }, next))
    }

    fn leads_to_wanted(&self, path: &TreePath) -> bool {
        let prefix = path.prefix();
        let mut from = self.options.only.range::<[u8], _>((Bound::Included(&prefix[..]), Bound::Unbounded));
        from.next().is_some_and(|wanted| wanted.is_within(path))
    }

    /// An ignored folder is searched only if a line names it, so that `.env` does not search `node_modules`.
    fn is_included(&self, path: &TreePath, is_folder: bool) -> bool {
        let text = &self.options.includes;
        let Some(rules) = (!text.is_empty()).then(|| self.reader.compile(text.as_bytes())).flatten() else {
            return false;
        };
        let prefix = path.prefix();
        let names_it =
            |line: &str| line.trim_start_matches(['\u{feff}', '/']).as_bytes().starts_with(&prefix);
        rules.matched_path_or_any_parents(path.as_path(), is_folder).is_ignore()
            || (is_folder && text.lines().any(names_it))
    }
}

/// Drops what is in these folders, and marks them as not covered.
pub(crate) fn uncover(found: &mut Vec<Found>, folders: &BTreeSet<TreePath>, reason: Reason) {
    if folders.is_empty() {
        return;
    }
    found.retain(|each| !each.path.parents().any(|parent| folders.contains(parent)));
    for each in found.iter_mut().filter(|each| folders.contains(&each.path)) {
        (each.entry, each.is_unread, each.is_as_before) = (Entry::Uncovered(reason), false, false);
    }
}

pub(crate) fn too_many() -> io::Error {
    io::Error::new(ErrorKind::QuotaExceeded, format!("it has over {MAX_ENTRIES} files and folders"))
}
