//! Process information from `/proc`.

use std::fs;

use rustix::process::{Pid, RawPid};

#[derive(Debug, PartialEq)]
pub struct Process {
    pub pid: Pid,
    pub parent: RawPid,
    pub session: RawPid,
    /// Clock ticks from boot to its start.
    pub start_time: u64,
    /// The process has ended, and only waits to be reaped.
    pub ended: bool,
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

    /// Whether it was started with this `NAME=value`.
    pub fn has_variable(&self, variable: &[u8]) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable)
    }

    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        // The name before the fields may hold anything, brackets included.
        let after_name = &stat[memchr::memrchr(b')', stat)? + 1..];
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().collect();
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            start_time: fields.get(19)?.parse().ok()?,
            // A main thread shows as a zombie while the other threads run on.
            ended: matches!(fields[0], "Z" | "X") && matches!(fields[17], "0" | "1"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = b"1 (a) Z 9 9 9 \xff) S 5 6 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0\n";
        let expected = Process { pid: Pid::INIT, parent: 5, session: 7, start_time: 4242, ended: false };
        assert_eq!(Process::parse(Pid::INIT, stat), Some(expected));
    }
}
