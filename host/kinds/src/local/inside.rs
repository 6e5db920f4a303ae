//! A running sandbox's files, as the controller reaches them from outside. The sandbox controls them, so
//! no symlink is followed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use pi_sbx_base::files::read_bounded;
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags, mkdirat, openat,
    openat2, renameat, statat, statx, unlinkat,
};
use rustix::process::{Signal, pidfd_send_signal};

/// Bubblewrap's own process is the first.
const WORKER_PROCESS: &str = "2";
const MAX_COMMAND_LINE_BYTES: u64 = 4096;
/// A killed process may hang in a file system's call, but it makes no other.
const KILL_TIME: Duration = Duration::from_secs(1);

pub struct Inside {
    /// The sandbox's mount namespace.
    pub namespace: OwnedFd,
    /// The sandbox's root directory.
    pub root: OwnedFd,
}

impl Inside {
    pub fn stat(&self, path: &Path) -> rustix::io::Result<Statx> {
        statx(&self.root, relative(path), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE | StatxFlags::MODE)
    }

    /// Whether the sandbox has at this path the very file or folder that the host has there now.
    pub fn has_hosts(&self, path: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
        self.open(path).is_ok_and(|found| identity(&name_of(&found)) == identity(path))
    }

    pub fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        open_without_symlinks(&self.root, relative(path))
    }

    pub fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        read_bounded(&name_of(&self.open(path)?), max_bytes)
    }

    pub fn replace(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        replace_file(&self.open(folder)?, name.as_ref(), content)
    }

    pub fn make_folder(&self, path: &Path) -> bool {
        make_folder(&self.root, relative(path))
    }

    /// Whether any process runs besides the worker and its forks. One that cannot be examined counts.
    pub fn has_jobs(&self) -> bool {
        let proc = name_of(&self.root).join("proc");
        let identity = |id: &str| {
            let program = fs::metadata(proc.join(id).join("exe")).ok()?;
            let words = read_bounded(&proc.join(id).join("cmdline"), MAX_COMMAND_LINE_BYTES).ok()?;
            Some((program.dev(), program.ino(), words))
        };
        let (Some(worker), Ok(mut ids)) = (identity(WORKER_PROCESS), self.process_ids()) else {
            return true;
        };
        ids.any(|id| identity(&id).as_ref() != Some(&worker))
    }

    /// Kills the first process, which takes all others with it, and waits for that.
    pub fn kill_all(&self) {
        if let Ok(first) = File::open(name_of(&self.root).join("proc/1")) {
            pidfd_send_signal(first, Signal::KILL).ok();
        }
        let deadline = Instant::now() + KILL_TIME;
        while self.process_ids().is_ok_and(|mut ids| ids.next().is_some()) && Instant::now() < deadline {
            sleep(Duration::from_millis(1));
        }
    }

    /// All but the first.
    fn process_ids(&self) -> io::Result<impl Iterator<Item = String>> {
        let listing = fs::read_dir(name_of(&self.root).join("proc"))?;
        let names = listing.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|id| id.parse::<u32>().is_ok_and(|id| id > 1)))
    }
}

pub fn is_mount(found: Statx) -> bool {
    found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

/// Opens the name itself, even if it is a symlink, and fails if there is one on the way.
pub fn open_without_symlinks(folder: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Makes a folder, with no symlink on the way. Returns whether there is one now.
pub fn make_folder(base: impl AsFd, path: &Path) -> bool {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return false };
    open_without_symlinks(base, parent).is_ok_and(|parent| {
        mkdirat(&parent, name, Mode::from_raw_mode(0o777)).ok();
        statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir())
    })
}

/// A path that leads to what the descriptor has open, whatever has become of its name.
pub fn name_of(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// Puts a new file in a name's place in one step.
pub fn replace_file(folder: &OwnedFd, name: &Path, content: &[u8]) -> io::Result<()> {
    let draft = name.with_added_extension("pi-sbx");
    unlinkat(folder, &draft, AtFlags::empty()).ok();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(openat(folder, &draft, flags, Mode::from_raw_mode(0o644))?).write_all(content)?;
    Ok(renameat(folder, &draft, folder, name)?)
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
