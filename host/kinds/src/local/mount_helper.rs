//! Changes the mounts of a running sandbox, from outside it.
//!
//! The user who made a namespace may enter it with every capability, while the sandbox's own processes
//! have none. A process cannot leave again, so a short-lived copy of the controller does it. Each mount
//! goes onto a descriptor that was opened without following a symlink, so the sandbox cannot redirect it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;

use bincode::{Decode, Encode};
use pi_sbx_base::Problem;
use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::Effect;
use rustix::fs::{CWD, FileType, MemfdFlags, fstat, memfd_create};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use rustix::process::fchdir;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use super::cover::Cover;
use super::inside::open_without_symlinks;

/// What is mounted over a hidden path. Nobody may open them: an empty file would be taken for the real content, and committed.
pub const COVER_FOR_FILES: &str = "/.pi-sbx/hidden-file";
pub const COVER_FOR_FOLDERS: &str = "/.pi-sbx/hidden-folder";
const OTHER_COVERS: &str = "/.pi-sbx/covers";
const NS_GET_USERNS: u32 = 0xb701;
const MOUNT_ATTR_RDONLY: u64 = 1;
const MOUNT_ATTR_NOSUID_NODEV: u64 = 2 | 4;
/// The limit on operations for one run of the helper. Each may hold a descriptor.
const MAX_AT_ONCE: usize = 400;

/// What a mount over a path prevents. Each level includes the ones above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Seal {
    /// The path cannot be renamed or removed. A file cannot be written either.
    Pinned,
    ReadOnly,
    Hidden,
}

impl Seal {
    pub fn for_denial(effect: Effect) -> Self {
        if effect == Effect::DenyRead { Self::Hidden } else { Self::ReadOnly }
    }
}

/// What to do at a path.
#[derive(Encode, Decode)]
pub enum Operation {
    Seal(Seal),
    /// Mounts this over it.
    Cover(Cover),
    /// Creates it, unless it exists. `layer` is the in-memory file system that it lies in, read-only or not.
    Create {
        cover: Cover,
        layer: SandboxPath,
    },
    /// Mounts what the host has at `source` now.
    Share {
        source: SandboxPath,
        writable: bool,
    },
    Unmount,
}

/// A file with no name, for a child to read.
pub fn memory_file(content: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("pi-sbx", MemfdFlags::CLOEXEC)?);
    file.write_all(content).and_then(|()| file.rewind())?;
    Ok(file.into())
}

/// Carries out the operations in order. It blocks for a few milliseconds, so that no call gets ahead of it.
pub fn apply(namespace: &OwnedFd, operations: &[(PathBuf, Operation)]) -> Result<(), Problem> {
    for batch in operations.chunks(MAX_AT_ONCE) {
        let batch: Vec<_> =
            batch.iter().map(|(path, operation)| (SandboxPath::new(path), operation)).collect();
        let run_helper = || {
            let list = memory_file(
                &bincode::encode_to_vec(batch, bincode::config::standard()).expect("it is plain data"),
            )?;
            Command::new("/proc/self/exe").arg("seal").stdin(list).stdout(namespace.try_clone()?).output()
        };
        let stderr = match run_helper() {
            Ok(output) if output.status.success() => continue,
            Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
            Err(error) => error.to_string(),
        };
        let fix = "The built-in sandbox needs Linux 5.12 or later, and a bubblewrap that is not setuid.";
        return Err(Problem::new("The sandbox's protected paths could not be mounted.", fix).quoting(&stderr));
    }
    Ok(())
}

/// The helper itself, `pi-sbx seal`. Stdin has the operations, and stdout is the mount namespace.
pub fn run(_: &[OsString]) -> Result<(), Problem> {
    let failed = |error: io::Error| Problem::new(format!("Entering the sandbox failed: {error}."), "");
    let operations: Vec<(SandboxPath, Operation)> =
        bincode::decode_from_std_read(&mut BufReader::new(io::stdin()), bincode::config::standard())
            .map_err(|error| failed(io::Error::other(error)))?;
    enter_user_namespace(io::stdout()).map_err(failed)?;
    let sources = copy_hosts_mounts(&operations).map_err(failed)?;
    move_into_link_name_space(io::stdout().as_fd(), Some(LinkNameSpaceType::Mount))
        .map_err(|error| failed(error.into()))?;
    let mut helper = Helper::default();
    for ((path, operation), source) in operations.iter().zip(sources) {
        helper
            .carry_out(path.as_path(), operation, source)
            .map_err(|error| Problem::new(format!("{path}: {error}."), ""))?;
    }
    Ok(())
}

