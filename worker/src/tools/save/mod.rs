//! Saving a file so that a failure loses nothing.
//!
//! The content goes to a temporary file beside the file, which is then renamed over it. Where that would
//! change more than the content, or cannot be done, the file is written in place.

mod in_place;
mod temp_file;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::path_at::PathAt;
use super::refresh::CacheRefresher;
use super::{ToolError, check_cancelled, error, files};
use temp_file::TempFile;

/// How often a rename is tried. Another worker can remove the temporary file as stale, or a mount can
/// lose it.
const ATTEMPTS: u32 = 3;
/// The errors after which writing in place is not tried. It would most likely fail too, and less safely.
const NO_ROOM: &[Errno] = &[Errno::NOSPC, Errno::DQUOT, Errno::FBIG];

/// The file that a write or an edit changes.
pub struct SaveTarget<'a> {
    path: &'a Path,
    refresher: &'a CacheRefresher,
    /// The name at the end of any symlinks. It is the one to replace, so that they survive.
    path_at: PathAt,
    /// The file's metadata, or the error that says why there is none.
    pub found: io::Result<Metadata>,
}

/// An existing file, open for writing.
pub struct Original {
    pub file: File,
    /// The metadata when the file was opened.
    pub metadata: Metadata,
    /// The new content is made from the old, and must not replace any other.
    pub is_read: bool,
}

/// The result of an attempt to save by renaming.
enum Renamed {
    Yes,
    Impossible(io::Error),
}

impl<'a> SaveTarget<'a> {
    pub fn resolve(path: &'a Path, refresher: &'a CacheRefresher) -> Result<Self, ToolError> {
        let mut path_at = PathAt::of(path);
        // Taking a file for absent would cost it its mode and hard links.
        let mut found = files::retry(|| path_at.symlink_metadata());
        if found.as_ref().is_ok_and(Metadata::is_symlink) {
            found = files::retry(|| path_at.metadata());
            let mut name = path.to_owned();
            for _ in 0..files::MAX_SYMLINKS {
                let Ok(link) = fs::read_link(&name) else { break };
                name.pop();
                name.push(link);
            }
            path_at = PathAt::of(&name);
        }
        match found {
            Ok(ref metadata) => files::refuse_special(path, metadata)?,
            Err(ref cause) if error::is(cause, &[Errno::NOENT, Errno::NOTDIR]) => {}
            Err(cause) => return Err(ToolError::at(cause, "realpath", path)),
        }
        Ok(Self { path, refresher, path_at, found })
    }

    pub fn has_folder(&self) -> bool {
        self.path_at.folder().is_ok()
    }

    pub fn open(&self, flags: OFlags) -> io::Result<Original> {
        let file = self.path_at.open(flags)?;
        self.refresher.refresh_content(&file);
        Ok(Original { metadata: file.metadata()?, file, is_read: false })
    }

    /// Makes a file where there is none.
    pub fn create(&self, content: &[u8], cancel: &CancellationToken) -> Result<(), ToolError> {
        let unopened = |cause| ToolError::at(cause, "open", self.path);
        let folder = self.path_at.folder().map_err(unopened)?;
        // On a shared mount a temporary file would double the requests, and there is no old content to guard.
        if !self.refresher.is_shared(folder)
            && let Renamed::Yes = self.rename_into_place(None, content, cancel)?
        {
            return Ok(());
        }
        let file = files::retry(|| files::create_new(folder, &self.path_at.name, 0o666)).map_err(unopened)?;
        temp_file::fill(file, None, content, cancel)
            .inspect_err(|_| _ = rustix::fs::unlinkat(folder, &self.path_at.name, AtFlags::empty()))
    }

