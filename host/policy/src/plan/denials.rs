//! The rules that hide a path or keep it read-only: the built-in ones, and the user's.

use std::path::{Path, PathBuf};

use pi_sbx_base::git::layout;
use pi_sbx_base::git::repository::{self, Nested, Repository};
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::{Problem, Project};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRule};

use super::access::GrantSource;
use super::defaults;
use super::facts::HostFacts;
use super::globs::{self, literal};
use super::requests::{Access, GrantRequest};
use crate::files::{PROJECT_FILE, USER_FILE};
use crate::merge::Policy;
use crate::setting::Setting;

pub const GIT_REASON: &str =
    "git's hooks and configuration are read-only, because git on the host runs what they name";
const PI_REASON: &str =
    "Pi's settings and the sandbox's policy are read-only, because Pi on the host loads them";

pub fn built_in(
    facts: &HostFacts,
    policy: &Policy,
    git_stores: &[PathBuf],
    requests: &[GrantRequest],
) -> Result<Vec<Matcher>, Problem> {
    let project = &facts.project;
    let mut denials = Vec::new();
    for store in git_stores {
        for git_dir in [store].into_iter().chain(&Nested::find(store)?.git_dirs) {
            denials.extend(
                repository::code_sources(git_dir).map(|path| literal(Effect::DenyWrite, &path, GIT_REASON)),
            );
        }
    }
    let outer_projects = policy.projects.iter().filter(|folder| **folder != project.workspace);
    for folder in outer_projects.chain([&project.workspace]) {
        denials.push(literal(Effect::DenyWrite, &folder.join(".pi"), PI_REASON));
        // The file has a rule of its own, since it may be a symlink to elsewhere.
        denials.push(literal(Effect::DenyWrite, &folder.join(PROJECT_FILE), PI_REASON));
    }
    denials.push(literal(Effect::DenyWrite, &project.agent_dir.join(USER_FILE), PI_REASON));
    if let Some(tools) = &facts.own_tools {
        denials.push(literal(Effect::DenyWrite, tools, "the host runs these programs"));
    }
    for path in facts.agent_files() {
        denials.push(literal(Effect::DenyRead, &path, "it holds Pi's credentials and history"));
    }
    for text in defaults::CREDENTIALS {
        let path = globs::absolute(text, &project.workspace, &project.home);
        let real = ResolvedPath::new(&path).real;
        let is_named =
            requests.iter().any(|request| request.source == GrantSource::Named && request.path.real == real);
        if !is_named {
            denials.push(literal(Effect::DenyRead, &path, "it holds credentials"));
        }
    }
    Ok(with_real_paths(denials))
}

/// The git directories that the sandbox can write: the workspace's, even before it exists, and those of
/// the other writable folders.
pub fn git_stores(repository: &Repository, requests: &[GrantRequest]) -> Vec<PathBuf> {
    let writable: Vec<_> =
        requests.iter().filter(|each| each.access == Access::Write).map(|each| &each.path.real).collect();
    let mut candidates: Vec<_> = repository.unverified.iter().map(|(_, git_dir)| git_dir.clone()).collect();
    candidates.extend(writable.iter().flat_map(|folder| [folder.join(".git"), folder.to_path_buf()]));
    let mut stores: Vec<_> = repository.store.iter().cloned().collect();
    for git_dir in candidates {
        let store = match git_dir.ancestors().nth(2).filter(|_| layout::is_linked(&git_dir)) {
            Some(store) => store.to_owned(),
            None => git_dir,
        };
        let is_repository = store.join("HEAD").is_file() && store.join("objects").is_dir();
        let is_writable = writable.iter().any(|folder| store.starts_with(folder));
        if is_repository && is_writable && !store.is_symlink() && !stores.contains(&store) {
            stores.push(store);
        }
    }
    stores
}

pub fn from_policy(
    project: &Project,
    policy: &Policy,
    repository: &Repository,
) -> Result<Vec<Matcher>, Problem> {
    let (workspace, home) = (&project.workspace, &project.home);
    let reopened = allowed_by_outer_projects(policy, home);
    let mut denials = Vec::new();
    for entry in &policy.entries {
        let (effect, text) = match &entry.setting {
            Setting::DenyRead(path) => (Effect::DenyRead, &path.0),
            Setting::DenyWrite(path) => (Effect::DenyWrite, &path.0),
            _ => continue,
        };
        let project = entry.base_or(workspace);
        // `**/` means anywhere, which includes the worktree above the workspace, since that is shared too.
        let base = match &repository.tree {
            Some(tree) if text.starts_with("**/") && project.starts_with(tree) => tree,
            _ => project,
        };
        let reason = entry.as_reason();
        let rules = globs::rules(effect, text, base, home, &reason)?;
        if effect == Effect::DenyRead && hides_workspace(&rules, project, workspace, &reopened) {
            let what = format!("Pi's working directory is hidden, because {reason}.");
            return Err(Problem::new(what, "Start Pi in another folder, or change that entry.").permanent());
        }
        denials.extend(rules);
    }
    Ok(with_real_paths(denials))
}

fn allowed_by_outer_projects(policy: &Policy, home: &Path) -> Vec<PathBuf> {
    let mut allowed = Vec::new();
    for entry in &policy.entries {
        if let (Setting::AllowRead(path) | Setting::AllowWrite(path), Some(base)) =
            (&entry.setting, &entry.base)
        {
            allowed.push(globs::absolute(&path.0, base, home));
        }
    }
    allowed
}

/// Whether a project denies one of its folders that holds the workspace, with no allowed folder in
/// between. The workspace's own grant would otherwise undo the denial whenever Pi is started there.
fn hides_workspace(denials: &[Matcher], project: &Path, workspace: &Path, allowed: &[PathBuf]) -> bool {
    for folder in workspace.ancestors() {
        if folder == project || allowed.iter().any(|path| path == folder) {
            return false;
        }
        if denials.iter().any(|denial| denial.names(folder)) {
            return true;
        }
    }
    false
}

/// Adds a second rule for where each one's path leads, so that a symlink is no way around it.
fn with_real_paths(denials: Vec<Matcher>) -> Vec<Matcher> {
    let mut all = Vec::new();
    for denial in denials {
        let base = SandboxPath::new(ResolvedPath::new(denial.rule.base.as_path()).real);
        let real = (base != denial.rule.base).then(|| PathRule { base, ..denial.rule.clone() });
        all.push(denial);
        all.extend(real.map(|rule| Matcher::new(rule).expect("its glob has been compiled before")));
    }
    all
}
