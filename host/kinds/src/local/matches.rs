//! Finds the files in the sandbox's reach that the user's deny rules match now.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pi_sbx_base::Problem;
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::globs;
use pi_sbx_protocol::path_rules::{Effect, Matcher};

use super::mount_helper::Seal;

pub type Matches = BTreeMap<PathBuf, Match>;

pub struct Match {
    pub seal: Seal,
    /// Whether renaming a folder above the file would take it out of its rule's reach.
    pub depends_on_parents: bool,
}

pub fn find(plan: &AccessPlan) -> Result<Matches, Problem> {
    let (globs, literals): (Vec<&Matcher>, Vec<_>) =
        plan.user_denials.iter().partition(|each| each.rule.glob.is_some());
    let mut found: Vec<_> =
        literals.iter().map(|each| (each.rule.base.as_path().to_owned(), &each.rule)).collect();
    found.retain(|(path, _)| path.symlink_metadata().is_ok());
    let mut roots: Vec<_> = plan.grants.iter().map(|grant| &grant.path).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    for root in roots {
        found
            .extend(globs::expand(root, &globs)?.into_iter().map(|(path, index)| (path, &globs[index].rule)));
    }
    let mut matches = Matches::new();
    for (path, rule) in found {
        let mut grants = plan.grants.iter().filter(|grant| path.starts_with(&grant.path));
        // A denyWrite adds nothing where the sandbox can only read.
        if grants.any(|grant| grant.writable || rule.effect == Effect::DenyRead) {
            let found =
                matches.entry(path).or_insert(Match { seal: Seal::Pinned, depends_on_parents: false });
            found.seal = found.seal.max(Seal::for_denial(rule.effect));
            found.depends_on_parents |=
                rule.glob.as_ref().is_some_and(|glob| glob.trim_start_matches("**/").contains('/'));
        }
    }
    Ok(matches)
}
