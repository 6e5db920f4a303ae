//! Which of the host's paths the sandbox gets, and which rules narrow them.

use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRule, PathRules};

use super::globs::{self, literal};
use super::{Grant, Layout, Places, Role, defaults};
use crate::kinds::local::bubblewrap::own_tools;
use crate::kinds::local::policy::{Entry, Policy};
use crate::policy::PathList;
use crate::problem::Problem;
use crate::repository::{self, Repository};
use crate::trail::Trail;

/// The sandbox has its own.
const NEVER_SHARED: [&str; 2] = ["/dev", "/proc"];
/// Left out of `/`, though each can be allowed by name.
const NOT_IN_ROOT: [&str; 3] = ["/run", "/tmp", "/var/tmp"];
const GIT_REASON: &str =
    "git's hooks and configuration are read-only, because git on the host runs what they name";
const PI_REASON: &str =
    "Pi's settings and the sandbox's policy are read-only, because Pi on the host obeys them";

struct Wish {
    trail: Trail,
    writable: bool,
    role: Role,
    origin: String,
}

impl Wish {
    fn new(path: &Path, writable: bool, role: Role, origin: &str) -> Self {
        Self { trail: Trail::follow(path), writable, role, origin: origin.into() }
    }
}

impl Layout {
    pub(super) fn grant(&mut self, places: &Places, policy: &Policy) -> Result<(), Problem> {
        let repository = repository::find(&self.workspace, &self.home);
        self.warnings.extend(repository.warning.clone());
        self.git_store = repository.store.clone();
        let wishes = self.wishes(places, policy, &repository)?;
        let denials = self.denials(places, policy, &repository, &wishes)?;
        let writable: Vec<_> =
            wishes.iter().filter(|wish| wish.writable).map(|wish| wish.trail.real.clone()).collect();
        for wish in wishes {
            self.consider(wish, &denials, &writable);
        }
        if !self.grants.iter().any(|grant| grant.path == self.workspace) {
            return Err(Problem::new(
                "The policy's denyRead hides the workspace itself.",
                "Remove that entry.",
            )
            .lasting());
        }
        for grant in self.grants.iter().filter(|grant| grant.writable) {
            if places.agent_files.iter().any(|file| Trail::follow(file).touches(&grant.path)) {
                let (agent_dir, path, origin) =
                    (places.agent_files[0].display(), grant.path.display(), &grant.origin);
                return Err(Problem::new(
                    format!("The built-in sandbox would expose Pi's credentials in {agent_dir}, by way of {path} ({origin})."),
                    "Start Pi in a project's folder, and allow writing only to folders that do not hold Pi's.",
                )
                .lasting());
            }
        }
        let allowed = self.grants.iter().map(|grant| literal(Effect::AllowRead, &grant.path, ""));
        self.rules = PathRules(
            denials.0.into_iter().filter(|denial| self.is_touched_by(denial)).chain(allowed).collect(),
        );
        Ok(())
    }

    fn wishes(
        &mut self,
        places: &Places,
        policy: &Policy,
        repository: &Repository,
    ) -> Result<Vec<Wish>, Problem> {
        let mut wishes = vec![Wish::new(&self.workspace, true, Role::Named, "the workspace")];
        wishes.extend(
            repository
                .tree
                .iter()
                .map(|tree| Wish::new(tree, false, Role::Implied, "the workspace's work tree")),
        );
        let store = repository.store.iter().filter(|store| !store.starts_with(&self.workspace));
        wishes.extend(store.map(|store| Wish::new(store, true, Role::Implied, "the workspace's repository")));
        for list in [PathList::AllowWrite, PathList::AllowRead, PathList::Sockets] {
            for (text, Entry { origin, base, .. }) in policy.paths(list) {
                for (path, role) in self.matches(text, base.as_ref().unwrap_or(&self.workspace))? {
                    let wish = Wish::new(&path, list == PathList::AllowWrite, role, origin);
                    if list == PathList::Sockets {
                        self.sockets.push(wish.trail.real.clone());
                    }
                    wishes.push(wish);
                }
            }
        }
        for (path, list, origin) in &policy.approved_paths {
            wishes.push(Wish::new(path, *list == PathList::AllowWrite, Role::Named, origin));
        }
        let toolchains = defaults::toolchains(&self.path, &self.workspace, &self.home);
        let toolchains = toolchains.iter().map(|path| Wish::new(path, false, Role::Toolchain, "a toolchain"));
        wishes.extend(toolchains.filter(|wish| {
            let real = &wish.trail.real;
            ![&self.home, &self.workspace, &places.agent_files[0]].iter().any(|whole| whole.starts_with(real))
        }));
        wishes.extend(
            defaults::SYSTEM.iter().map(|path| Wish::new(path.as_ref(), false, Role::System, "the system")),
        );
        Ok(wishes)
    }

    fn matches(&self, text: &str, project: &Path) -> Result<Vec<(PathBuf, Role)>, Problem> {
        let mut found = Vec::new();
        for matcher in globs::rules(Effect::AllowRead, text, project, &self.home, "")? {
            let base = matcher.rule.base.as_path();
            if matcher.rule.glob.is_some() {
                found.extend(
                    globs::expand(base, &[&matcher])?.into_iter().map(|(path, _)| (path, Role::Implied)),
                );
            } else if base.parent().is_some() {
                found.push((base.into(), Role::Named));
            } else {
                let tops = fs::read_dir("/").into_iter().flatten().flatten().map(|entry| entry.path());
                found.extend(
                    tops.filter(|top| !NOT_IN_ROOT.iter().any(|left| top == Path::new(left)))
                        .map(|top| (top, Role::Implied)),
                );
            }
        }
        Ok(found)
    }

