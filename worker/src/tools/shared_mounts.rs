//! The mounts whose files live on another machine, as a workspace on virtiofs does.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Dev, makedev};

/// Docker Desktop stacks `fakeowner` on its virtiofs. `fuse` also stands for `fuse.NAME`.
const TYPES: [&str; 4] = ["virtiofs", "fuse", "9p", "fakeowner"];

pub struct SharedMount {
    pub device: Dev,
    /// Whether the kernel has been seen to answer from its cache of this mount.
    pub is_cached: AtomicBool,
}

/// The shared mounts as they are now. The table is read again only when the kernel says that it changed.
pub fn current() -> Arc<[SharedMount]> {
    static KNOWN: Mutex<Option<(File, Arc<[SharedMount]>)>> = Mutex::new(None);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let table = match known.as_ref() {
        Some((table, mounts)) if !has_changed(table) => return mounts.clone(),
        _ => known.take().map(|(table, _)| table).or_else(|| File::open("/proc/self/mountinfo").ok()),
    };
    let mut text = Vec::new();
    let table = table.filter(|mut table| table.rewind().and_then(|()| table.read_to_end(&mut text)).is_ok());
    let devices = shared_devices(&String::from_utf8_lossy(&text)).into_iter();
    let mounts: Arc<[_]> = devices.map(|device| SharedMount { device, is_cached: false.into() }).collect();
    *known = table.map(|table| (table, mounts.clone()));
    mounts
}

fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
}

fn shared_devices(mountinfo: &str) -> Vec<Dev> {
    let device = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let (major, minor) = mount.split(' ').nth(2)?.split_once(':')?;
        TYPES.contains(&file_system.split([' ', '.']).next()?).then_some(())?;
        Some(makedev(major.parse().ok()?, minor.parse().ok()?))
    };
    mountinfo.lines().filter_map(device).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_shared_by_its_type_and_not_by_its_name() {
        let mountinfo = "20 1 254:0 / /virtiofs\\040-\\040fuse rw shared:1 - ext4 virtiofs rw\n\
                         21 20 0:31 /p /Users/me/p rw,relatime - virtiofs bind-1 rw\n\
                         22 20 0:32 / /remote rw master:2 shared:3 - fuse.sshfs me@far: rw\n\
                         23 20 8:17 / /windows rw - fuseblk /dev/sdb1 rw\n\
                         24 20 0:33 / /sys/fs/fuse/connections rw - fusectl fusectl rw\n";
        assert_eq!(shared_devices(mountinfo), [makedev(0, 31), makedev(0, 32)]);
    }
}