fn enter_user_namespace(mounts: impl AsFd) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    let owner = unsafe { libc::ioctl(mounts.as_fd().as_raw_fd(), NS_GET_USERNS as _) };
    if owner < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call above made this descriptor.
    let owner = unsafe { OwnedFd::from_raw_fd(owner) };
    Ok(move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?)
}

/// A detached mount for each `Share`. Only a mount namespace of the helper's own lets it copy the host's mounts.
fn copy_hosts_mounts(operations: &[(SandboxPath, Operation)]) -> io::Result<Vec<Option<OwnedFd>>> {
    if operations.iter().any(|(_, operation)| matches!(operation, Operation::Share { .. })) {
        // SAFETY: this flag leaves the table of descriptors alone.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    }
    let copy = |(_, operation): &(_, Operation)| {
        let Operation::Share { source, writable } = operation else { return Ok(None) };
        let mount = copy_of(&open_without_symlinks(CWD, source.as_path())?)?;
        set_attributes(&mount, MOUNT_ATTR_NOSUID_NODEV | if *writable { 0 } else { MOUNT_ATTR_RDONLY }, 0)?;
        Ok(Some(mount))
    };
    operations.iter().map(copy).collect()
}

#[derive(Default)]
struct Helper {
    /// Writable views of in-memory layers. They are attached nowhere, so the sandbox cannot reach them.
    views: BTreeMap<PathBuf, OwnedFd>,
}

impl Helper {
    fn carry_out(&mut self, path: &Path, operation: &Operation, source: Option<OwnedFd>) -> io::Result<()> {
        if let Operation::Create { cover, layer } = operation {
            return self.create(path, cover, layer.as_path());
        }
        let target = match open_without_symlinks(CWD, path) {
            // What cannot be reached with every capability cannot be reached by the sandbox.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return Ok(()),
            opened => opened?,
        };
        let mount = match (operation, source) {
            (_, Some(source)) => source,
            (Operation::Seal(seal), _) => seal_for(&target, *seal)?,
            (Operation::Cover(Cover::View(folder)), _) => {
                copy_of(&open_without_symlinks(CWD, folder.as_path())?)?
            }
            (Operation::Cover(cover), _) => {
                let name = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().to_string();
                let made = Path::new(OTHER_COVERS).join(name);
                self.create(&made, cover, "/".as_ref())?;
                let mount = copy_of(&open_without_symlinks(CWD, &made)?)?;
                set_attributes(&mount, MOUNT_ATTR_RDONLY, 0)?;
                mount
            }
            _ => return Ok(unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?),
        };
        let by_descriptors =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(move_mount(&mount, "", &target, "", by_descriptors)?)
    }

    fn create(&mut self, path: &Path, cover: &Cover, layer: &Path) -> io::Result<()> {
        if !self.views.contains_key(layer) {
            let view =
                open_tree(CWD, layer, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
            set_attributes(&view, 0, MOUNT_ATTR_RDONLY)?;
            self.views.insert(layer.into(), view);
        }
        fchdir(&self.views[layer])?;
        cover.create(path.strip_prefix(layer).map_err(io::Error::other)?)
    }
}

fn seal_for(target: &OwnedFd, seal: Seal) -> io::Result<OwnedFd> {
    let kind = FileType::from_raw_mode(fstat(target)?.st_mode);
    let copy_at = |path: &str| copy_of(&open_without_symlinks(CWD, path.as_ref())?);
    let mount = match (seal, kind) {
        (Seal::Hidden, FileType::Directory) => copy_at(COVER_FOR_FOLDERS)?,
        (Seal::Hidden, kind) if kind != FileType::Symlink => copy_at(COVER_FOR_FILES)?,
        _ => copy_of(target)?,
    };
    if seal != Seal::Pinned || kind != FileType::Directory {
        set_attributes(&mount, MOUNT_ATTR_RDONLY, 0)?;
    }
    Ok(mount)
}

/// A detached mount of what the descriptor has open, with the mounts below it.
fn copy_of(source: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    let copy =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(source, "", copy | OpenTreeFlags::AT_EMPTY_PATH)
}

fn set_attributes(mount: &OwnedFd, set: u64, clear: u64) -> io::Result<()> {
    // The last two are the propagation and a user namespace.
    let attributes: [u64; 4] = [set, clear, 0, 0];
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
