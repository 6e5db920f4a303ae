//! Makes the mounts over a running sandbox's protected paths, and restores those that have gone.
//!
//! A mount sits on a file, not on its name. When the host replaces the file, as `git config` and
//! most editors do, the kernel drops the mount.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_base::paths::canonical;
use pi_sbx_protocol::SandboxPath;
use rustix::fs::{FileType, Statx};
use rustix::io::Errno;

use super::cover::Cover;
use super::inside::{Inside, is_mount};
use super::layers::Layer;
use super::mount_helper::{self, Operation, Seal};
use super::protected_paths::{ProtectedPaths, Protection};

/// Mounts over each protected path that exists and lacks its mount. `cover_for` chooses what stands there.
pub fn restore_all(
    paths: &mut ProtectedPaths,
    inside: &Inside,
    mut cover_for: impl FnMut(&Path, Seal) -> Option<Cover>,
) -> Result<(), Problem> {
    let mut due = Vec::new();
    for (path, entry) in &paths.entries {
        let Some(is_mounted) = is_mounted(paths, inside, path, entry) else { continue };
        let cover = cover_for(path, entry.seal);
        let operation = match (&cover, &entry.cover) {
            (wanted, present) if is_mounted && wanted == present => continue,
            (Some(cover), _) => Operation::Cover(cover.clone()),
            // A plain seal copies what is there, which would be the old cover.
            (None, Some(_)) if is_mounted && entry.seal == Seal::ReadOnly => {
                Operation::Share { source: SandboxPath::new(path), writable: false }
            }
            (None, _) => Operation::Seal(entry.seal),
        };
        due.push(((path.clone(), operation), cover));
    }
    let (operations, covers): (Vec<_>, Vec<_>) = due.into_iter().unzip();
    mount_helper::apply(&inside.namespace, &operations)?;
    for ((path, _), cover) in operations.into_iter().zip(covers) {
        paths.entries.entry(path).and_modify(|entry| (entry.is_applied, entry.cover) = (true, cover));
    }
    Ok(())
}

/// Restores the mounts that have been made before. It needs no event, and works when all else cannot be mended.
pub fn restore_dropped(paths: &ProtectedPaths, inside: &Inside) -> Result<(), Problem> {
    let mut operations = Vec::new();
    // A moved seal was for one file, and not for its name.
    for (path, entry) in
        paths.entries.iter().filter(|(path, entry)| entry.is_applied && !paths.moved.contains(*path))
    {
        if is_mounted(paths, inside, path, entry) == Some(false) {
            // A cover fits only a name of its own kind.
            let is_folder = inside.stat(path).is_ok_and(|found| kind(found) == FileType::Directory);
            let cover = entry.cover.clone().filter(|cover| is_folder == cover.is_folder());
            operations.push((path.clone(), cover.map_or(Operation::Seal(entry.seal), Operation::Cover)));
        }
    }
    mount_helper::apply(&inside.namespace, &operations)
}

/// `None` if there is nothing to mount over.
fn is_mounted(paths: &ProtectedPaths, inside: &Inside, path: &Path, entry: &Protection) -> Option<bool> {
    // Hiding never waits.
    if entry.seal != Seal::Hidden && paths.deferred.iter().any(|folder| path.starts_with(folder)) {
        return None;
    }
    match inside.stat(path) {
        Ok(found) => Some(entry.is_applied && is_mount(found)),
        Err(Errno::NOENT | Errno::NOTDIR) => None,
        Err(_) if path.parent().is_some_and(|folder| paths.is_covered(folder)) => None,
        // The sandbox may have removed a folder's permissions for the moment.
        Err(_) => Some(false),
    }
}

/// Hides the host's Unix sockets in the shared folders. A read-only mount does not prevent connecting.
pub fn hide_host_sockets(
    paths: &ProtectedPaths,
    inside: &Inside,
    allowed: &[PathBuf],
) -> Result<(), Problem> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let bound: BTreeSet<_> = table.split(|byte| *byte == b'\n').filter_map(bound_path).collect();
    let mut exposed = Vec::new();
    for path in bound.into_iter().map(canonical) {
        let is_shared = matches!(paths.layers.at(&path), Some(Layer::Shared { .. }));
        let is_allowed = allowed.iter().any(|allowed| path.starts_with(allowed));
        if is_shared && !is_allowed && inside.stat(&path).is_ok_and(|found| kind(found) == FileType::Socket) {
            exposed.push((path, Operation::Seal(Seal::Hidden)));
        }
    }
    mount_helper::apply(&inside.namespace, &exposed)
}

fn kind(found: Statx) -> FileType {
    FileType::from_raw_mode(found.stx_mode.into())
}

/// The last column of a row of /proc/net/unix, if it is an absolute path.
fn bound_path(row: &[u8]) -> Option<&Path> {
    let start = row.iter().position(|byte| matches!(byte, b'/' | b'@'))?;
    (row[start] == b'/' && row[..start].ends_with(b" ")).then(|| Path::new(OsStr::from_bytes(&row[start..])))
}