    /// Gives the file new content. Hands it back if a new one has taken its name.
    pub fn replace(
        &self,
        original: Original,
        content: &[u8],
        cancel: &CancellationToken,
    ) -> Result<Option<File>, ToolError> {
        // A shared mount hides the host's access lists, so a temporary file could grant more than the
        // file does.
        let is_shared = self.refresher.is_shared(&original.file);
        if original.metadata.nlink() <= 1 && !is_shared {
            match self.rename_into_place(Some(&original), content, cancel)? {
                Renamed::Yes => return Ok(Some(original.file)),
                Renamed::Impossible(cause) if error::is(&cause, NO_ROOM) => {
                    return Err(ToolError::at(cause, "open", self.path));
                }
                Renamed::Impossible(_) => {}
            }
        }
        let copy = if is_shared { self.recovery_copy(content, cancel)? } else { None };
        check_cancelled(cancel)?;
        self.check_unchanged(&original)?;
        match (in_place::overwrite((&original.file, self.path), original.metadata.len(), content), copy) {
            (Err(torn @ ToolError::Torn { .. }), Some(copy)) => {
                let copy = self.path_at.folder_path.join(copy.keep());
                return Err(ToolError::TornWithCopy { torn: torn.into(), copy });
            }
            (outcome, _) => outcome?,
        }
        match self.look_again() {
            Ok(now) if identity(&now) == identity(&original.metadata) => Ok(None),
            _ => Err(ToolError::ReplacedMeanwhile(self.path.into())),
        }
    }

    /// Holds the content while the file is written in place, in case the worker is killed halfway.
    fn recovery_copy(
        &self,
        content: &[u8],
        cancel: &CancellationToken,
    ) -> Result<Option<TempFile<'_>>, ToolError> {
        match self.path_at.folder().and_then(TempFile::for_recovery) {
            Ok((temp, file)) => temp_file::fill(file, None, content, cancel).map(|()| Some(temp)),
            Err(cause) if error::is(&cause, NO_ROOM) => Err(ToolError::at(cause, "open", self.path)),
            // Some folders allow changing a file but not creating one.
            Err(_) => Ok(None),
        }
    }

    fn rename_into_place(
        &self,
        original: Option<&Original>,
        content: &[u8],
        cancel: &CancellationToken,
    ) -> Result<Renamed, ToolError> {
        let folder = self.path_at.folder().map_err(|cause| ToolError::at(cause, "open", self.path))?;
        temp_file::remove_stale_once((folder, &self.path_at.folder_path), cancel);
        let old = original.map(|original| (&original.file, &original.metadata));
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (temp, file) = match files::retry(|| TempFile::create(folder, old)) {
                Ok(created) => created,
                Err(cause) => return Ok(Renamed::Impossible(cause)),
            };
            temp_file::fill(file, old.map(|(_, metadata)| metadata), content, cancel)?;
            check_cancelled(cancel)?;
            original.map_or(Ok(()), |original| self.check_unchanged(original))?;
            match temp.rename_to(&self.path_at.name) {
                Ok(()) => return Ok(Renamed::Yes),
                Err(cause) if attempt < ATTEMPTS && error::is(&cause, files::TRANSIENT_ERRORS) => {}
                Err(cause) => return Ok(Renamed::Impossible(cause)),
            }
        }
    }

    /// The last look before the file changes: another program may have saved it since it was read.
    fn check_unchanged(&self, original: &Original) -> Result<(), ToolError> {
        let version = |file: &Metadata| (identity(file), file.len(), file.ctime(), file.ctime_nsec());
        if !original.is_read
            || self.look_again().is_ok_and(|now| version(&now) == version(&original.metadata))
        {
            return Ok(());
        }
        Err(ToolError::ChangedMeanwhile(self.path.into()))
    }

    fn look_again(&self) -> io::Result<Metadata> {
        self.refresher.refresh_name(self.path_at.folder()?, &self.path_at.name);
        files::retry(|| self.path_at.symlink_metadata())
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Closes a file and checks the result: a shared mount may report a full disk no sooner.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was taken from its only owner, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
