//! Adds the user's settings to a plan.

use pi_sbx_protocol::path_rules::PathRules;
use pi_sbx_settings::Host;

use super::access::{AccessPlan, GrantSource};
use super::facts::HostFacts;
use super::reach::Reach;
use super::requests::{Access, GrantRequest, request};
use super::toolchains;
use crate::merge::Policy;

/// Returns the requests for the paths that the settings name.
pub fn import(
    plan: &mut AccessPlan,
    facts: &HostFacts,
    policy: &Policy,
    denials: &PathRules,
) -> Vec<GrantRequest> {
    plan.settings = pi_sbx_settings::import(&Host {
        project: &facts.project,
        git_store: plan.git_store.as_deref(),
        variables: &facts.variables,
        access: &Reach { plan, facts, policy, denials },
    });
    plan.settings.symlinks.extend(toolchains::symlinks(facts));
    let paths = plan.settings.named_paths.iter();
    paths.map(|path| request(path, Access::Read, GrantSource::Setting, "your settings")).collect()
}
