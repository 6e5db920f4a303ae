//! What a plan gives the sandbox so far, for the steps that add to it.

use std::path::Path;

use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRules};
use pi_sbx_settings::{Access, Denial};

use super::access::{AccessPlan, GrantSource};
use super::facts::HostFacts;
use crate::merge::Policy;

/// Folders of the home directory that hold the files of many programs.
const CROWDED: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];

pub struct Reach<'a> {
    pub plan: &'a AccessPlan,
    pub facts: &'a HostFacts,
    pub policy: &'a Policy,
    /// Every denial, built in or the user's.
    pub denials: &'a PathRules,
}

impl Reach<'_> {
    fn is_the_users(&self, denial: &Matcher) -> bool {
        self.plan.user_denials.iter().any(|own| own.rule == denial.rule)
    }

    /// The rules that hide a path or a folder above it, the most specific first.
    fn hiding<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Matcher)> {
        path.ancestors().flat_map(|above| {
            self.denials
                .with(Effect::DenyRead)
                .filter(move |denial| denial.names(above))
                .map(move |denial| (above, denial))
        })
    }
}

impl Access for Reach<'_> {
    /// The worktree above the workspace counts too, since a sandbox that was started there could write it.
    fn can_redirect(&self, path: &ResolvedPath) -> bool {
        let mut implied = self.plan.grants.iter().filter(|grant| grant.source == GrantSource::Implied);
        let is_tree =
            |folder: &Path| self.plan.workspace.starts_with(folder) && !self.plan.home.starts_with(folder);
        self.plan.can_redirect(path)
            || implied.any(|grant| is_tree(&grant.path) && path.is_controlled_by(&grant.path))
    }

    fn is_shared(&self, path: &Path) -> bool {
        let holders =
            self.plan.grants.iter().map(|grant| &grant.path).filter(|folder| path.starts_with(folder));
        holders.max().is_some_and(|nearest| !self.hiding(path).any(|(hidden, _)| hidden.starts_with(nearest)))
    }

    fn is_named(&self, path: &Path) -> bool {
        self.plan.grants.iter().any(|grant| grant.source == GrantSource::Named && grant.path == path)
    }

    fn is_private(&self, path: &Path) -> bool {
        let project = &self.facts.project;
        let mut own = [&project.home, &project.workspace, &project.agent_dir].into_iter();
        own.any(|folder| folder.starts_with(path))
            || CROWDED.iter().any(|name| project.home.join(name) == path)
            || self.hiding(path).any(|(_, denial)| !self.is_the_users(denial))
    }

    fn denial(&self, path: &Path) -> Option<Denial> {
        if self.plan.user_denials.is_empty() || self.is_shared(path) {
            return None;
        }
        let (hidden, denial) = self.hiding(path).find(|(_, denial)| self.is_the_users(denial))?;
        Some(Denial { reason: denial.rule.reason.clone(), covers_home: self.plan.home.starts_with(hidden) })
    }

    fn variables(&self) -> Vec<&str> {
        let set = self.policy.set_variables().map(|(name, _)| name);
        let secrets = self.policy.secrets().map(|secret| secret.name.as_str());
        self.policy.passed_variables().chain(set).chain(secrets).collect()
    }

    fn set_values(&self) -> Vec<&str> {
        self.policy.set_variables().map(|(_, value)| value).collect()
    }

    fn has_ssh(&self) -> bool {
        self.plan.ssh_agent.is_some()
    }
}
