//! The built-in sandbox: the worker under bubblewrap. `docs/local.md` is its manual.
//!
//! The policy's plan becomes `layers`, which bubblewrap mounts at `launch`. A `RunningSandbox` then
//! serves the proxy and adds `explanations` to results. Its `upkeep` mounts over the `protected_paths`,
//! and follows what the host changes.

mod briefing;
mod bubblewrap;
mod callers;
mod cover;
mod denied_files;
mod environment;
mod error_lines;
mod events;
mod explanations;
mod git;
mod host_servers;
mod inside;
mod java;
mod launch;
mod layers;
mod lost_writes;
mod machine;
mod masks;
mod matches;
mod memory;
mod monitor;
mod mount_helper;
mod moved;
mod name;
mod node;
mod notices;
mod placeholder;
mod protected_paths;
mod reporter;
mod running;
mod runtimes;
mod secrets;
mod shares;
mod sources;
mod ssh;
#[cfg(test)]
mod tests;
mod trust;
mod upkeep;
mod walker;

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use git::config_copies::RemovedUrls;
pub use mount_helper::run as run_mount_helper;
use notices::Notices;
use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_policy::{AccessPlan, Policy};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::{Mount, exposure};
use running::RunningSandbox;
use secrets::SessionAuthority;

use crate::kind::{Context, Kind, Nameless, Pending};
use crate::running::{Channel, FarEnd};
use crate::sandbox::{Capabilities, PrivateCopy, Sandbox};

pub struct Local {
    context: Rc<Context>,
    notices: Notices,
    removed_urls: RemovedUrls,
    authority: SessionAuthority,
}

impl Local {
    pub fn new(context: &Rc<Context>) -> Self {
        let (notices, removed_urls, authority) = Default::default();
        Self { context: context.clone(), notices, removed_urls, authority }
    }

    async fn plan(&self) -> Result<(Policy, AccessPlan), Problem> {
        let policy = self.context.policies.load()?;
        let plan = self.context.policies.plan(&policy).await?;
        Ok((policy, plan))
    }

    /// The sandbox with the mounts that the model and the watcher of changes are told of.
    fn describe(&self, plan: &AccessPlan) -> Sandbox {
        let project = &self.context.project;
        let mut sandbox = self.sandbox("", "built-in");
        for grant in plan.grants.iter().filter(|grant| !grant.is_default()) {
            let project_path = if grant.path == plan.workspace { &project.cwd } else { &grant.path };
            let mount = Mount::new(project_path.clone(), SandboxPath::new(&grant.path), grant.writable);
            let is_covered = sandbox
                .mounts
                .iter()
                .any(|known| grant.path.starts_with(&known.source) && known.writable >= grant.writable);
            // Pi's agent directory is hidden inside such a mount, so listing it would raise a false warning.
            if !is_covered && !exposure::exposes_credentials(&mount, project) {
                sandbox.mounts.push(mount);
            }
        }
        sandbox
    }
}

impl Kind for Local {
    fn id(&self) -> &'static str {
        name::ID
    }

    fn syntax(&self) -> &'static str {
        name::ID
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        name::check(name)
    }

    fn nameless(&self) -> Option<Nameless> {
        Some(name::NAMELESS)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            enforces_policy: true,
            uses_host_system: true,
            is_restorable: true,
            is_exclusive: true,
            can_mount_copy: true,
            ..Capabilities::default()
        }
    }

    fn is_installed(&self) -> bool {
        bubblewrap::find(&self.context).is_ok()
    }

    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    /// A mistake in the policy does not take it off the menu: choosing it names the mistake.
    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async {
            bubblewrap::check_kernel(&self.context).await?;
            let plan = match self.plan().await {
                Ok((_, plan)) => plan,
                Err(_) => self.context.policies.plan(&Policy::default()).await?,
            };
            Ok(vec![self.describe(&plan)])
        })
    }

    /// The user is asked here, since opening has a deadline.
    fn find<'a>(&'a self, _: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async {
            if let Err(problem) = bubblewrap::find(&self.context) {
                // It may only lie in a workspace, such as the home folder, that is refused anyway.
                return Err(self.plan().await.err().unwrap_or(problem));
            }
            for file in self.context.policies.load()?.unapproved {
                self.context.policies.ask_for_approval(file, &*self.context.frontend).await?;
            }
            let mut plan = self.plan().await?.1;
            // An allowed store of git's objects can name another.
            while self.notices.offer_paths(&self.context, &plan).await? {
                plan = self.plan().await?.1;
            }
            Ok(Some(self.describe(&plan)))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async {
            let frontend = &*self.context.frontend;
            let (policy, mut plan) = self.plan().await?;
            if let Some(PrivateCopy { root, on_host: Some(folder), .. }) = sandbox.copy.as_deref() {
                plan.use_copy(root, folder);
            }
            let secrets = secrets::prepare(&self.context, &policy, &plan, &self.authority)?;
            let (launched, reader, writer) = launch::start(&self.context, &policy, &plan, secrets).await?;
            let warnings: Vec<_> =
                plan.all_warnings(&policy, frontend).iter().map(|line| printable(line)).collect();
            if !warnings.is_empty() {
                frontend.warn(warnings.join("\n"));
            }
            self.notices.report_losses(frontend, &plan);
            let removed_urls = self.removed_urls.clone();
            let running =
                Box::new(RunningSandbox::start(&self.context, policy, plan, launched, removed_urls).await?);
            Ok(Channel {
                reader: Box::new(reader),
                writer: Box::new(writer),
                far_end: FarEnd::Worker,
                running,
            })
        })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        "Install bubblewrap.".into()
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "Start Pi as uid {uid}: in the built-in sandbox, even root has no power over other users' files."
        )
    }

    fn advice(&self, _: &Sandbox, stderr: &str) -> String {
        bubblewrap::advice(stderr).into()
    }
}
