//! Saving a file so that a failure loses nothing.
//!
//! The content goes to a draft beside the file, which is then renamed over it. Where that would
//! change more than the content, or cannot be done, the file is written in place.

mod draft;
mod in_place;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::{ToolError, error, files, heed};
use draft::Draft;

/// Linux follows no more in one path.
const MAX_LINKS: usize = 40;
/// Another worker's sweep can take a draft away, and a mount can lose sight of one.
const ATTEMPTS: u32 = 3;
/// Writing in place would most likely fail too, and less safely.
const NO_ROOM: &[Errno] = &[Errno::NOSPC, Errno::DQUOT, Errno::FBIG];

/// Where a write or an edit lands.
pub struct Target<'a> {
    path: &'a Path,
    /// The name at the end of any symbolic links. It is the one to replace, so that they survive.
    name: PathBuf,
    /// What is there, or why nothing is.
    pub found: io::Result<Metadata>,
}

/// What became of an attempt to save by renaming.
enum Renamed {
    Yes,
    Impossible(io::Error),
}

impl<'a> Target<'a> {
    pub fn resolve(path: &'a Path) -> Result<Self, ToolError> {
        let mut name = path.to_owned();
        // Taking a file for absent would cost it its mode and links.
        let mut found = files::persist(|| fs::symlink_metadata(path));
        if found.as_ref().is_ok_and(Metadata::is_symlink) {
            found = files::persist(|| fs::metadata(path));
            for _ in 0..MAX_LINKS {
                let Ok(link) = fs::read_link(&name) else { break };
                name.pop();
                name.push(link);
            }
        }
        match found {
            Ok(ref metadata) => files::refuse_special(path, metadata)?,
            Err(ref cause) if error::is(cause, &[Errno::NOENT, Errno::NOTDIR]) => {}
            Err(cause) => return Err(ToolError::at(cause, "realpath", path)),
        }
        Ok(Self { path, name, found })
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        files::open(self.path, flags)
    }

    /// Makes a file where there is none.
    pub fn create(&self, content: &[u8], cancel: &CancellationToken) -> Result<(), ToolError> {
        if let Renamed::Yes = self.rename_into_place(None, content, cancel)? {
            return Ok(());
        }
        // Some mounts rename nothing, and a draft's name can be the one that is too long.
        let file = File::create_new(&self.name).map_err(|cause| ToolError::at(cause, "open", self.path))?;
        draft::fill(file, None, content, cancel).inspect_err(|_| _ = fs::remove_file(&self.name))
    }

    /// Gives new content to the file that [`Target::open`] opened for writing. Hands it back if
    /// a new one has taken its name.
    pub fn replace(
        &self,
        file: File,
        content: &[u8],
        cancel: &CancellationToken,
    ) -> Result<Option<File>, ToolError> {
        let metadata = file.metadata().map_err(|cause| ToolError::during(cause, "fstat"))?;
        if metadata.nlink() == 1 {
            match self.rename_into_place(Some((&file, &metadata)), content, cancel)? {
                Renamed::Yes => return Ok(Some(file)),
                Renamed::Impossible(cause) if error::is(&cause, NO_ROOM) => {
                    return Err(ToolError::at(cause, "open", self.path));
                }
                Renamed::Impossible(_) => {}
            }
        }
        heed(cancel)?;
        in_place::overwrite((&file, self.path), metadata.len(), content).map(|()| None)
    }

    fn rename_into_place(
        &self,
        old: Option<(&File, &Metadata)>,
        content: &[u8],
        cancel: &CancellationToken,
    ) -> Result<Renamed, ToolError> {
        let folder = self.name.parent().unwrap_or(&self.name);
        draft::sweep_once(folder, cancel);
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (draft, file) = match files::persist(|| Draft::create(folder, old)) {
                Ok(created) => created,
                Err(cause) => return Ok(Renamed::Impossible(cause)),
            };
            draft::fill(file, old.map(|(_, metadata)| metadata), content, cancel)?;
            heed(cancel)?;
            match draft.rename_to(&self.name) {
                Ok(()) => return Ok(Renamed::Yes),
                Err(cause) if attempt < ATTEMPTS && error::is(&cause, files::PASSING) => {}
                Err(cause) => return Ok(Renamed::Impossible(cause)),
            }
        }
    }
}

/// Closes a file and heeds the result: a shared mount may report a full disk no sooner.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was taken from its only owner, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
