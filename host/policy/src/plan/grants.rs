//! Decides which of the requested paths the sandbox gets.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRule, PathRules, is_in_packages};

use super::access::{AccessPlan, Grant, GrantSource, Warning};
use super::facts::HostFacts;
use super::requests::{self, Access, GrantRequest};
use super::{denials, globs, offers, settings};
use crate::files::{PROJECT_FILE, USER_FILE, hex_digest};
use crate::identity::ProjectIdentity;
use crate::merge::Policy;

/// The sandbox has its own of these.
const NEVER_SHARED: [&str; 2] = ["/dev", "/proc"];

pub fn plan(facts: &HostFacts, policy: &Policy) -> Result<AccessPlan, Problem> {
    let project = &facts.project;
    if project.workspace == Path::new("/") {
        let what = "The sandbox would expose the whole machine, with Pi's credentials.";
        return Err(Problem::new(what, "Start Pi in a project's folder.").permanent());
    }
    let repository = Repository::find(project);
    let requests = requests::collect(facts, policy, &repository)?;
    let user_denials = denials::from_policy(project, policy, &repository)?;
    let git_stores = denials::git_stores(&repository, &requests);
    let denials =
        PathRules([denials::built_in(facts, policy, &git_stores, &requests)?, user_denials.clone()].concat());
    // An exemption holds before its folder has been installed, too.
    let exemptions: Vec<_> = requests
        .iter()
        .filter(|each| each.source == GrantSource::Named && is_in_packages(&each.path.real))
        .filter(|each| !each.path.exists())
        .map(|each| globs::literal(Effect::AllowRead, &each.path.real, ""))
        .collect();

    let mut plan = AccessPlan {
        workspace: project.workspace.clone(),
        tree: repository.tree.unwrap_or_else(|| project.workspace.clone()),
        home: project.home.clone(),
        search_path: facts.search_path.clone(),
        symlinks: facts.home_symlinks.clone(),
        git_store: repository.store,
        git_stores,
        policy_files: project
            .folders()
            .map(|folder| folder.join(PROJECT_FILE))
            .chain([project.agent_dir.join(USER_FILE)])
            .collect(),
        user_denials,
        all_denials: denials.0.clone(),
        ..AccessPlan::default()
    };
    if let Some((dot_git, git_dir)) = repository.unverified
        && !plan.git_stores.iter().any(|store| git_dir.starts_with(store))
    {
        plan.warnings.push(Warning::UnverifiedGitDir { dot_git, git_dir });
    }
    grant_all(&mut plan, requests, &denials);
    for name in policy.approved_names.iter().map(|name| ResolvedPath::new(name)) {
        if plan.grants.iter().any(|grant| grant.path == name.real) {
            plan.symlinks.extend(name.symlinks);
        }
    }
    check_workspace_is_shared(&plan, &denials)?;
    check_credentials_are_safe(&plan, facts)?;
    let agent = facts.ssh_agent().map(|socket| ResolvedPath::new(&socket).real);
    plan.warnings.extend((agent.is_none() && policy.ssh_agent().is_some()).then_some(Warning::NoSshAgent));
    plan.ssh_agent = agent.filter(|agent| plan.sockets.iter().any(|allowed| agent.starts_with(allowed)));
    let named_by_settings = settings::import(&mut plan, facts, policy, &denials);
    grant_all(&mut plan, named_by_settings, &denials);
    offers::add(&mut plan, facts, policy, &denials);

    if let Some(rustup) = &facts.rustup_home {
        plan.symlinks.push((plan.home.join(".rustup"), rustup.clone()));
    }
    // A rule about a path that the sandbox does not have would only slow its searches.
    let relevant = denials.0.into_iter().filter(|denial| affects_a_grant(denial, &plan.grants));
    let allowed = plan.grants.iter().map(|grant| globs::literal(Effect::AllowRead, &grant.path, ""));
    plan.rules = PathRules(relevant.chain(allowed).chain(exemptions).collect());
    plan.caches = cache_folder(&plan, facts, &ProjectIdentity::find(project).root);
    Ok(plan)
}

