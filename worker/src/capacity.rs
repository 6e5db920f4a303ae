//! The limits on memory and on saved output, lowered to fit a small sandbox. A call over one is refused,
//! where the kernel would kill the worker with all its commands.

use std::path::Path;
use std::sync::LazyLock;
use std::{fmt, fs};

use pi_sbx_protocol::limits;
use rustix::process::{Resource, getrlimit};

use crate::js;

const MIB: u64 = 1 << 20;
/// What a 32-bit process can count on of its address space.
const ADDRESSABLE_BYTES: u64 = if usize::BITS == 32 { 2048 * MIB } else { u64::MAX };
/// An edit holds a file of ordinary lines up to eight times over, and commands need memory too.
const FILES_IN_MEMORY: u64 = 16;
/// Each of grep's eight threads may hold a line, and twice while its buffer grows.
const LINES_IN_MEMORY: u64 = 32;
/// Comparing very short lines takes 25 times their size.
const DIFFS_IN_MEMORY: u64 = 64;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

static MEMORY: LazyLock<u64> = LazyLock::new(|| {
    let of_process = [Resource::As, Resource::Data].into_iter().filter_map(|each| getrlimit(each).current);
    of_process.chain(memory_limits(Path::new("/"))).fold(ADDRESSABLE_BYTES, u64::min)
});

/// A number of bytes. Its `Display` also says why, if it is lower than usual.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: usize,
    lowered_for: Option<u64>,
}

impl Limit {
    pub const fn fixed(bytes: usize) -> Self {
        Self { bytes, lowered_for: None }
    }

    /// A file to edit, content to write, or a command.
    pub fn file() -> Self {
        Self::share(limits::FILE_BYTES, *MEMORY, FILES_IN_MEMORY)
    }

    /// An edit's old and new texts together.
    pub fn edit_texts() -> Self {
        Self::share(limits::FILE_BYTES, *MEMORY, DIFFS_IN_MEMORY)
    }

    pub fn diff() -> Self {
        Self::share(limits::DIFF_BYTES, *MEMORY, DIFFS_IN_MEMORY)
    }

    pub fn image() -> Self {
        Self::share(limits::IMAGE_BYTES, *MEMORY, FILES_IN_MEMORY)
    }

    pub fn search_line() -> Self {
        Self::share(limits::SEARCH_LINE_BYTES, *MEMORY, LINES_IN_MEMORY)
    }

    fn share(usual: usize, memory: u64, parts: u64) -> Self {
        match usize::try_from((memory / parts / MIB).max(1) * MIB) {
            Ok(bytes) if bytes < usual => Self { bytes, lowered_for: Some(memory) },
            _ => Self::fixed(usual),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&js::size(self.bytes as u64))?;
        match self.lowered_for {
            Some(memory) => write!(f, " in a sandbox with {} of memory", js::size(memory)),
            None => Ok(()),
        }
    }
}

/// How much of a folder all saved output may take: half of its file system, to leave commands some.
pub fn saved_output_bytes(folder: &Path) -> u64 {
    let Ok(system) = rustix::fs::statfs(folder) else { return limits::ALL_SAVED_OUTPUT_BYTES };
    // A file system with no set size reports none.
    let size =
        Some(system.f_blocks.saturating_mul(system.f_frsize.unsigned_abs() as _)).filter(|size| *size > 0);
    let memory = matches!(system.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC).then(|| *MEMORY / 2);
    size.into_iter().chain(memory).map(|bytes| bytes / 2).fold(limits::ALL_SAVED_OUTPUT_BYTES, u64::min)
}

/// The machine's memory, and the limit of each cgroup that holds this process, in either version.
fn memory_limits(root: &Path) -> Vec<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read("proc/meminfo".as_ref());
    let kilobytes = machine.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let mut found =
        Vec::from_iter(kilobytes.and_then(|text| text.trim().parse::<u64>().ok()).map(|n| n << 10));
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // A container may have its own group at the top of the mount.
        for above in Path::new(group.trim_start_matches('/')).ancestors() {
            found.extend(read(&Path::new(mount).join(above).join(file)).trim().parse::<u64>());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_that_of_the_machine_and_of_each_cgroup_above() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/meminfo", "MemTotal:        4096 kB\nMemFree: 1 kB\n"),
            ("proc/self/cgroup", "5:cpu:/c\n4:memory:/docker/abc\n0::/a/b:c\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/a/b:c/memory.max", "max\n"),
            ("sys/fs/cgroup/a/memory.max", "2000\n"),
            ("sys/fs/cgroup/c/memory.max", "1\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        assert_eq!(memory_limits(root.path()), [4 * MIB, 3000, 2000]);
    }

    #[test]
    fn a_limit_is_lowered_to_whole_megabytes_and_never_raised() {
        for (memory, text) in [
            (u64::MAX, "256.0MB"),
            (4096 * MIB, "256.0MB"),
            (500 * MIB, "31.0MB in a sandbox with 500.0MB of memory"),
            (8 * MIB, "1.0MB in a sandbox with 8.0MB of memory"),
        ] {
            assert_eq!(Limit::share(limits::FILE_BYTES, memory, FILES_IN_MEMORY).to_string(), text);
        }
    }
}
