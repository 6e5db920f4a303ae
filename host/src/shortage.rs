//! What a sandbox can run short of, how that shows, and what to do if its kind knows nothing better.

use crate::kinds::{self, Sandbox};

/// The exit code that engines and their clients give for SIGKILL. It may be the only sign of a lack
/// of memory: `OOMKilled` may not cover an exec, and containerd can miss the kernel's event.
pub const KILLED: i64 = 128 + 9;
pub const PUT_A_WORKER_IN_THE_IMAGE: &str =
    "Put a worker on the image's PATH: `pi-sbx worker export` writes one.";

/// How dash, BusyBox, bash, a container runtime and the worker report a refused process or thread.
const REFUSED_FORK: [&str; 6] = [
    "Cannot fork",
    "can't fork",
    "fork: retry",
    "fork: Resource temporarily unavailable",
    "pthread_create failed",
    "pi-sbx-worker: Resource temporarily unavailable",
];
/// How runc reports that its own helper died in the container. That needs several threads.
const LOST_HELPER: [&str; 2] = ["init-p", "procReady not received"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// A folder in which the worker can be stored and run.
    Folder,
    Memory,
    Processes,
}

impl Shortage {
    pub fn fix(self, sandbox: &Sandbox) -> String {
        let general = match self {
            Self::Folder => PUT_A_WORKER_IN_THE_IMAGE,
            Self::Memory => "Give the sandbox more memory.",
            Self::Processes => "End some of its processes, or raise that limit.",
        };
        kinds::of(&sandbox.which).remedy(sandbox, self).unwrap_or_else(|| general.into())
    }
}

pub fn tells_of_refused_fork(said: &str) -> bool {
    REFUSED_FORK.iter().any(|sign| said.contains(sign))
}

pub fn tells_of_lost_helper(said: &str) -> bool {
    LOST_HELPER.iter().any(|sign| said.contains(sign))
}