fn grant_all(plan: &mut AccessPlan, requests: Vec<GrantRequest>, denials: &PathRules) {
    let writable: Vec<_> = requests
        .iter()
        .filter(|each| each.access == Access::Write)
        .map(|each| each.path.real.clone())
        .collect();
    for GrantRequest { path, access, source, origin } in requests {
        // The sandbox could have made such a symlink, to reach any path that it likes.
        if let Some(symlink) = writable.iter().find_map(|folder| path.symlink_in(folder)) {
            if source != GrantSource::Toolchain && !path.real.starts_with(&plan.workspace) {
                let symlink = symlink.to_owned();
                plan.warnings.push(Warning::UntrustedSymlink { path: path.real, origin, symlink });
            }
            continue;
        }
        if access == Access::Socket {
            plan.sockets.push(path.real.clone());
        }
        if !can_be_shared(&path) || hiding_rule(&path.real, source, denials, &plan.home).is_some() {
            continue;
        }
        let writable = access == Access::Write && !is_read_only(&path.real, denials);
        plan.symlinks.extend(path.symlinks);
        plan.grants.push(Grant { path: path.real, writable, source, origin });
    }
}

fn can_be_shared(path: &ResolvedPath) -> bool {
    path.exists() && path.real != Path::new("/") && !NEVER_SHARED.iter().any(|own| path.real.starts_with(own))
}

/// The rule that keeps a path from being shared, if any.
fn hiding_rule<'a>(
    path: &Path,
    source: GrantSource,
    denials: &'a PathRules,
    home: &Path,
) -> Option<&'a PathRule> {
    if let Some(denial) = denials.with(Effect::DenyRead).find(|denial| denial.names(path)) {
        return Some(&denial.rule);
    }
    // A path that the user named is more specific than a denial of a folder above it.
    if source == GrantSource::Named {
        return None;
    }
    let denial = denials.read_denial(path)?;
    // A denial of the whole home directory is meant for its files, not for its toolchains.
    let covers_whole_home = denial.glob.is_none() && home.starts_with(denial.base.as_path());
    (!covers_whole_home).then_some(denial)
}

fn is_read_only(path: &Path, denials: &PathRules) -> bool {
    denials.with(Effect::DenyWrite).any(|denial| path.ancestors().any(|above| denial.names(above)))
}

fn check_workspace_is_shared(plan: &AccessPlan, denials: &PathRules) -> Result<(), Problem> {
    if plan.grants.iter().any(|grant| grant.path == plan.workspace) {
        return Ok(());
    }
    let problem = match hiding_rule(&plan.workspace, GrantSource::Named, denials, &plan.home) {
        Some(rule) => Problem::new(
            format!("A rule hides the workspace itself: {}.", rule.reason),
            "Start Pi in another folder, or remove the rule if it is yours.",
        ),
        None => Problem::new(
            format!("The sandbox cannot share {}.", plan.workspace.display()),
            "Start Pi in a folder that exists, outside /dev and /proc.",
        ),
    };
    Err(problem.permanent())
}

/// Hiding Pi's files is not enough inside a writable folder, where the sandbox could rename their parent.
fn check_credentials_are_safe(plan: &AccessPlan, facts: &HostFacts) -> Result<(), Problem> {
    let secrets: Vec<_> = facts.agent_files().map(|file| ResolvedPath::new(&file)).collect();
    for grant in plan.grants.iter().filter(|grant| grant.writable) {
        if secrets.iter().any(|secret| secret.is_controlled_by(&grant.path)) {
            let (agent_dir, path, origin) =
                (facts.project.agent_dir.display(), grant.path.display(), &grant.origin);
            return Err(Problem::new(
                format!(
                    "The sandbox would expose Pi's credentials in {agent_dir}, by way of {path} ({origin})."
                ),
                "Start Pi in a project's folder, and allow writing only to folders that do not hold Pi's.",
            )
            .permanent());
        }
    }
    Ok(())
}

fn affects_a_grant(denial: &Matcher, grants: &[Grant]) -> bool {
    let base = denial.rule.base.as_path();
    // A plain denyRead above a grant has already lost to it.
    let applies_below = denial.rule.glob.is_some() || denial.rule.effect == Effect::DenyWrite;
    grants
        .iter()
        .any(|grant| base.starts_with(&grant.path) || (applies_below && grant.path.starts_with(base)))
}

/// The first of the usual places that the sandbox cannot replace with a symlink. All folders of a project
/// share it, but one that has caches under its own name keeps them.
fn cache_folder(plan: &AccessPlan, facts: &HostFacts, project: &Path) -> Option<PathBuf> {
    let place_for = |folder: &Path| {
        let name = &hex_digest(folder.as_os_str().as_bytes())[..16];
        let mut places = facts.cache_homes().into_iter().map(|home| ResolvedPath::new(&home.join(name)));
        places.find(|place| !plan.can_redirect(place)).map(|place| place.real)
    };
    place_for(&plan.workspace).filter(|own| own.is_dir()).or_else(|| place_for(project))
}
