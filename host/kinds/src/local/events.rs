//! Which names have changed in the folders that matter, from inotify.
//!
//! The kernel queues an event before the change returns. So one read before a call sees all that the host
//! did until then, however many paths there are.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};
use rustix::io::Errno;

use super::inside::{Inside, name_of};

const NEW_NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::MOVED_TO);
const ALL_CHANGES: WatchFlags =
    NEW_NAMES.union(WatchFlags::MOVED_FROM).union(WatchFlags::DELETE).union(WatchFlags::CLOSE_WRITE);
/// The limit on events in one batch, since a command can cause them as fast as they are read.
const MAX_BATCH: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Host,
    Sandbox,
}

#[derive(Default)]
pub struct Batch {
    pub on_host: Vec<PathBuf>,
    pub in_sandbox: Vec<PathBuf>,
    /// Events were lost, so anything may have changed.
    pub has_overflowed: bool,
}

pub struct Events {
    queue: Option<OwnedFd>,
    folders: HashMap<i32, (Side, PathBuf)>,
    /// A quarter of the user's watches. Their editor needs some too.
    budget: usize,
    /// A folder that must be watched is not, so every call has to check everything.
    pub is_blind: bool,
}

impl Events {
    pub fn new() -> Self {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        let budget = limit.trim().parse().unwrap_or(8192_usize) / 4;
        Self { is_blind: queue.is_none(), queue, folders: HashMap::new(), budget }
    }

    pub fn watch(&mut self, folder: &Path) {
        self.is_blind |= !self.add(folder, (Side::Host, folder), ALL_CHANGES | WatchFlags::DONT_FOLLOW);
    }

    pub fn watch_in_sandbox(&mut self, inside: &Inside, folder: &Path) {
        if let Ok(opened) = inside.open(folder) {
            self.is_blind |= !self.add(&name_of(&opened), (Side::Sandbox, folder), ALL_CHANGES);
        }
    }

    pub fn watch_in_sandbox_if_room(&mut self, inside: &Inside, folder: &Path) {
        if let (true, Ok(opened)) = (self.folders.len() < self.budget, inside.open(folder)) {
            self.add(&name_of(&opened), (Side::Sandbox, folder), ALL_CHANGES);
        }
    }

    /// Watches one of a glob's many folders for new names. Returns false if there is no room.
    pub fn watch_if_room(&mut self, folder: &Path) -> bool {
        self.folders.len() < self.budget
            && self.add(folder, (Side::Host, folder), NEW_NAMES | WatchFlags::DONT_FOLLOW)
    }

    fn add(&mut self, target: &Path, (side, name): (Side, &Path), flags: WatchFlags) -> bool {
        let Some(queue) = &self.queue else { return false };
        match inotify::add_watch(queue, target, flags | WatchFlags::ONLYDIR | WatchFlags::MASK_ADD) {
            Ok(id) => drop(self.folders.insert(id, (side, name.into()))),
            // Its parent's watch sees it appear.
            Err(Errno::NOENT | Errno::NOTDIR) => {}
            // Another user's folder is closed to the sandbox too. One of our own, it can open again.
            Err(Errno::ACCESS) => return !is_own(target),
            Err(_) => return false,
        }
        true
    }

    pub fn take(&mut self) -> Batch {
        let mut batch = Batch::default();
        let Some(queue) = &self.queue else { return batch };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = Reader::new(queue, &mut buffer);
        for count in 0.. {
            if count >= MAX_BATCH && reader.is_buffer_empty() {
                batch.has_overflowed = true;
                break;
            }
            let Ok(event) = reader.next() else { break };
            batch.has_overflowed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            } else if let Some(((side, folder), name)) = self.folders.get(&event.wd()).zip(event.file_name())
            {
                let paths = if *side == Side::Host { &mut batch.on_host } else { &mut batch.in_sandbox };
                paths.push(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
        batch
    }
}

/// The last close of a queue waits some 10 ms for the kernel. A shell that does nothing gets that wait, since
/// this process closes its own descriptor before the shell has started up.
impl Drop for Events {
    fn drop(&mut self) {
        let Some(queue) = self.queue.take() else { return };
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", ":"])
            .env_clear()
            .current_dir("/")
            .stdin(queue)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Ok(mut child) = shell.spawn() {
            drop(shell);
            thread::Builder::new().spawn(move || child.wait()).ok();
        }
    }
}

/// Whether the folder can change with no event. Any file system that is not known to be local counts.
pub fn may_be_remote(folder: &Path) -> bool {
    // ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, tmpfs and overlayfs.
    const LOCAL: [u32; 8] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e, 0x0102_1994, 0x794c_7630];
    rustix::fs::statfs(folder).is_ok_and(|found| !LOCAL.contains(&(found.f_type as u32)))
}

fn is_own(path: &Path) -> bool {
    rustix::fs::lstat(path).is_ok_and(|found| found.st_uid == rustix::process::geteuid().as_raw())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_file_system_is_taken_for_local() {
        assert_eq!(["/dev/shm", "/proc"].map(|folder| may_be_remote(folder.as_ref())), [false, true]);
    }
}
