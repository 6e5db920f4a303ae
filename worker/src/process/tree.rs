//! A program and all that it started, as its keeper sees them.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

use super::messages::ExitStatus;
use crate::procfs::Process;

/// How long a kill is retried. A process that waits on a dead mount outlasts any signal.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
const HANG_UP_TIME: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_micros(500);

pub struct Tree {
    root: Pid,
    status: Option<ExitStatus>,
    /// Where the keeper cannot adopt orphans, as under QEMU, this variable finds them.
    marker: Option<Vec<u8>>,
}

impl Tree {
    pub fn new(root: Pid, marker: Option<Vec<u8>>) -> Self {
        Self { root, status: None, marker }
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
                Err(_) => return self.marker.is_some() && !self.members().is_empty(),
            }
        }
    }

    /// Kills the tree, and returns how many processes refused the signal.
    pub fn kill(&mut self) -> usize {
        let deadline = Instant::now() + KILL_TIMEOUT;
        // A group dies at one stroke, so its shell cannot go on to its next command.
        kill_process_group(self.root, Signal::KILL).ok();
        let (mut quiet_rounds, mut refused) = (0, 0);
        // Another user's processes refuse the signal. One quiet round may have missed a fork.
        while quiet_rounds < 3 && Instant::now() < deadline {
            if !self.reap() {
                return 0;
            }
            let outcomes: Vec<_> =
                self.members().iter().map(|member| kill_process(member.pid, Signal::KILL)).collect();
            refused = outcomes.iter().filter(|outcome| **outcome == Err(Errno::PERM)).count();
            quiet_rounds = if outcomes.iter().any(Result::is_ok) { 0 } else { quiet_rounds + 1 };
            thread::sleep(PAUSE);
        }
        refused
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
                process.session == self.root.as_raw_pid() || process.has_variable(marker)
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
