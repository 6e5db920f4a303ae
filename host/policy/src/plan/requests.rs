//! Every path that the sandbox should get, before any denial is applied.

use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_protocol::path_rules::Effect;

use super::access::GrantSource;
use super::facts::HostFacts;
use super::{defaults, globs, toolchains};
use crate::merge::Policy;
use crate::setting::Setting;

/// Left out when `/` is allowed, because the host's sockets are there. Each can be allowed by name.
const NOT_IN_ROOT: [&str; 3] = ["/run", "/tmp", "/var/tmp"];

pub struct GrantRequest {
    pub path: ResolvedPath,
    pub access: Access,
    pub source: GrantSource,
    pub origin: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Write,
    Read,
    /// Reading, and connecting to Unix sockets.
    Socket,
}

pub fn collect(
    facts: &HostFacts,
    policy: &Policy,
    repository: &Repository,
) -> Result<Vec<GrantRequest>, Problem> {
    let project = &facts.project;
    let mut requests = vec![request(&project.workspace, Access::Write, GrantSource::Named, "the workspace")];
    if let Some(tree) = &repository.tree {
        requests.push(request(tree, Access::Read, GrantSource::Implied, "the workspace's worktree"));
    }
    if let Some(store) = repository.store.as_ref().filter(|store| !store.starts_with(&project.workspace)) {
        requests.push(request(store, Access::Write, GrantSource::Implied, "the workspace's repository"));
    }
    for entry in &policy.entries {
        let (access, text) = match &entry.setting {
            Setting::AllowWrite(path) => (Access::Write, &path.0),
            Setting::AllowRead(path) => (Access::Read, &path.0),
            Setting::AllowSocket(path) => (Access::Socket, &path.0),
            _ => continue,
        };
        for (path, source) in matches(text, entry.base_or(&project.workspace), &project.home)? {
            requests.push(request(&path, access, source, &entry.origin));
        }
    }
    if let Some((origin, socket)) = policy.ssh_agent().zip(facts.ssh_agent()) {
        requests.push(request(&socket, Access::Socket, GrantSource::Named, origin));
    }
    for approved in &policy.approved_paths {
        let access = if approved.writable { Access::Write } else { Access::Read };
        requests.push(request(&approved.path, access, GrantSource::Named, &approved.origin));
    }
    let writable = requests.iter().filter(|each| each.access == Access::Write);
    let writable: Vec<_> = writable.map(|each| each.path.real.clone()).collect();
    for path in toolchains::find(facts, &writable) {
        let toolchain = request(&path, Access::Read, GrantSource::Toolchain, "a toolchain");
        // A folder on PATH must not bring the user's other files with it.
        let private = [&project.home, &project.workspace, &project.agent_dir];
        if !private.iter().any(|folder| folder.starts_with(&toolchain.path.real)) {
            requests.push(toolchain);
        }
    }
    for path in defaults::SYSTEM {
        requests.push(request(Path::new(path), Access::Read, GrantSource::System, "the system"));
    }
    Ok(requests)
}

pub fn request(path: &Path, access: Access, source: GrantSource, origin: &str) -> GrantRequest {
    GrantRequest { path: ResolvedPath::new(path), access, source, origin: origin.into() }
}

/// The paths that one entry of an allow list stands for now.
fn matches(text: &str, base: &Path, home: &Path) -> Result<Vec<(PathBuf, GrantSource)>, Problem> {
    let mut found = Vec::new();
    for matcher in globs::rules(Effect::AllowRead, text, base, home, "")? {
        let path = matcher.rule.base.as_path();
        if matcher.rule.glob.is_some() {
            found.extend(
                globs::expand(path, &[&matcher])?.into_iter().map(|(path, _)| (path, GrantSource::Implied)),
            );
        } else if path == Path::new("/") {
            let tops = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            let tops = tops.filter(|top| !NOT_IN_ROOT.iter().any(|excluded| top == Path::new(excluded)));
            found.extend(tops.map(|top| (top, GrantSource::Implied)));
        } else {
            found.push((path.into(), GrantSource::Named));
        }
    }
    Ok(found)
}
