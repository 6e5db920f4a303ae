//! The context of one call.

use pi_sbx_base::CallId;
use pi_sbx_protocol::SandboxPath;

/// Who makes a call, in which folder, and with which rights.
#[derive(Clone, Debug)]
pub struct Scope {
    pub caller: Caller,
    /// Where relative paths start and commands run. `None` is the sandbox's working directory.
    pub directory: Option<SandboxPath>,
    /// Whether the kernel is to keep a command from changing files.
    pub is_read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// The model, the user or an extension. A note on what was refused goes to this call's result.
    Agent(CallId),
    /// The controller itself, to check the sandbox.
    Check,
}

impl Scope {
    pub fn agent(call: CallId) -> Self {
        Self { caller: Caller::Agent(call), directory: None, is_read_only: false }
    }

    pub fn check_in(directory: &SandboxPath) -> Self {
        Self { caller: Caller::Check, directory: Some(directory.clone()), is_read_only: false }
    }
}
