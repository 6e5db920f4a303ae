//! A program and all that it started, as its keeper sees them.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

use super::messages::ExitStatus;
use crate::procfs::Process;

/// How long a killed process gets to die. One that waits on a dead mount outlasts any signal.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a kill goes on finding new processes. A parent that refuses the signal can start them for ever.
const KILL_LIMIT: Duration = Duration::from_secs(3);
/// How many scans in a row must find nothing. One misses a child whose parent forks and ends meanwhile.
const QUIET_SCANS: usize = 3;
const HANG_UP_TIME: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_micros(500);

pub struct Tree {
    root: Pid,
    status: Option<ExitStatus>,
    /// Where the keeper cannot adopt orphans, as under QEMU, this variable finds them.
    marker: Option<Vec<u8>>,
    /// Those sent SIGKILL, with their start times. They lose the marker some time before they end.
    killed: HashSet<(Pid, u64)>,
}

impl Tree {
    pub fn new(root: Pid, marker: Option<Vec<u8>>) -> Self {
        Self { root, status: None, marker, killed: HashSet::new() }
    }

    /// How the program itself ended, once [`Self::reap`] has seen that.
    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// How often to look at members whose end raises no signal in the keeper.
    pub fn polling_interval(&self) -> Option<Duration> {
        self.marker.is_some().then_some(Duration::from_secs(1))
    }

    /// Reaps the processes that have ended, and returns whether any is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.root && self.status.is_none() => {
                    let code = ExitStatus::Code(status.exit_status().unwrap_or(1));
                    self.status = Some(status.terminating_signal().map_or(code, ExitStatus::Signal));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => {
                    return self.marker.is_some() && (0..QUIET_SCANS).any(|_| !self.members().is_empty());
                }
            }
        }
    }

    /// Kills the tree, and returns how many processes refused the signal.
    pub fn kill(&mut self) -> usize {
        // A group dies at one stroke, so its shell cannot go on to its next command.
        kill_process_group(self.root, Signal::KILL).ok();
        let limit = Instant::now() + KILL_LIMIT;
        let mut deadline = Instant::now() + KILL_TIMEOUT;
        let mut quiet_scans = 0;
        while self.reap() {
            // The clock is read first, so that a keeper that was kept off the processor scans once more.
            let is_late = Instant::now() >= deadline;
            let (killed_before, mut refused) = (self.killed.len(), 0);
            quiet_scans += 1;
            for member in self.members() {
                match kill_process(member.pid, Signal::KILL) {
                    Err(Errno::PERM) => refused += 1,
                    _ => {
                        self.killed.insert((member.pid, member.start_time));
                        quiet_scans = 0;
                    }
                }
            }
            if self.killed.len() > killed_before && Instant::now() < limit {
                // It may have forked since the scan.
                deadline = Instant::now() + KILL_TIMEOUT;
            } else if is_late || quiet_scans >= QUIET_SCANS {
                return refused;
            }
            thread::sleep(PAUSE);
        }
        0
    }

    /// Sends SIGHUP to background jobs, as closing a terminal does. `nohup` and daemons go on.
    pub fn hang_up(&mut self) {
        let mut jobs = self.members();
        jobs.retain(|job| job.session == self.root.as_raw_pid());
        for signal in [Signal::HUP, Signal::CONT] {
            for job in &jobs {
                kill_process(job.pid, signal).ok();
            }
        }
        let deadline = Instant::now() + HANG_UP_TIME;
        while self.reap() && !jobs.is_empty() && Instant::now() < deadline {
            jobs.retain(|job| Process::find(job.pid).is_some());
            thread::sleep(PAUSE);
        }
    }

    /// The processes that still run, parents first.
    fn members(&self) -> Vec<Process> {
        let keeper = getpid().as_raw_pid();
        let is_marked = |process: &Process| {
            let marker = self.marker.as_ref();
            marker.is_some_and(|marker| {
                process.session == self.root.as_raw_pid()
                    || self.killed.contains(&(process.pid, process.start_time))
                    || process.has_variable(marker)
            })
        };
        let mut members = Vec::new();
        let mut others: HashMap<_, Vec<_>> = HashMap::new();
        for process in Process::all() {
            if process.parent == keeper || is_marked(&process) {
                members.push(process);
            } else {
                others.entry(process.parent).or_default().push(process);
            }
        }
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(others.remove(&member.pid.as_raw_pid()).unwrap_or_default());
            next += 1;
        }
        members.retain(|member| !member.ended);
        members
    }
}
