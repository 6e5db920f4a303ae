//! Reads and writes a repository's real config, in a folder that the sandbox can write.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::git::config::MAX_BYTES;
use pi_sbx_base::git::layout;
use pi_sbx_base::git::settings::{self, Change};
use pi_sbx_base::paths::{ResolvedPath, canonical};
use pi_sbx_workspace::CheckedWrite;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, unlinkat};
use rustix::io::Errno;

use crate::local::inside::{name_of, open_without_symlinks};

const LOCK: &str = "config.lock";
const LOCK_TRIES: u32 = 10;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

pub fn read(file: &Path) -> io::Result<Vec<u8>> {
    read_bounded(&name_of(&open_without_symlinks(CWD, file)?), MAX_BYTES)
}

/// Makes the changes while it holds git's lock.
///
/// Git would write the lock file and rename it. The sandbox could write to that file too, and the rename
/// would drop the mount over the config. So the config is written in place.
pub fn update(file: &Path, changes: &[Change]) -> io::Result<CheckedWrite> {
    let folder = open_without_symlinks(CWD, file.parent().unwrap_or(file))?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    for tries in 1.. {
        match openat(&folder, LOCK, flags, Mode::from_raw_mode(0o600)) {
            Ok(_) => break,
            Err(Errno::EXIST) if tries < LOCK_TRIES => sleep(LOCK_PAUSE),
            Err(Errno::EXIST) => return Err(io::Error::other("config.lock is in the way")),
            Err(error) => return Err(error.into()),
        }
    }
    let written = write_in_place(file, changes);
    unlinkat(&folder, LOCK, AtFlags::empty())?;
    written
}

fn write_in_place(file: &Path, changes: &[Change]) -> io::Result<CheckedWrite> {
    let opened = open_without_symlinks(CWD, file)?;
    let before = read_bounded(&name_of(&opened), MAX_BYTES)?;
    let after = settings::apply(&before, changes)
        .filter(|text| text.len() as u64 <= MAX_BYTES)
        .ok_or(io::Error::other("the file cannot be edited safely"))?;
    let target = OpenOptions::new().write(true).open(name_of(&opened))?;
    // A full disk fails here, before any of the old text is gone.
    if let Err(error) = overwrite(&target, &before, after.len()) {
        target.set_len(before.len() as u64)?;
        return Err(error);
    }
    overwrite(&target, &after, before.len())?;
    target.set_len(after.len() as u64)?;
    Ok(CheckedWrite { file: file.into(), before, after })
}

/// Writes the text with blank lines up to `length`, in one call, so that the file is valid before and after.
fn overwrite(file: &File, text: &[u8], length: usize) -> io::Result<()> {
    let mut padded = text.to_vec();
    padded.resize(length.max(text.len()), b'\n');
    file.write_all_at(&padded, 0)
}

/// Whether this sets a submodule's `core.worktree` to a folder whose `.git` points back, or removes it.
pub fn is_own_worktree(git_dir: &Path, Change { key, values }: &Change) -> bool {
    let names_own_folder = |value: &Vec<u8>| {
        let Ok(value) = str::from_utf8(value) else { return false };
        let tree = ResolvedPath::new(&git_dir.join(value));
        tree.symlinks.is_empty()
            && !tree.real.iter().any(|name| name == ".git" || name == ".pi")
            && layout::pointed_git_dir(&tree.real).is_some_and(|pointed| canonical(&pointed) == git_dir)
    };
    let is_submodule =
        git_dir.ancestors().any(|above| above.ends_with("modules") && above.with_file_name("HEAD").is_file());
    key.to_string() == "core.worktree" && is_submodule && values.iter().all(names_own_folder)
}
