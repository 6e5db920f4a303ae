//! The kinds of sandbox. Each lists its sandboxes and opens a byte stream into one.

mod container;
mod k8s;
#[cfg_attr(not(target_os = "linux"), path = "local/elsewhere.rs")]
pub mod local;
pub mod sbx;
mod ssh;
mod tool;
mod unix;

use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use pi_sbx_protocol::SandboxPath;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::Command;

use crate::host::Host;
use crate::mounts::{self, Mount};
use crate::policy;
use crate::problem::Problem;
use crate::process::ClientProcess;
use crate::shortage::Shortage;
use crate::which::Which;

/// The kind that a bare name means, and the only one that is ever chosen unasked.
pub const DEFAULT_KIND: &str = "sbx";
/// In the order of the menu.
pub static ALL: &[&(dyn Kind + Sync)] =
    &[&sbx::Sbx, &local::Local, &container::DOCKER, &container::PODMAN, &ssh::Ssh, &k8s::K8s, &unix::Unix];

pub type Pending<'a, T> = LocalBoxFuture<'a, Result<T, Problem>>;

/// A step's name, and what it found.
pub type Finding = (&'static str, Result<String, Problem>);

/// A way to the host that a kind's own tool gives its sandboxes.
pub struct Opening {
    pub name: &'static str,
    /// The variable that is set in a sandbox which has it, if one shows that.
    pub variable: Option<&'static str>,
    pub what: &'static str,
    pub fix: String,
}

pub trait Kind {
    /// What stands before the colon in a sandbox's name.
    fn id(&self) -> &'static str;

    /// How its sandboxes are named, for help and errors.
    fn syntax(&self) -> &'static str;

    /// Says why, if this cannot be a name.
    fn check_name(&self, name: &str) -> Result<(), String>;

    /// Whether the user has its tool at all. If not, its failure to list is no news.
    fn is_installed(&self, host: &Host) -> bool;

    /// Its sandboxes, whether or not they have the working directory.
    fn list<'a>(&'a self, host: &'a Host) -> Pending<'a, Vec<Sandbox>>;

    /// `None` if it does not exist now but may later.
    fn find<'a>(&'a self, host: &'a Host, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(
            async move { Ok(self.list(host).await?.into_iter().find(|sandbox| sandbox.which.name == name)) },
        )
    }

    fn open<'a>(&'a self, host: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel>;

    /// The doctor's checks of the kind's own tool, up to the first that fails.
    fn examine<'a>(&'a self, _host: &'a Host) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async { Vec::new() })
    }

    fn openings(&self) -> Vec<Opening> {
        Vec::new()
    }

    /// Whether `sandbox.json` holds in its sandboxes.
    fn enforces_policy(&self) -> bool {
        false
    }

    /// Whether its listing shows that this one has only a copy of the workspace.
    fn works_on_copy(&self, _sandbox: &Sandbox) -> bool {
        false
    }

    /// What to do when the workspace belongs to this user, and commands run as another.
    fn how_to_run_as(&self, uid: u32) -> String {
        format!("Run the sandbox as uid {uid}, or give its user write access to that folder.")
    }

    /// What to do when no sandbox of this name has the working directory.
    fn how_to_create(&self, host: &Host, name: Option<&str>) -> String;

    /// What to do when a channel failed and its client said this.
    fn advice(&self, sandbox: &Sandbox, said: &str) -> String;

    /// Whether its client, in saying this, shows that to try again unprompted would not help.
    fn is_final(&self, _said: &str) -> bool {
        false
    }

    /// Why one that [`Kind::find`] did not find cannot be used, if it does exist.
    fn why_not_running<'a>(&'a self, _name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async { None })
    }

    /// Its limit on memory, with the unit, if it has one and still runs.
    fn memory_limit<'a>(&'a self, _sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async { None })
    }

    /// How to give it what it is short of, if the kind has a way of its own.
    fn remedy(&self, _sandbox: &Sandbox, _shortage: Shortage) -> Option<String> {
        None
    }

    /// Drops what it has pinned its names to, because the user is choosing anew.
    fn forget(&self) {}
}

pub fn by_id(id: &str) -> Option<&'static dyn Kind> {
    ALL.iter().find(|kind| kind.id() == id).map(|kind| *kind as &dyn Kind)
}

pub fn of(which: &Which) -> &'static dyn Kind {
    by_id(which.kind).expect("only a kind makes a `Which`")
}

pub fn wanted_kind(wanted: Option<&Which>) -> &'static dyn Kind {
    wanted.map_or(&sbx::Sbx, of)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sandbox {
    pub which: Which,
    /// In its tool's own word.
    pub status: String,
    pub mounts: Vec<Mount>,
    pub workplace: Workplace,
}

/// Where tools work in a sandbox, unless the user says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Workplace {
    /// In Pi's working directory, which it must mount.
    Mounted,
    /// In this folder of its own. An empty or relative one is taken from where the worker starts.
    Own(String),
}

impl Sandbox {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    /// Pi's working directory as the sandbox has it.
    pub fn mounted_cwd(&self, host: &Host) -> Option<SandboxPath> {
        mounts::to_sandbox(&self.mounts, &host.cwd)
    }

