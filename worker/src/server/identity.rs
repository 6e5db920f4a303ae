//! Identifies this worker, and ends the controller's earlier worker after a reconnection.

use std::time::Duration;
use std::{env, fs};

use pi_sbx_protocol::{SandboxPath, WorkerIdentity, WorkerInfo};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::time::{sleep, timeout};

use crate::image::{Image, is_reportable};
use crate::procfs::Process;

/// How long new calls are held back, so that they do not race the earlier worker's.
const HANDOVER_TIME: Duration = Duration::from_secs(3);
/// Time for the earlier worker to finish a large write in place.
const LAST_WRITE_TIME: Duration = Duration::from_secs(60);

pub fn describe(image: &Image) -> WorkerInfo {
    let executable = env::current_exe().ok().filter(|path| is_reportable(path));
    WorkerInfo {
        identity: identify(getpid()).unwrap_or_default(),
        home: SandboxPath::new(&image.home),
        start_directory: SandboxPath::new(&image.start_directory),
        executable: SandboxPath::new(executable.unwrap_or("/usr/local/bin/pi-sbx-worker".into())),
    }
}

/// Ends the earlier worker, if that very process still runs.
pub async fn retire(earlier: WorkerIdentity) {
    let pid = i32::try_from(earlier.pid).ok().and_then(Pid::from_raw);
    let Some(pid) = pid.filter(|pid| *pid != getpid()) else { return };
    let is_running = move || identify(pid).as_ref() == Some(&earlier);
    if !is_running() || kill_process(pid, Signal::TERM).is_err() {
        return;
    }
    kill_process(pid, Signal::CONT).ok();
    let ended = tokio::spawn(async move {
        let gone = async {
            while is_running() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        if timeout(LAST_WRITE_TIME, gone).await.is_err() && is_running() {
            kill_process(pid, Signal::KILL).ok();
        }
    });
    timeout(HANDOVER_TIME, ended).await.ok();
}

fn identify(pid: Pid) -> Option<WorkerIdentity> {
    let process = Process::find(pid).filter(|process| !process.ended)?;
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(WorkerIdentity {
        pid: pid.as_raw_pid().unsigned_abs(),
        start_time: process.start_time,
        boot_id: boot_id.trim().into(),
    })
}
