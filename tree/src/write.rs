//! Makes changes in a folder, each only if its path still has what the change expects.

use std::fs::File;
use std::io::{self, ErrorKind};

use rustix::fs::{AtFlags, OFlags, fchmod, fstat, mkdirat, openat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::content::{Digest, Source};
use crate::folder::{Cursor, Folder, NO_FOLLOW, Stamp, is_gone, to_mode};
use crate::manifest::{Change, Entry};
use crate::parallel;
use crate::path::TreePath;
use crate::scan::CachedFile;

/// The bits that the owner needs of a folder in order to change it.
const WRITABLE: u16 = 0o700;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Care {
    /// A path that is not as expected is an error.
    Strict,
    /// It is left as it is. So a write that was cut off can be made again, or reversed.
    Resume,
    /// The folder is new, and nothing else uses it until all is written. So files get their names at once.
    Fresh,
}

/// The first path that is not as its change expects.
pub fn check<'a>(
    folder: &Folder,
    changes: impl IntoIterator<Item = &'a Change>,
) -> io::Result<Option<TreePath>> {
    let mut cursor = folder.cursor();
    for Change { path, old, .. } in changes {
        if !cursor.holds(path, old.as_ref(), 0o500).map_err(|error| at(path, error))? {
            return Ok(Some(path.clone()));
        }
    }
    Ok(None)
}

/// The changes are in the order of their paths. An error leaves some of them made, and no file half written.
/// For a fresh folder it returns what a scanner would learn by reading the files.
pub fn write(
    folder: &Folder,
    changes: &[Change],
    source: &dyn Source,
    care: Care,
) -> io::Result<Vec<CachedFile>> {
    let writer = Writer { folder, source, care };
    let is_folder = |entry: &Option<Entry>| entry.as_ref().is_some_and(Entry::is_folder);
    let mut cursor = folder.cursor();
    // Removals come first, which makes room and frees names.
    for change in changes.iter().rev().filter(|change| writer.removes_first(change) || care == Care::Resume) {
        writer.report(change, writer.remove(&mut cursor, change))?;
    }
    cursor = folder.cursor();
    for change in changes.iter().filter(|change| is_folder(&change.new)) {
        writer.report(change, writer.make_folder(&mut cursor, change))?;
    }
    let files: Vec<_> =
        changes.iter().filter(|change| change.new.is_some() && !is_folder(&change.new)).collect();
    let threads = parallel::for_each(
        &files,
        || (folder.cursor(), Vec::new()),
        |(cursor, written), change| {
            let done = match care {
                Care::Fresh => writer
                    .create(cursor, change, change.path.name())
                    .map(|file| written.extend(file))
                    .map(|()| true),
                _ => writer.put(cursor, change),
            };
            writer.report(change, done)
        },
    )?;
    folder.finish().map(|()| threads.into_iter().flat_map(|(_, written)| written).collect())
}

struct Writer<'a> {
    folder: &'a Folder,
    source: &'a dyn Source,
    care: Care,
}

impl Writer<'_> {
    /// A rename replaces anything else.
    fn removes_first(&self, Change { old, new, .. }: &Change) -> bool {
        old.as_ref().is_some_and(|old| new.as_ref().is_none_or(|new| new.is_folder() != old.is_folder()))
    }

    /// `false` means that the path was not as expected.
    fn report(&self, change: &Change, done: io::Result<bool>) -> io::Result<()> {
        match done {
            Err(error) if !is_gone(&error) => Err(at(&change.path, error)),
            Ok(true) => Ok(()),
            _ if self.care == Care::Resume => Ok(()),
            _ => Err(at(&change.path, io::Error::other("it has changed meanwhile"))),
        }
    }

    fn remove(&self, cursor: &mut Cursor, change: &Change) -> io::Result<bool> {
        let Change { path, old, new } = change;
        if self.care == Care::Resume {
            unlinkat(cursor.parent(path, WRITABLE)?, draft_name(path), AtFlags::empty()).ok();
        }
        if !self.removes_first(change) || !cursor.holds(path, old.as_ref(), WRITABLE)? {
            return Ok(false);
        }
        let flags =
            if old.as_ref().is_some_and(Entry::is_folder) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match unlinkat(cursor.parent(path, WRITABLE)?, path.name(), flags) {
            // A folder stays with what has been put there since.
            Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(new.is_none()),
            removed => removed?,
        }
        self.folder.set_final_mode(path, None);
        Ok(true)
    }

    fn make_folder(&self, cursor: &mut Cursor, Change { path, old, new }: &Change) -> io::Result<bool> {
        let Some(Entry::Folder { mode }) = new else { return Ok(false) };
        let is_there = match mkdirat(cursor.parent(path, WRITABLE)?, path.name(), to_mode(WRITABLE)) {
            Ok(()) => true,
            Err(Errno::EXIST) => {
                (self.care == Care::Resume || old.as_ref().is_some_and(Entry::is_folder))
                    && cursor.holds(path, new.as_ref(), WRITABLE)?
            }
            Err(error) => return Err(error.into()),
        };
        if is_there {
            self.folder.set_final_mode(path, Some(*mode));
        }
        Ok(is_there)
    }

    fn put(&self, cursor: &mut Cursor, change: &Change) -> io::Result<bool> {
        let path = &change.path;

        let expected = change.old.as_ref().filter(|old| !old.is_folder());
        if self.care == Care::Resume && !cursor.holds(path, expected, WRITABLE)? {
            return Ok(false);
        }
        let draft = draft_name(path);
        unlinkat(cursor.parent(path, WRITABLE)?, &draft, AtFlags::empty()).ok();
        // The check comes after the slow part, which leaves the least time for a save to be overwritten.
        let placed = self.create(cursor, change, draft.as_bytes()).and_then(|_| {
            let is_as_expected = cursor.holds(path, expected, WRITABLE)?;
            let parent = cursor.parent(path, WRITABLE)?;
            if is_as_expected {
                renameat(parent, &draft, parent, path.name())?;
            }
            Ok(is_as_expected)
        });
        if !matches!(placed, Ok(true)) {
            unlinkat(cursor.parent(path, WRITABLE)?, &draft, AtFlags::empty()).ok();
        }
        placed
    }

    fn create(
        &self,
        cursor: &mut Cursor,
        Change { path, new, .. }: &Change,
        name: &[u8],
    ) -> io::Result<Option<CachedFile>> {
        let parent = cursor.parent(path, WRITABLE)?;
        match new {
            Some(Entry::Link(target)) => Ok(symlinkat(&**target, parent, name).map(|()| None)?),
            Some(Entry::File { mode, digest, .. }) => {
                let flags = NO_FOLLOW | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let mut file = File::from(openat(parent, name, flags, to_mode(0o600))?);
                self.source.copy(digest, &mut file)?;
                fchmod(&file, to_mode(*mode))?;
                Ok(Some((path.clone(), Stamp::of(&fstat(&file)?), *digest)))
            }
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "its content was not kept")),
        }
    }
}

/// The same for each try, so that a later one can remove what a killed one left.
fn draft_name(path: &TreePath) -> String {
    format!(".pi-sbx-draft-{:.16}", Digest::of(path.as_bytes()).to_string())
}

fn at(path: &TreePath, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path}: {error}"))
}