    fn denials(
        &mut self,
        places: &Places,
        policy: &Policy,
        repository: &Repository,
        wishes: &[Wish],
    ) -> Result<PathRules, Problem> {
        let (workspace, home) = (&self.workspace, &self.home);
        let mut denials: Vec<_> =
            repository.read_only.iter().map(|path| literal(Effect::DenyWrite, path, GIT_REASON)).collect();
        let projects = policy.projects.iter().filter(|project| *project != workspace).chain([workspace]);
        let obeyed = projects
            .flat_map(|project| [project.join(".pi"), project.join(".pi/sandbox.json")])
            .chain([places.agent_files[0].join("sandbox.json")]);
        denials.extend(obeyed.map(|path| literal(Effect::DenyWrite, &path, PI_REASON)));
        denials.extend(
            own_tools()
                .filter(|tools| tools.exists())
                .map(|tools| literal(Effect::DenyWrite, &tools, "the host runs these programs")),
        );
        denials.extend(
            places
                .agent_files
                .iter()
                .map(|path| literal(Effect::DenyRead, path, "it holds Pi's credentials and history")),
        );
        for path in defaults::CREDENTIALS.iter().map(|text| globs::absolute(text, workspace, home)) {
            let real = Trail::follow(&path).real;
            if !wishes.iter().any(|wish| wish.role == Role::Named && wish.trail.real == real) {
                denials.push(literal(Effect::DenyRead, &path, "it holds credentials"));
            }
        }
        let built_in = denials.len();
        let allowed: Vec<_> = (policy.paths(PathList::AllowRead).chain(policy.paths(PathList::AllowWrite)))
            .filter_map(|(text, entry)| Some(globs::absolute(text, entry.base.as_ref()?, home)))
            .collect();
        for (list, effect, key) in [
            (PathList::DenyRead, Effect::DenyRead, "denyRead"),
            (PathList::DenyWrite, Effect::DenyWrite, "denyWrite"),
        ] {
            for (text, Entry { origin, base, .. }) in policy.paths(list) {
                let project = base.as_ref().unwrap_or(workspace);
                // "Anywhere" takes in the work tree above the workspace, which is shared too.
                let tree = repository
                    .tree
                    .as_ref()
                    .filter(|tree| text.starts_with("**/") && project.starts_with(tree));
                let reason = format!("the policy has {key} \"{text}\" ({origin})");
                let rules = globs::rules(effect, text, tree.unwrap_or(project), home, &reason)?;
                if effect == Effect::DenyRead && hides_workspace(&rules, project, workspace, &allowed) {
                    let what = format!("Pi's working directory is hidden, because {reason}.");
                    return Err(
                        Problem::new(what, "Start Pi in another folder, or change that entry.").lasting()
                    );
                }
                denials.extend(rules);
            }
        }
        let with_real = |denial: &Matcher| {
            let base = SandboxPath::new(Trail::follow(denial.rule.base.as_path()).real);
            let real = (base != denial.rule.base)
                .then(|| Matcher::new(PathRule { base, ..denial.rule.clone() }).ok());
            [denial.clone()].into_iter().chain(real.flatten())
        };
        self.own_denials = denials[built_in..].iter().flat_map(with_real).collect();
        Ok(PathRules(denials.iter().flat_map(with_real).collect()))
    }

    fn consider(
        &mut self,
        Wish { trail, writable, role, origin }: Wish,
        denials: &PathRules,
        all_writable: &[PathBuf],
    ) {
        let path = &trail.real;
        if let Some(link) = all_writable.iter().find_map(|folder| trail.link_in(folder)) {
            self.sockets.retain(|socket| socket != path);
            if role != Role::Toolchain && !path.starts_with(&self.workspace) {
                let (path, link) = (path.display(), link.display());
                self.warnings.push(format!(
                    "{path} ({origin}) is left out: the link {link} leads there, and the sandbox could have made it. Name the real path."
                ));
            }
            return;
        }
        // A denial of the whole home folder is meant for its files, not for its toolchains.
        let is_sweeping = |rule: &PathRule| rule.glob.is_none() && self.home.starts_with(rule.base.as_path());
        let is_denied =
            denials.0.iter().any(|denial| denial.rule.effect == Effect::DenyRead && denial.names(path))
                || role != Role::Named && denials.read_denial(path).is_some_and(|rule| !is_sweeping(rule));
        if is_denied
            || !trail.exists()
            || NEVER_SHARED.iter().any(|own| path.starts_with(own))
            || path.parent().is_none()
        {
            return;
        }
        let is_read_only = || {
            denials.0.iter().any(|denial| {
                denial.rule.effect == Effect::DenyWrite && path.ancestors().any(|above| denial.names(above))
            })
        };
        self.links.extend(trail.links.iter().cloned());
        self.grants.push(Grant { writable: writable && !is_read_only(), path: trail.real, role, origin });
    }

    /// A rule about what the sandbox does not have would only slow its searches.
    fn is_touched_by(&self, Matcher { rule, .. }: &Matcher) -> bool {
        let (base, reaches_down) =
            (rule.base.as_path(), rule.glob.is_some() || rule.effect == Effect::DenyWrite);
        self.grants
            .iter()
            .any(|grant| base.starts_with(&grant.path) || reaches_down && grant.path.starts_with(base))
    }
}

/// Whether a project denies a folder of its own that holds the workspace. Starting Pi there must not
/// open it, as the workspace's own grant would. An entry that allows a folder in between does.
fn hides_workspace(denials: &[Matcher], project: &Path, workspace: &Path, allowed: &[PathBuf]) -> bool {
    let is_open = |folder: &Path| folder == project || allowed.iter().any(|path| path == folder);
    let mut folders = workspace.ancestors().take_while(|folder| !is_open(folder));
    folders.any(|folder| denials.iter().any(|denial| denial.names(folder)))
}
