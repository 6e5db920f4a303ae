//! Process information from `/proc`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, RawPid};

/// How long to wait for an `exec`, which can hang on a dead mount.
const EXEC_TIMEOUT: Duration = Duration::from_secs(1);
/// Enough to take an environment in one read. Between two, an `exec` would cut it short.
const ENVIRONMENT_BUFFER: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: RawPid,
    pub session: RawPid,
    /// Clock ticks from boot to its start.
    pub start_time: u64,
    /// The process has ended, and only waits to be reaped.
    pub ended: bool,
    /// It has no variables, and is not in an `exec` that will give it some.
    bare: bool,
}

impl Process {
    pub fn find(pid: Pid) -> Option<Self> {
        // QEMU makes up a process's own `/proc/PID/stat`, but not this one.
        Self::parse(pid, &fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?)
    }

    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
        pids.filter_map(Self::find).collect()
    }

    /// Whether it was started with this `NAME=value`. Waits out an `exec`, during which it shows none.
    pub fn has_variable(&self, variable: &[u8]) -> bool {
        let deadline = Instant::now() + EXEC_TIMEOUT;
        while let Ok(file) = File::open(format!("/proc/{}/environ", self.pid)) {
            let reader = BufReader::with_capacity(ENVIRONMENT_BUFFER, file);
            let mut entries = reader.split(0).map_while(Result::ok).peekable();
            if entries.peek().is_some() {
                return entries.any(|entry| entry == variable);
            }
            if Self::find(self.pid).is_none_or(|now| now.bare) || Instant::now() >= deadline {
                break;
            }
            thread::sleep(Duration::from_micros(100));
        }
        false
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name before the fields may hold anything, brackets included.
        let after_name = &stat[memchr::memrchr(b')', stat)? + 1..];
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
        let flags: u32 = fields.get(6)?.parse().ok()?;
        let has_no_memory = flags & (libc::PF_KTHREAD | libc::PF_EXITING) as u32 != 0;
        // `exec` sets the address of the code after both ends of the environment.
        let is_loaded = fields.get(23).is_some_and(|start_of_code| *start_of_code != "0");
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start_time: fields.get(19)?.parse().ok()?,
            // A main thread shows as a zombie while the other threads run on.
            ended: matches!(fields[0], "Z" | "X") && matches!(fields[17], "0" | "1"),
            bare: has_no_memory || (is_loaded && fields.get(47) == fields.get(48)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = b"1 (a) Z 9 9 9 \xff) S 5 6 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0\n";
        let expected =
            Process { pid: Pid::INIT, parent: 5, session: 7, start_time: 4242, ended: false, bare: false };
        assert_eq!(Process::parse(Pid::INIT, stat), Some(expected));
    }

    #[test]
    fn an_empty_environment_is_told_from_an_exec() {
        let is_bare = |flags: i32, start_of_code: u64, start: u64, end: u64| {
            let mut fields = [0; 49];
            (fields[5], fields[22], fields[46], fields[47]) = (flags as u64, start_of_code, start, end);
            let stat = format!("1 (a) R {}", fields.map(|field| field.to_string()).join(" "));
            Process::parse(Pid::INIT, stat.as_bytes()).unwrap().bare
        };
        assert!(is_bare(0, 4096, 9000, 9000), "started by `env -i`");
        assert!(is_bare(libc::PF_KTHREAD, 0, 0, 0));
        assert!(is_bare(libc::PF_EXITING, 0, 0, 0));
        assert!(!is_bare(0, 0, 0, 0), "early in an exec");
        assert!(!is_bare(0, 0, 9000, 9000), "late in an exec");
        assert!(!is_bare(0, 4096, 9000, 9100), "just after an exec");
    }
}
