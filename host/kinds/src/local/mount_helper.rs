//! Mounts over paths in a running sandbox, from outside it.
//!
//! The user who made a namespace may enter it with every capability, while the sandbox's own processes
//! have none. A process cannot leave again, so a short-lived copy of the controller does it. Each mount
//! goes onto a descriptor that was opened without following a symlink, so the sandbox cannot redirect it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use pi_sbx_base::Problem;
use pi_sbx_protocol::path_rules::Effect;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// What is mounted over a hidden path. Nobody may open them: an empty file would be taken for the real content, and committed.
pub const COVER_FOR_FILES: &str = "/.pi-sbx/hidden-file";
pub const COVER_FOR_FOLDERS: &str = "/.pi-sbx/hidden-folder";
const NS_GET_USERNS: u32 = 0xb701;
const MOUNT_ATTR_RDONLY: u64 = 1;
/// The limit on paths for one run of the helper. Even the longest then fit on a command line.
const MAX_PATHS_AT_ONCE: usize = 250;

/// What a mount over a path prevents. Each level includes the ones above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Seal {
    /// The path cannot be renamed or removed. A file cannot be written either.
    Pinned = b'a',
    ReadOnly = b'b',
    Hidden = b'c',
}

impl Seal {
    pub fn for_denial(effect: Effect) -> Self {
        if effect == Effect::DenyRead { Self::Hidden } else { Self::ReadOnly }
    }
}

/// Applies the seals in order. It blocks for a few milliseconds, so that no call gets ahead of it.
pub fn apply(namespace: &OwnedFd, seals: &[(PathBuf, Seal)]) -> Result<(), Problem> {
    for batch in seals.chunks(MAX_PATHS_AT_ONCE) {
        let arguments =
            batch.iter().map(|(path, seal)| [&[*seal as u8], path.as_os_str().as_bytes()].concat());
        let mut helper = Command::new("/proc/self/exe");
        helper.arg("seal").args(arguments.map(OsString::from_vec));
        let stderr = match namespace.try_clone().and_then(|namespace| helper.stdin(namespace).output()) {
            Ok(output) if output.status.success() => continue,
            Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        let fix = "The built-in sandbox needs Linux 5.12 or later, and a bubblewrap that is not setuid.";
        return Err(Problem::new("The sandbox's protected paths could not be mounted.", fix).quoting(&stderr));
    }
    Ok(())
}

/// The helper itself, `pi-sbx seal`. Stdin is the mount namespace, and each argument a seal and a path.
pub fn run(arguments: &[OsString]) -> Result<(), Problem> {
    enter(io::stdin()).map_err(|error| Problem::new(format!("Entering the sandbox failed: {error}."), ""))?;
    for (code, path) in arguments.iter().filter_map(|argument| argument.as_bytes().split_first()) {
        let seal = [Seal::Pinned, Seal::ReadOnly]
            .into_iter()
            .find(|seal| *seal as u8 == *code)
            .unwrap_or(Seal::Hidden);
        let path = Path::new(OsStr::from_bytes(path));
        mount_over(path, seal).map_err(|error| Problem::new(format!("{}: {error}.", path.display()), ""))?;
    }
    Ok(())
}

fn enter(mounts: impl AsFd) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    let owner = unsafe { libc::ioctl(mounts.as_fd().as_raw_fd(), NS_GET_USERNS as _) };
    if owner < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call above made this descriptor.
    let owner = unsafe { OwnedFd::from_raw_fd(owner) };
    move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
    Ok(move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

/// Opens the name itself, even if it is a symlink, and fails if there is one on the way.
pub fn open_without_symlinks(folder: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    openat2(
        folder,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

fn mount_over(path: &Path, seal: Seal) -> io::Result<()> {
    let target = match open_without_symlinks(CWD, path) {
        // What cannot be reached with every capability cannot be reached by the sandbox.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return Ok(()),
        opened => opened?,
    };
    let kind = FileType::from_raw_mode(fstat(&target)?.st_mode);
    let copy =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let cover = match (seal, kind) {
        (Seal::Hidden, FileType::Directory) => open_tree(CWD, COVER_FOR_FOLDERS, copy)?,
        (Seal::Hidden, kind) if kind != FileType::Symlink => open_tree(CWD, COVER_FOR_FILES, copy)?,
        _ => open_tree(&target, "", copy | OpenTreeFlags::AT_EMPTY_PATH)?,
    };
    if seal != Seal::Pinned || kind != FileType::Directory {
        make_read_only(&cover)?;
    }
    let by_descriptors = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(&cover, "", &target, "", by_descriptors)?)
}

fn make_read_only(mount: &OwnedFd) -> io::Result<()> {
    // What to set, what to clear, the propagation, and a user namespace.
    let attributes: [u64; 4] = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel only reads the string and the attributes, whose size it is given.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
