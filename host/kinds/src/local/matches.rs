//! Finds the files that the policy's paths and globs match now.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_policy::plan::globs;
use pi_sbx_policy::{AccessPlan, Policy, Setting};
use pi_sbx_protocol::path_rules::{Effect, Matcher};

use super::mount_helper::Seal;

#[derive(Default)]
pub struct Matches {
    /// What a denial matches in the sandbox's reach.
    pub denied: BTreeMap<PathBuf, Match>,
    /// What an allow list matches, and the sandbox did not get.
    pub unshared: BTreeSet<PathBuf>,
}

pub struct Match {
    pub seal: Seal,
    /// Whether renaming a folder above the file would take it out of its rule's reach.
    pub depends_on_parents: bool,
}

pub struct Scanner {
    plan: Arc<AccessPlan>,
    /// The user's denials, then their allow lists.
    pub rules: Vec<Matcher>,
    /// Each granted path, and whether it is writable.
    grants: BTreeMap<PathBuf, bool>,
}

impl Scanner {
    pub fn new(plan: Arc<AccessPlan>, policy: &Policy) -> Self {
        let mut rules = plan.user_denials.clone();
        for entry in &policy.entries {
            if let Setting::AllowRead(path) | Setting::AllowWrite(path) | Setting::AllowSocket(path) =
                &entry.setting
            {
                let base = entry.base_or(&plan.workspace);
                rules.extend(
                    globs::rules(Effect::AllowRead, &path.0, base, &plan.home, "").into_iter().flatten(),
                );
            }
        }
        rules.extend(
            policy
                .approved_paths
                .iter()
                .map(|approved| globs::literal(Effect::AllowRead, &approved.path, "")),
        );
        let mut grants = BTreeMap::new();
        for grant in &plan.grants {
            *grants.entry(grant.path.clone()).or_default() |= grant.writable;
        }
        Self { plan, rules, grants }
    }

    /// `visit` gets each folder in which a match can appear, and whether that would be a denial's.
    pub fn everywhere(&self, visit: &mut dyn FnMut(&Path, bool)) -> Result<Matches, Problem> {
        let mut matches = self.literals();
        let mut roots: Vec<_> = self.grants.keys().collect();
        roots.dedup_by(|inner, outer| inner.starts_with(outer));
        for root in roots {
            self.walk(root, &self.globs(true), &mut matches, &mut |folder| visit(folder, true))?;
        }
        for glob in self.globs(false) {
            self.walk(glob.rule.base.as_path(), &[glob], &mut matches, &mut |folder| visit(folder, false))?;
        }
        Ok(matches)
    }

    /// The globs' matches at and below these paths.
    pub fn at(&self, paths: &[PathBuf], visit: &mut dyn FnMut(&Path, bool)) -> Result<Matches, Problem> {
        let mut matches = Matches::default();
        for is_denial in [true, false] {
            let globs = self.globs(is_denial);
            for path in paths.iter().filter(|_| !globs.is_empty()) {
                let is_folder = match path.symlink_metadata() {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    found => found.is_ok_and(|found| found.is_dir()),
                };
                let folder = path.parent().unwrap_or(path);
                for glob in globs.iter().filter(|glob| globs::may_match_in(glob, folder) && glob.names(path))
                {
                    self.record(path.clone(), glob, &mut matches);
                }
                if is_folder && (!is_denial || self.access(path).is_some()) {
                    self.walk(path, &globs, &mut matches, &mut |folder| visit(folder, is_denial))?;
                }
            }
        }
        Ok(matches)
    }

    /// The matches of the rules that are no globs.
    pub fn literals(&self) -> Matches {
        let mut matches = Matches::default();
        for rule in self.rules.iter().filter(|each| each.rule.glob.is_none()) {
            let path = rule.rule.base.as_path();
            if path.symlink_metadata().is_ok() {
                self.record(path.into(), rule, &mut matches);
            }
        }
        matches
    }

    fn globs(&self, are_denials: bool) -> Vec<&Matcher> {
        let is_wanted = |each: &&Matcher| {
            each.rule.glob.is_some() && (each.rule.effect != Effect::AllowRead) == are_denials
        };
        self.rules.iter().filter(is_wanted).collect()
    }

    fn walk(
        &self,
        root: &Path,
        globs: &[&Matcher],
        matches: &mut Matches,
        visit: &mut dyn FnMut(&Path),
    ) -> Result<(), Problem> {
        for (path, index) in globs::expand_visiting(root, globs, visit)? {
            self.record(path, globs[index], matches);
        }
        Ok(())
    }

    /// Whether the path is writable, if it is shared at all.
    fn access(&self, path: &Path) -> Option<bool> {
        path.ancestors().filter_map(|above| self.grants.get(above).copied()).max()
    }

    fn record(&self, path: PathBuf, matcher: &Matcher, matches: &mut Matches) {
        let rule = &matcher.rule;
        let is_in_reach = match (rule.effect, self.access(&path)) {
            (Effect::AllowRead, None) => {
                matches.unshared.insert(path);
                return;
            }
            (Effect::DenyRead, Some(_)) => !self.plan.rules.exempts(matcher, &path),
            // A denyWrite adds nothing where the sandbox can only read.
            (Effect::DenyWrite, Some(writable)) => writable,
            _ => false,
        };
        if is_in_reach {
            let found =
                matches.denied.entry(path).or_insert(Match { seal: Seal::Pinned, depends_on_parents: false });
            found.seal = found.seal.max(Seal::for_denial(rule.effect));
            found.depends_on_parents |=
                rule.glob.as_ref().is_some_and(|glob| glob.trim_start_matches("**/").contains('/'));
        }
    }
}
