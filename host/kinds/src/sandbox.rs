//! What is known of a sandbox before it is connected.

use std::path::PathBuf;
use std::time::Duration;

use pi_sbx_base::Project;
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::{Mount, mounts};

use crate::id::SandboxId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub id: SandboxId,
    /// Its state in its own tool's word, for display.
    pub status: String,
    pub mounts: Vec<Mount>,
    pub directory: WorkingDirectory,
    pub capabilities: Capabilities,
    /// Whether it has to be started first, or is otherwise not known to be running.
    pub is_asleep: bool,
    /// Whether it has only a copy of the workspace.
    pub works_on_copy: bool,
    /// The engine sets it before opening, if the session works on a private copy.
    pub copy: Option<Box<PrivateCopy>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrivateCopy {
    pub id: String,
    /// The folder of which it is a copy.
    pub root: PathBuf,
    /// For a kind that can mount it: where it lies on the host. The sandbox must have that in place of `root`.
    pub on_host: Option<PathBuf>,
    /// Whether the sandbox has no way to write the original.
    pub is_protected: bool,
}

/// Where tools work in a sandbox, unless the user says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkingDirectory {
    /// In the project's working directory, which it must mount.
    Mounted,
    /// In this folder of its own. An empty or relative one starts from where the worker was started.
    Own(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// It enforces `sandbox.json`, so it may hide some of the files in its mounts.
    pub enforces_policy: bool,
    /// It has the host's own system folders, and no image.
    pub uses_host_system: bool,
    /// It is safe to select from a session file that a sandbox could have written: whatever the name,
    /// calls stay on this machine and in a sandbox made for agents.
    pub is_restorable: bool,
    /// Nothing runs in it but what this controller starts.
    pub is_exclusive: bool,
    /// It can mount a private copy in the place of the project.
    pub can_mount_copy: bool,
    /// How long its worker has to start.
    pub start_time: Duration,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            enforces_policy: false,
            uses_host_system: false,
            is_restorable: false,
            is_exclusive: false,
            can_mount_copy: false,
            start_time: Duration::from_secs(15),
        }
    }
}

impl Sandbox {
    /// A running sandbox that works in the project's working directory. It has no mounts yet.
    pub fn new(id: SandboxId, status: impl Into<String>, capabilities: Capabilities) -> Self {
        Self {
            id,
            status: status.into(),
            mounts: Vec::new(),
            directory: WorkingDirectory::Mounted,
            capabilities,
            is_asleep: false,
            works_on_copy: false,
            copy: None,
        }
    }

    /// The project's working directory as the sandbox has it.
    pub fn mounted_cwd(&self, project: &Project) -> Option<SandboxPath> {
        mounts::to_sandbox(&self.mounts, &project.cwd)
    }

    /// Whether tools would have a working directory in it.
    pub fn is_candidate(&self, project: &Project) -> bool {
        self.directory != WorkingDirectory::Mounted || self.mounted_cwd(project).is_some()
    }
}
