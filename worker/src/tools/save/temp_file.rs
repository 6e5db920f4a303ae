//! The temporary file that becomes the saved one, and the removal of those that a killed worker left.

use std::collections::BTreeSet;
use std::fs::{File, Metadata, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, FileType, OFlags, XattrFlags};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use crate::tools::files::{self, Entries};
use crate::tools::{ToolError, check_cancelled};

const PREFIX: &str = ".pi-sbx-";
const SUFFIX: &str = ".tmp";
const RECOVERY_SUFFIX: &str = ".unsaved";
const REMEMBERED_FOLDERS: usize = 4096;
/// Linux's limit on one extended attribute, and on the list of their names.
const ATTRIBUTE_BYTES: usize = 64 * 1024;
const MODE_BITS: u32 = 0o7777;

/// A temporary file's name, which is removed unless it is renamed. No two temporary files ever have the
/// same one, so a worker can never put another's content in place.
pub struct TempFile<'a> {
    folder: &'a File,
    name: Option<PathBuf>,
}

impl<'a> TempFile<'a> {
    /// An empty temporary file with the owner, mode and attributes of `old`, or with those of a new file.
    pub fn create(folder: &'a File, old: Option<(&File, &Metadata)>) -> io::Result<(Self, File)> {
        let (temp, file) = Self::named(folder, SUFFIX, if old.is_some() { 0o600 } else { 0o666 })?;
        if let Some((old, wanted)) = old {
            let made = file.metadata()?;
            if (made.uid(), made.gid()) != (wanted.uid(), wanted.gid()) {
                fchown(&file, Some(wanted.uid()), Some(wanted.gid()))?;
            }
            copy_attributes(old, &file)?;
            file.set_permissions(Permissions::from_mode(wanted.mode() & MODE_BITS))?;
        }
        Ok((temp, file))
    }

    /// A private file that is never removed as stale, since it may be the only whole copy.
    pub fn for_recovery(folder: &'a File) -> io::Result<(Self, File)> {
        Self::named(folder, RECOVERY_SUFFIX, 0o600)
    }

    fn named(folder: &'a File, suffix: &str, mode: u32) -> io::Result<(Self, File)> {
        let name = PathBuf::from(format!("{PREFIX}{:016x}{suffix}", RandomState::new().hash_one(())));
        let file = files::create_new(folder, &name, mode)?;
        Ok((Self { folder, name: Some(name) }, file))
    }

    /// Leaves the file where it is, and returns its name.
    pub fn keep(mut self) -> PathBuf {
        self.name.take().unwrap_or_default()
    }

    pub fn rename_to(mut self, new_name: &Path) -> io::Result<()> {
        if let Some(name) = &self.name {
            rustix::fs::renameat(self.folder, name, self.folder, new_name)?;
        }
        self.name = None;
        Ok(())
    }
}

impl Drop for TempFile<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = rustix::fs::unlinkat(self.folder, name, AtFlags::empty());
        }
    }
}

/// Writes a temporary file's content and closes it. Its space is not reserved first: that would turn off
/// the flush with which ext4 guards a renamed file against a power cut.
pub fn fill(
    mut file: File,
    old: Option<&Metadata>,
    content: &[u8],
    cancel: &CancellationToken,
) -> Result<(), ToolError> {
    for stride in content.chunks(files::CANCEL_CHECK_BYTES) {
        check_cancelled(cancel)?;
        file.write_all(stride).map_err(|cause| ToolError::during(cause, "write"))?;
    }
    // Writing clears the set-user and set-group bits.
    if let Some(mode) = old.map(|old| old.mode() & MODE_BITS).filter(|mode| mode & 0o6000 != 0) {
        file.set_permissions(Permissions::from_mode(mode))
            .map_err(|cause| ToolError::during(cause, "fchmod"))?;
    }
    super::close(file).map_err(|cause| ToolError::during(cause, "close"))
}

/// Makes the extended attributes equal. Access lists are among them, and a temporary file may inherit one.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let (wanted, inherited) = (attribute_names(from)?, attribute_names(to)?);
    for name in inherited.difference(&wanted) {
        rustix::fs::fremovexattr(to, name.as_slice())?;
    }
    for name in &wanted {
        let value = attribute(from, name)?;
        if !inherited.contains(name) || attribute(to, name)? != value {
            rustix::fs::fsetxattr(to, name.as_slice(), &value, XattrFlags::empty())?;
        }
    }
    Ok(())
}

fn attribute_names(file: &File) -> io::Result<BTreeSet<Vec<u8>>> {
    // The list is nearly always empty, and the kernel allocates as much room as it is offered.
    if let Ok(0) | Err(Errno::NOTSUP | Errno::NOSYS) = rustix::fs::flistxattr(file, &mut [0u8; 1]) {
        return Ok(BTreeSet::new());
    }
    let mut list = Vec::with_capacity(ATTRIBUTE_BYTES);
    rustix::fs::flistxattr(file, spare_capacity(&mut list))?;
    Ok(list.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect())
}

fn attribute(file: &File, name: &[u8]) -> io::Result<Vec<u8>> {
    let mut value = Vec::with_capacity(ATTRIBUTE_BYTES);
    rustix::fs::fgetxattr(file, name, spare_capacity(&mut value))?;
    Ok(value)
}

/// Removes temporary files from a folder, the first time that this worker saves there. Only a killed worker
/// leaves one, and a new worker follows it. If a temporary file is a live worker's, that one starts again.
pub fn remove_stale_once((folder, path): (&File, &Path), cancel: &CancellationToken) {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let mut swept = SWEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if swept.contains(path) {
        return;
    }
    let mut entries = Entries::default();
    let Ok(opened) = files::open_at(folder, Path::new("."), OFlags::DIRECTORY) else { return };
    if entries.fill(&opened, cancel).is_err() || cancel.is_cancelled() {
        return;
    }
    for (name, _) in
        entries.iter().filter(|&(name, kind)| kind == FileType::RegularFile && is_temp_file(name))
    {
        let _ = rustix::fs::unlinkat(&opened, name, AtFlags::empty());
    }
    if swept.len() == REMEMBERED_FOLDERS {
        swept.clear();
    }
    swept.insert(path.into());
}

fn is_temp_file(name: &[u8]) -> bool {
    let id = name.strip_prefix(PREFIX.as_bytes()).and_then(|rest| rest.strip_suffix(SUFFIX.as_bytes()));
    id.is_some_and(|id| id.len() == 16 && id.iter().all(u8::is_ascii_hexdigit))
}
