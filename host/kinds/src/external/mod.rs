//! An External Sandbox server: a virtual machine behind an HTTP API on this computer.

mod address;
mod bridge;
mod codex;
mod health;
mod running;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use address::Address;
use futures_util::future::LocalBoxFuture;
use health::Health;
use pi_sbx_base::Problem;
use pi_sbx_base::environment::variable;
use pi_sbx_workspace::mounts;

use crate::id::SandboxId;
use crate::kind::{Context, Kind, Pending};
use crate::running::Channel;
use crate::sandbox::{Capabilities, Sandbox, WorkingDirectory};

const VARIABLE: &str = "EXTERNAL_SANDBOX_API_URL";
/// In an emulator, each program that the shell starts can take a second.
const START_TIME: Duration = Duration::from_secs(60);
const START_IT: &str = "Start it in the project's folder, for example with `npx external-sandbox-v86 --preserve-paths --mount-rw \"project=$PWD\"`.";

pub struct External {
    context: Rc<Context>,
    /// For each server that has been opened: the host's folder in which tools worked, if any.
    worked_in: RefCell<HashMap<String, Option<PathBuf>>>,
}

impl External {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { context: context.clone(), worked_in: RefCell::default() }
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
            // Servers share a few default ports. One that comes back for another project must not get our calls.
            if self.worked_in.borrow().get(name).is_some_and(|earlier| *earlier != self.host_folder(&sandbox))
            {
                sandbox.directory = WorkingDirectory::Mounted;
            }
        }
        sandbox
    }

    /// The host's folder that is the sandbox's working directory.
    fn host_folder(&self, sandbox: &Sandbox) -> Option<PathBuf> {
        match &sandbox.directory {
            WorkingDirectory::Own(folder) => mounts::to_host(&sandbox.mounts, folder.as_ref()),
            WorkingDirectory::Mounted => Some(self.context.project.cwd.clone()),
        }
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
            Ok(self.health(name).await?.filter(Health::is_ready).map(|health| self.describe(name, &health)))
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
            self.worked_in.borrow_mut().insert(name.clone(), self.host_folder(sandbox));
            Ok(channel)
        })
    }

    fn forget(&self) {
        self.worked_in.take();
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move {
            match self.health(name).await.ok()? {
                None => Some(Problem::new(format!("No server listens at {name}."), START_IT)),
                Some(health) => (!health.is_ready()).then(|| {
                    let what = format!("The server at {name} says that it is \"{:.20}\".", health.status);
                    Problem::new(what, "See what it has printed, and start it again.")
                }),
            }
        })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        START_IT.into()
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
