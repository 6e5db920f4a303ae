//! An External Sandbox server: a virtual machine behind an HTTP API on this computer.

mod address;
mod bridge;
mod codex;
mod health;
mod running;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use address::Address;
use futures_util::future::LocalBoxFuture;
use health::Health;
use pi_sbx_base::Problem;
use pi_sbx_base::environment::variable;

use crate::id::SandboxId;
use crate::kind::{Context, Kind, Pending};
use crate::running::Channel;
use crate::sandbox::{Capabilities, Sandbox, WorkingDirectory};

pub const VARIABLE: &str = "EXTERNAL_SANDBOX_API_URL";
/// In an emulator, each program that the shell starts can take a second.
const START_TIME: Duration = Duration::from_secs(60);

pub struct External {
    context: Rc<Context>,
    /// Each server as it was when it was last opened.
    opened: RefCell<HashMap<String, Sandbox>>,
}

impl External {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { context: context.clone(), opened: RefCell::default() }
    }

    async fn health(&self, name: &str) -> Result<Option<Health>, Problem> {
        Health::of(Address::of(name), self.context.programs.query_time()).await
    }

    /// A server that lacks the project has tools work in its own default folder.
    fn describe(&self, name: &str, health: &Health) -> Sandbox {
        let status = format!("{:.20}, {:.40} on {:.20}", health.status, health.backend, health.architecture);
        let mut sandbox = Sandbox { mounts: health.mounts(), ..self.sandbox(name, &status) };
        if !sandbox.is_candidate(&self.context.project) {
            sandbox.directory = WorkingDirectory::Own(health.default_cwd.0.to_string_lossy().into_owned());
        }
        sandbox
    }

    /// Servers share a few default ports. One that comes back for another project must not get our calls.
    fn is_replaced(&self, now: &Sandbox) -> bool {
        let differs =
            |earlier: &Sandbox| (&earlier.mounts, &earlier.directory) != (&now.mounts, &now.directory);
        now.directory != WorkingDirectory::Mounted
            && self.opened.borrow().get(&now.id.name).is_some_and(differs)
    }
}

impl Kind for External {
    fn id(&self) -> &'static str {
        "external"
    }

    fn syntax(&self) -> &'static str {
        "http://127.0.0.1:PORT"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        Ok(Address::parse(name).map(drop)?)
    }

    fn id_of(&self, name: &str) -> SandboxId {
        SandboxId::new(self.id(), Address::of(name).to_string()).bare()
    }

    fn name_variable(&self) -> Option<&'static str> {
        Some(VARIABLE)
    }

    fn is_named_by_url(&self) -> bool {
        true
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { start_time: START_TIME, ..Capabilities::default() }
    }

    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    /// Only the server in the variable is known. It is listed while it is down too, since it can be waited for.
    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async {
            let Some(url) = variable(VARIABLE) else { return Ok(Vec::new()) };
            if let Err(why) = Address::parse(&url) {
                self.context.frontend.warn(format!("The server in {VARIABLE} cannot be used: {why}."));
                return Ok(Vec::new());
            }
            let name = self.id_of(&url).name;
            let directory = WorkingDirectory::Own(String::new());
            Ok(vec![match self.health(&name).await {
                Ok(Some(health)) => self.describe(&name, &health),
                Ok(None) | Err(_) => {
                    Sandbox { directory, is_asleep: true, ..self.sandbox(&name, "not answering") }
                }
            }])
        })
    }

    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            Ok(self
                .health(name)
                .await?
                .filter(Health::is_ready)
                .map(|health| self.describe(name, &health))
                .filter(|sandbox| !self.is_replaced(sandbox)))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let name = &sandbox.id.name;
            let channel = running::open(Address::of(name)).await?;
            // The user may have been asked questions since the search, and another server have taken the port.
            if self.find(name).await?.is_none_or(|now| now.mounts != sandbox.mounts) {
                let what = format!("The server at {name} has just stopped or changed.");
                return Err(Problem::new(what, self.advice(sandbox, "")));
            }
            self.opened.borrow_mut().insert(name.clone(), sandbox.clone());
            Ok(channel)
        })
    }

    fn forget(&self) {
        self.opened.take();
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move {
            match self.health(name).await.ok()? {
                None => Some(Problem::new(
                    format!("No server listens at {name}."),
                    self.how_to_create(Some(name)),
                )),
                Some(health) if !health.is_ready() => {
                    let what = format!("The server at {name} says that it is \"{:.20}\".", health.status);
                    Some(Problem::new(what, "See what it has printed, and start it again."))
                }
                Some(health) => self.is_replaced(&self.describe(name, &health)).then(|| {
                    let Context { project, frontend, .. } = &*self.context;
                    Problem::new(
                        format!(
                            "The server at {name} has other mounts now, and does not mount {}.",
                            project.cwd.display()
                        ),
                        format!(
                            "Start the earlier one again, or use this one with `{}`.",
                            frontend.command("on")
                        ),
                    )
                }),
            }
        })
    }

    fn how_to_create(&self, name: Option<&str>) -> String {
        let port = name.map(|name| format!(" --port {}", Address::of(name).port)).unwrap_or_default();
        format!(
            "Start it in the project's folder, for example with \
             `npx external-sandbox-v86{port} --preserve-paths --mount-rw \"project=$PWD\"`."
        )
    }

    fn advice(&self, _: &Sandbox, stderr: &str) -> String {
        if stderr.contains("--readers") {
            return "The image's own pi-sbx-worker is too old for this kind of sandbox. Replace it with the one that \
                    `pi-sbx worker export` writes."
                .into();
        }
        "See what the server has printed, and start it again if it has stopped.".into()
    }
}
