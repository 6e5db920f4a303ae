//! What the policy says of checkpoints and private copies. It holds in every kind of sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::paths::canonical;
use pi_sbx_base::{Problem, Project};
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRules};

use crate::merge::Policy;
use crate::plan::{defaults, globs, user_denials};
use crate::setting::Setting;

#[derive(Default)]
pub struct HistoryRules {
    pub is_off: bool,
    pub max_bytes: Option<u64>,
    pub max_file_bytes: Option<u64>,
    pub set_up: Option<String>,
    /// One from each file that has one.
    pub checks: Vec<String>,
    pub paths: PathLimits,
}

#[derive(Clone, Default)]
pub struct PathLimits {
    rules: PathRules,
    /// Each file's `copy.applyPaths`, by its name. A path must be in all, so no file can widen another's.
    applicable: BTreeMap<String, Vec<Matcher>>,
}

impl HistoryRules {
    /// `root` is the top of the project. `private` are more files that must not be read.
    pub fn new(
        project: &Project,
        policy: &Policy,
        root: &Path,
        private: &[PathBuf],
    ) -> Result<Self, Problem> {
        let mut own = Self::default();
        let mut rules = user_denials(project, policy, &Repository::find(project))?;
        let credentials = defaults::CREDENTIALS.iter().map(|text| globs::absolute(text, root, &project.home));
        for path in credentials.chain(project.credentials()).chain(private.iter().cloned()) {
            let path = canonical(&path);
            rules.extend(
                path.starts_with(root)
                    .then(|| globs::literal(Effect::DenyRead, &path, "it is private to you or to Pi")),
            );
        }
        rules.push(globs::literal(Effect::AllowRead, root, ""));
        for entry in &policy.entries {
            let matchers = |effect, text| {
                globs::rules(effect, text, entry.base_or(&project.workspace), &project.home, "")
            };
            match &entry.setting {
                Setting::Checkpoints(is_on) => own.is_off = !is_on,
                Setting::StoreLimit(size) => own.max_bytes = Some(size.bytes),
                Setting::FileLimit(size) => own.max_file_bytes = Some(size.bytes),
                Setting::SetUp(command) => own.set_up = Some(command.clone()),
                Setting::Check(command) => own.checks.push(command.clone()),
                Setting::AllowRead(path) | Setting::AllowWrite(path) => {
                    rules.extend(matchers(Effect::AllowRead, &path.0)?)
                }
                Setting::ApplyPath(path) => {
                    let file = entry.origin.rsplit_once(':').map_or(&*entry.origin, |(file, _)| file);
                    own.paths
                        .applicable
                        .entry(file.into())
                        .or_default()
                        .extend(matchers(Effect::AllowRead, &path.0)?);
                }
                _ => {}
            }
        }
        own.paths.rules = PathRules(rules);
        Ok(own)
    }
}

impl PathLimits {
    pub fn hides_anything(&self) -> bool {
        self.rules.hides_anything()
    }

    /// A hidden folder is still entered if something in it is allowed.
    pub fn is_hidden(&self, path: &Path) -> bool {
        let leads_to_allowed = |allowed: &Matcher| {
            let base = allowed.rule.base.as_path();
            base.starts_with(path) && (base != path || allowed.rule.glob.is_some())
        };
        self.rules.read_denial(path).is_some() && !self.rules.with(Effect::AllowRead).any(leads_to_allowed)
    }

    /// Why a change to this path must not be applied.
    pub fn refusal(&self, path: &Path) -> Option<String> {
        let allows =
            |list: &[Matcher]| path.ancestors().any(|above| list.iter().any(|each| each.names(above)));
        let unlisted = self.applicable.iter().find(|(_, list)| !allows(list));
        let denial = self.rules.write_denial(path).map(|rule| rule.reason.clone());
        denial.or(unlisted.map(|(file, _)| format!("copy.applyPaths in {file} does not list it")))
    }
}
