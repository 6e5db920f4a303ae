//! What a subcommand works on, and what it gives back.

use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_engine::{HostPorts, Recorder};
use pi_sbx_kinds::{Context, DomainPolicy, Kinds, SandboxId};

use crate::link::CopySwitch;

pub struct Scene {
    pub kinds: Rc<Kinds>,
    /// The sandbox that is in use, or would be.
    pub selected: Option<SandboxId>,
    /// Only a session has these. The command line has none.
    pub host_ports: Option<Rc<HostPorts>>,
    pub recorder: Rc<Recorder>,
}

#[derive(Default)]
pub struct Outcome {
    pub text: String,
    /// Whether it takes effect only once the sandbox is selected again.
    pub restart: bool,
    /// Whether the text is a diff, to be coloured.
    pub is_diff: bool,
    /// Whether some of what was asked for was left undone.
    pub is_partial: bool,
    /// For the model.
    pub news: Option<String>,
    pub copy: Option<CopySwitch>,
}

impl From<String> for Outcome {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Scene {
    pub fn context(&self) -> &Context {
        &self.kinds.context
    }

    /// A subcommand as the user types it here.
    pub fn command(&self, words: &str) -> String {
        self.context().frontend.command(words)
    }

    pub fn is_in_session(&self) -> bool {
        self.host_ports.is_some()
    }

    /// The selected sandbox, unless it is the one that enforces `sandbox.json`.
    pub fn other_sandbox(&self) -> Option<&SandboxId> {
        self.selected.as_ref().filter(|id| !self.kinds.of(id).capabilities().enforces_policy)
    }

    pub fn is_built_in_selected(&self) -> bool {
        self.selected.is_some() && self.other_sandbox().is_none()
    }

    /// The selected sandbox's own rules on domains, if its tool keeps some.
    pub fn domain_policy(&self) -> Option<(&dyn DomainPolicy, &SandboxId)> {
        self.selected.as_ref().and_then(|id| Some((self.kinds.of(id).domain_policy()?, id)))
    }

    /// Says so, if nothing limits the domains that the selected sandbox reaches.
    pub fn lack_of_domain_policy(&self) -> Option<String> {
        let id = self.other_sandbox().filter(|_| self.domain_policy().is_none())?;
        Some(format!(
            "Sandbox {} has no domain policy: it reaches what its own network lets it.",
            printable(&id.to_string())
        ))
    }

    pub fn require_built_in(&self) -> Result<&'static str, Problem> {
        self.kinds.enforcing_policy().map(|kind| kind.id()).ok_or_else(|| {
            Problem::new(
                "The built-in sandbox works on Linux only.",
                "Use Docker's sbx: https://docs.docker.com/ai/sandboxes/",
            )
        })
    }

    /// What a change of the built-in sandbox's mounts means here: the words for it, and whether to restart.
    pub fn change_of_mounts(&self) -> Outcome {
        // One that is still starting may have been planned without the change.
        let restart = self.is_in_session() && self.is_built_in_selected();
        let text = match (restart, self.is_in_session()) {
            (true, _) => {
                " This restarts the sandbox's worker: running commands end, and its /tmp is emptied."
            }
            (false, true) => "",
            (false, false) => " A sandbox that is running follows when it restarts.",
        };
        Outcome { text: text.into(), restart, ..Outcome::default() }
    }

    pub async fn review_host_ports(&self, want: Option<u16>) -> Result<(), Problem> {
        match &self.host_ports {
            Some(host_ports) => host_ports.review(want).await,
            None => Ok(()),
        }
    }
}
