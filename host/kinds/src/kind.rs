//! The trait that each kind of sandbox implements.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{Frontend, Problem, Programs, Project};
use pi_sbx_policy::PolicyStore;
use pi_sbx_policy::audit::Audit;
use pi_sbx_policy::domain::Pattern;

use crate::id::SandboxId;
use crate::running::Channel;
use crate::sandbox::{Capabilities, Sandbox};
use crate::shortage::Shortage;

pub type Pending<'a, T> = LocalBoxFuture<'a, Result<T, Problem>>;

/// The name of one of the doctor's steps, and what it found.
pub type Step = (&'static str, Result<String, Problem>);

/// What a kind is given to work with.
pub struct Context {
    pub project: Project,
    pub programs: Programs,
    pub policies: PolicyStore,
    pub audit: Rc<Audit>,
    pub frontend: Rc<dyn Frontend>,
}

impl Context {
    /// `session` is what the audit log calls this run.
    pub fn new(
        project: Project,
        programs: Programs,
        frontend: Rc<dyn Frontend>,
        session: String,
    ) -> Rc<Self> {
        let audit = Audit::new(&project, session, frontend.clone());
        Rc::new(Self {
            policies: PolicyStore::new(&project, audit.clone()),
            audit,
            project,
            programs,
            frontend,
        })
    }
}

/// The rules on domains that a kind's own tool keeps. Each method concerns only the sandbox that it names.
pub trait DomainPolicy {
    /// The rules in the tool's own words, safe to print.
    fn describe<'a>(&'a self, sandbox: &'a str) -> Pending<'a, String>;

    fn allow<'a>(&'a self, sandbox: &'a str, pattern: &'a Pattern) -> Pending<'a, ()>;

    fn revoke<'a>(&'a self, sandbox: &'a str, pattern: &'a Pattern) -> Pending<'a, ()>;
}

/// Something of the host that a kind's own tool lets its sandboxes use.
pub struct HostAccess {
    pub name: &'static str,
    /// An environment variable that is set in a sandbox with this access, if there is one.
    pub variable: Option<&'static str>,
    pub what: &'static str,
    pub fix: String,
}

/// Describes a kind that has only one sandbox, which is named by the kind's id.
pub struct Nameless {
    pub description: &'static str,
    /// Where it works, as Node's `process.platform` names it.
    pub platform: &'static str,
}

pub trait Kind {
    /// What stands before the colon in a sandbox's name.
    fn id(&self) -> &'static str;

    /// How its sandboxes are named, for help and errors.
    fn syntax(&self) -> &'static str;

    /// Says why, if this cannot be a name.
    fn check_name(&self, name: &str) -> Result<(), String>;

    /// The id for a name that has been checked.
    fn id_of(&self, name: &str) -> SandboxId {
        SandboxId::new(self.id(), name)
    }

    /// An environment variable with the name of the sandbox that the kind's id alone means.
    fn name_variable(&self) -> Option<&'static str> {
        None
    }

    /// Whether a URL with no kind before it is one of its names.
    fn is_named_by_url(&self) -> bool {
        false
    }

    fn nameless(&self) -> Option<Nameless> {
        None
    }

    /// What all of its sandboxes can do. A [`Sandbox`] may have other timings.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Whether the user has its tool. If not, a failure to list is not reported.
    fn is_installed(&self) -> bool {
        true
    }

    /// Its sandboxes, with or without the project. Some kinds cannot be listed, and have to be named.
    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// The sandbox of this name, or `None` if it does not exist now but may later.
    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move { Ok(self.list().await?.into_iter().find(|sandbox| sandbox.id.name == name)) })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel>;

    /// Drops what it remembers about its names, because the user is choosing again.
    fn forget(&self) {}

    /// The doctor's checks of the kind's own tool, up to the first that fails.
    fn check_tool(&self) -> LocalBoxFuture<'_, Vec<Step>> {
        Box::pin(async { Vec::new() })
    }

    fn domain_policy(&self) -> Option<&dyn DomainPolicy> {
        None
    }

    /// Whether its sandboxes are known to run on the user's own computer.
    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    fn host_access(&self) -> Vec<HostAccess> {
        Vec::new()
    }

    /// The fix when no sandbox of this name has the project.
    fn how_to_create(&self, name: Option<&str>) -> String;

    /// The fix when the workspace belongs to `uid`, and commands run as another user.
    fn how_to_run_as(&self, uid: u32) -> String {
        format!("Run the sandbox as uid {uid}, or give its user write access to that folder.")
    }

    /// The fix when a sandbox has run short of something.
    fn how_to_supply(&self, _sandbox: &Sandbox, shortage: Shortage) -> String {
        shortage.general_fix().into()
    }

    /// The fix when a channel failed, and its client printed this.
    fn advice(&self, sandbox: &Sandbox, stderr: &str) -> String;

    /// Whether a client that printed this must not be tried again until the user asks.
    fn is_permanent(&self, _stderr: &str) -> bool {
        false
    }

    /// Why a sandbox cannot be used, if it exists and is not running.
    fn why_not_running<'a>(&'a self, _name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async { None })
    }

    /// A sandbox's memory limit with its unit, if it has one and still runs.
    fn memory_limit<'a>(&'a self, _sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async { None })
    }

    /// A running sandbox of this kind, with no mounts.
    fn sandbox(&self, name: &str, status: &str) -> Sandbox {
        Sandbox::new(self.id_of(name), status, self.capabilities())
    }
}
