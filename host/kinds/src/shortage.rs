//! What a sandbox can run short of, and how that shows.

/// The exit code that engines and their clients give for SIGKILL. It may be the only sign of a lack
/// of memory: `OOMKilled` may not cover an exec, and containerd can miss the kernel's event.
pub const KILLED: i64 = 128 + 9;

/// How dash, BusyBox, bash, a container runtime and the worker report a refused process or thread.
const REFUSED_FORK: [&str; 6] = [
    "Cannot fork",
    "can't fork",
    "fork: retry",
    "fork: Resource temporarily unavailable",
    "pthread_create failed",
    "pi-sbx-worker: Resource temporarily unavailable",
];
/// How runc reports that its own helper died in the container. The helper needs several threads.
const LOST_HELPER: [&str; 2] = ["init-p", "procReady not received"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// A folder in which the worker can be stored and run.
    Folder,
    Memory,
    Processes,
}

impl Shortage {
    /// The fix for a kind that knows no better one.
    pub fn general_fix(self) -> &'static str {
        match self {
            Self::Folder => "Put a worker on the image's PATH: `pi-sbx worker export` writes one.",
            Self::Memory => "Give the sandbox more memory.",
            Self::Processes => "End some of its processes, or raise that limit.",
        }
    }

    /// What happened, if a client's output shows that the sandbox has too many processes.
    pub fn of_processes_in(output: &str) -> Option<&'static str> {
        if reports_refused_fork(output) {
            Some("it has reached its limit on processes")
        } else if LOST_HELPER.iter().any(|sign| output.contains(sign)) {
            Some("the runtime's own process ended, as it does at a container's limit on processes")
        } else {
            None
        }
    }
}

pub fn reports_refused_fork(output: &str) -> bool {
    REFUSED_FORK.iter().any(|sign| output.contains(sign))
}
