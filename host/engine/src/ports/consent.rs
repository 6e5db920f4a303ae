//! Which of the host's ports a sandbox may have, and the questions that this takes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Problem};
use pi_sbx_kinds::{Kinds, Sandbox, SandboxId};
use pi_sbx_policy::{Approval, ApprovalScope, MAX_HOST_PORTS};

pub struct Consent {
    pub kinds: Rc<Kinds>,
    /// The sandboxes that are known to be on this machine.
    near: RefCell<BTreeSet<SandboxId>>,
    /// The ports that the user has been asked about for the selected sandbox. A no is not asked again.
    pub asked_ports: RefCell<BTreeSet<u16>>,
}

impl Consent {
    pub fn new(kinds: Rc<Kinds>) -> Self {
        Self { kinds, near: RefCell::default(), asked_ports: RefCell::default() }
    }

    pub fn is_needed(&self) -> bool {
        self.kinds.context.policies.may_have_host_ports()
    }

    /// Asks about a project's file that names ports. A sandbox that enforces the policy has asked already.
    pub async fn ask_about_files(&self, sandbox: &Sandbox) -> Result<(), Problem> {
        let context = &self.kinds.context;
        if sandbox.capabilities.enforces_policy {
            return Ok(());
        }
        for file in context.policies.load()?.unapproved.into_iter().filter(|file| file.has_host_ports) {
            context.policies.ask_for_approval(file, &*context.frontend).await?;
        }
        for file in context.policies.load()?.unapproved.into_iter().filter(|file| file.has_host_ports) {
            let (name, again) = (printable(&file.name), context.frontend.command("allow"));
            context.frontend.warn(format!(
                "{name} is not approved, so its hostPorts are left out. `{again} {name}` approves it."
            ));
        }
        Ok(())
    }

    /// Asks before a port is opened to another machine.
    pub async fn ask_if_remote(&self, id: &SandboxId) -> Result<(), Problem> {
        let context = &self.kinds.context;
        let waiting = &self.ports(id)?.1 - &self.asked_ports.borrow();
        if waiting.is_empty() {
            return Ok(());
        }
        if self.kinds.of(id).is_on_this_machine().await {
            self.near.borrow_mut().insert(id.clone());
            return Ok(());
        }
        self.asked_ports.borrow_mut().extend(&waiting);
        let names = waiting.iter().map(|port| format!("localhost:{port}")).collect::<Vec<_>>().join(", ");
        let sandbox = printable(&id.to_string());
        let title = format!(
            "{sandbox} may be on another machine. Let it reach this computer's {names}?\n\
             Whoever can connect to that sandbox's localhost gets there too."
        );
        let Answer::Picked(Some(scope)) = context.frontend.choose(title, &ApprovalScope::OPTIONS).await
        else {
            context.frontend.warn(format!(
                "{sandbox} may be on another machine, and does not get {names} without your yes."
            ));
            return Ok(());
        };
        waiting.into_iter().try_for_each(|port| context.policies.approvals.add(remote(id, port), scope))
    }

    /// The ports that the sandbox may have now, and those that still need a yes for its machine.
    pub fn ports(&self, id: &SandboxId) -> Result<(BTreeSet<u16>, BTreeSet<u16>), Problem> {
        let policies = &self.kinds.context.policies;
        if !self.is_needed() {
            return Ok(Default::default());
        }
        let wanted: Vec<_> = policies.load()?.host_ports().into_keys().collect();
        if wanted.len() > MAX_HOST_PORTS {
            let what = format!(
                "The policy and your approvals name {} host ports, and the limit is {MAX_HOST_PORTS}.",
                wanted.len()
            );
            return Err(Problem::new(what, "Remove some from hostPorts, or revoke some."));
        }
        let (is_near, approvals) = (self.near.borrow().contains(id), policies.approvals.all());
        Ok(wanted
            .into_iter()
            .partition(|port| is_near || approvals.iter().any(|(known, _)| *known == remote(id, *port))))
    }
}

fn remote(id: &SandboxId, port: u16) -> Approval {
    Approval::RemotePort { sandbox: id.to_string(), port }
}