    pub fn is_candidate(&self, host: &Host) -> bool {
        self.workplace != Workplace::Mounted || self.mounted_cwd(host).is_some()
    }

    /// What its mounts give away, each under the doctor's name for it.
    pub fn exposures(&self, host: &Host) -> impl Iterator<Item = (&'static str, Problem)> + use<> {
        [("credentials", self.exposure(host)), ("engine socket", container::engine_exposure(self))]
            .into_iter()
            .filter_map(|(name, problem)| Some((name, problem?)))
    }

    /// The trouble, if it can read Pi's credentials.
    pub fn exposure(&self, host: &Host) -> Option<Problem> {
        let mount = self.mounts.iter().find(|mount| mount.exposes_credentials(&host.agent_dir))?;
        let (which, folder, agent_dir) = (&self.which, mount.host.display(), host.agent_dir.display());
        Some(Problem::new(
            format!("Sandbox {which} mounts {folder}, which exposes Pi's credentials in {agent_dir}."),
            "Use a sandbox that mounts only the project.",
        ))
    }

    pub fn unenforced_policy(&self, host: &Host) -> Option<Problem> {
        if of(&self.which).enforces_policy() { None } else { policy::unenforced(host, &self.which) }
    }

    /// Why discovery would rather have another, the weightiest reason first.
    fn drawbacks(&self, host: &Host) -> [bool; 4] {
        let is_read_only = mounts::holder(&self.mounts, &host.cwd).is_some_and(|(mount, _)| !mount.writable);
        [of(&self.which).works_on_copy(self), self.exposure(host).is_some(), is_read_only, !self.is_running()]
    }

    /// How long its worker has to greet. A stopped sandbox must boot first.
    pub fn start_time(&self) -> Duration {
        Duration::from_secs(if self.status == "stopped" { 60 } else { 15 })
    }
}

/// A byte stream into a sandbox.
pub struct Channel {
    pub reader: Box<dyn AsyncRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    pub process: Option<ClientProcess>,
    pub far_end: FarEnd,
}

pub enum FarEnd {
    Worker,
    /// A POSIX `sh` that reads its script from the stream.
    Shell {
        unfit: Option<Unfit>,
    },
}

/// A folder whose presence shows that a sandbox must not be used.
pub struct Unfit {
    pub folder: &'static str,
    pub problem: Problem,
}

impl Channel {
    /// A channel over a client's stdin and stdout.
    pub fn through(command: &mut Command, far_end: FarEnd) -> Result<Self, Problem> {
        let (process, reader, writer) = ClientProcess::spawn(command).map_err(|error| {
            let program = command.as_std().get_program().display();
            Problem::new(format!("{program} could not be run ({error})."), "Check that it is installed.")
        })?;
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer), process: Some(process), far_end })
    }
}

/// What one look for a sandbox came to.
#[derive(Clone, Debug)]
pub enum Discovery {
    Found(Sandbox),
    /// It may yet appear.
    Absent(Problem),
    Failed(Problem),
}

/// Looks for the wanted sandbox, or else for the best candidate of the default kind.
pub async fn discover(host: &Host, wanted: Option<&Which>) -> Discovery {
    let kind = wanted_kind(wanted);
    let cwd = host.cwd.display();
    let absent = |what| {
        Discovery::Absent(Problem::new(
            what,
            kind.how_to_create(host, wanted.map(|which| which.name.as_str())),
        ))
    };
    // A daemon that is starting can take a minute to answer.
    let failed = |problem: Problem| {
        if problem.is_timeout { Discovery::Absent(problem) } else { Discovery::Failed(problem) }
    };
    let Some(which) = wanted else {
        return match kind.list(host).await.map(|all| candidates(host, all).into_iter().next()) {
            Ok(Some(sandbox)) => Discovery::Found(sandbox),
            Ok(None) => absent(format!("No sbx sandbox mounts {cwd}.")),
            Err(problem) => failed(problem),
        };
    };
    match kind.find(host, &which.name).await {
        Ok(Some(sandbox)) if sandbox.is_candidate(host) || host.sandbox_cwd.is_some() => {
            Discovery::Found(sandbox)
        }
        Ok(Some(_)) => Discovery::Absent(Problem::new(
            format!("Sandbox {which} does not mount {cwd}."),
            "Start Pi in a folder that it mounts, or name a folder of the sandbox with --sbx-cwd.",
        )),
        Ok(None) => match kind.why_not_running(&which.name).await {
            Some(problem) => Discovery::Absent(problem),
            None => absent(format!("Sandbox {which} was not found.")),
        },
        Err(problem) => failed(problem),
    }
}

/// Those that have the working directory: the best first, then by name.
pub fn candidates(host: &Host, mut sandboxes: Vec<Sandbox>) -> Vec<Sandbox> {
    sandboxes.retain(|sandbox| sandbox.is_candidate(host));
    sandboxes.sort_by_cached_key(|sandbox| (sandbox.drawbacks(host), sandbox.which.clone()));
    sandboxes
}

/// Every kind's listing, asked for at once.
pub async fn list_all(host: &Host) -> Vec<(&'static dyn Kind, Result<Vec<Sandbox>, Problem>)> {
    join_all(ALL.iter().map(async |kind| (*kind as &dyn Kind, kind.list(host).await))).await
}
