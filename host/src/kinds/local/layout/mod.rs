//! What a policy means on this machine now. Each path is the same inside the sandbox as outside.

pub mod defaults;
pub mod globs;
mod grants;
pub mod layers;

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Matcher, PathRules};
use tokio::task::spawn_blocking;

use super::consents::Consents;
use super::policy::{Policy, hex_digest};
use crate::host::{Host, canonical, home, variable};
use crate::mounts::Mount;
use crate::problem::Problem;
use crate::trail::Trail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The user gave this very path, so it beats a denial of a folder above.
    Named,
    /// By a glob, or by the workspace's repository.
    Implied,
    Toolchain,
    System,
}

#[derive(Clone, Debug)]
pub struct Grant {
    /// With no link in it.
    pub path: PathBuf,
    pub writable: bool,
    pub role: Role,
    pub origin: String,
}

#[derive(Clone, Default)]
pub struct Layout {
    pub workspace: PathBuf,
    pub home: PathBuf,
    pub path: Vec<PathBuf>,
    pub grants: Vec<Grant>,
    /// The links by which the host reaches the grants.
    links: Vec<(PathBuf, PathBuf)>,
    pub sockets: Vec<PathBuf>,
    /// The repository's folder that a commit writes.
    pub git_store: Option<PathBuf>,
    /// Where this project's caches are kept.
    pub caches: Option<PathBuf>,
    pub rules: PathRules,
    /// Those of the fence's rules that the user wrote.
    pub own_denials: Vec<Matcher>,
    pub warnings: Vec<String>,
}

struct Places {
    /// Pi's agent directory, then the files in it that may be links to elsewhere.
    agent_files: [PathBuf; 3],
}

impl Layout {
    pub async fn plan(host: &Host, policy: &Policy) -> Result<Self, Problem> {
        let agent_files = [host.agent_dir.clone(), host.agent_dir.join("auth.json"), Consents::of(host).file];
        let (workspace, policy) = (canonical(&host.cwd), policy.clone());
        let planning = spawn_blocking(move || {
            if workspace.parent().is_none() {
                let what = "The built-in sandbox would expose the whole machine, with Pi's credentials.";
                return Err(Problem::new(what, "Start Pi in a project's folder.").lasting());
            }
            let links = Trail::follow(&env::home_dir().unwrap_or_default()).links;
            let mut layout =
                Self { workspace, home: home(), path: defaults::host_path(), links, ..Self::default() };
            layout.grant(&Places { agent_files }, &policy)?;
            layout.caches = layout.place_for_caches();
            Ok(layout)
        });
        planning.await.expect("planning does not panic")
    }

    /// None if the sandbox could swap it for a link.
    fn place_for_caches(&self) -> Option<PathBuf> {
        let root = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|root| root.is_absolute());
        let name = &hex_digest(self.workspace.as_os_str().as_bytes())[..16];
        let is_safe =
            |trail: &Trail| !self.grants.iter().any(|grant| grant.writable && trail.touches(&grant.path));
        let roots = root.into_iter().chain([".cache", ".local/state"].map(|folder| self.home.join(folder)));
        roots
            .map(|root| Trail::follow(&root.join("pi-sbx/projects").join(name)))
            .find(is_safe)
            .map(|trail| trail.real)
    }

    /// What the model and the watcher of changes are told of.
    pub fn shared_folders(&self, host: &Host) -> Vec<Mount> {
        let mut mounts: Vec<Mount> = Vec::new();
        for grant in self.grants.iter().filter(|grant| matches!(grant.role, Role::Named | Role::Implied)) {
            let listed = if grant.path == self.workspace { &host.cwd } else { &grant.path };
            let mount = Mount::new(listed.clone(), SandboxPath::new(&grant.path), grant.writable);
            let is_known = mounts
                .iter()
                .any(|known| grant.path.starts_with(&known.real_host) && known.writable >= grant.writable);
            // Pi's agent directory is hidden in whatever holds it, so that is no exposure.
            if !is_known && !mount.exposes_credentials(&host.agent_dir) {
                mounts.push(mount);
            }
        }
        mounts
    }
}
