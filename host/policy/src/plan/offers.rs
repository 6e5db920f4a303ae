//! The host's paths that only the project's own files name. The sandbox can write those files, so such a path is
//! never shared unasked, and is offered only if it is what the file says that it is.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pi_sbx_base::is_program;
use pi_sbx_base::paths::{ResolvedPath, normalize};
use pi_sbx_protocol::path_rules::PathRules;
use pi_sbx_settings::Access;

use super::access::{AccessPlan, Offer, Warning};
use super::facts::HostFacts;
use super::pointers::Pointer;
use super::reach::Reach;
use crate::merge::Policy;

const MAX_OFFERS: usize = 8;
/// The limit on the folders in which each kind of file is looked for.
const MAX_FOLDERS: usize = 1000;
const USUAL_NAMES: [&str; 2] = [".venv", "venv"];
const NO_PYTHON: &str = "that environment cannot run there, and `uv run` would delete it and make another";
const NO_ENVIRONMENT: &str = "that environment cannot run there";
const NO_OBJECTS: &str = "git cannot read the commits that are kept there";

pub fn add(plan: &mut AccessPlan, facts: &HostFacts, policy: &Policy, denials: &PathRules) {
    let mut search = Search {
        reach: Reach { plan, facts, policy, denials },
        offers: Vec::new(),
        pointers: BTreeSet::new(),
    };
    for environment in environments(facts) {
        search.look_at_environment(&environment);
    }
    if let Some(store) = &plan.git_store {
        search.look_at_alternates(store);
    }
    let Search { offers, pointers, .. } = search;
    plan.pointers = pointers;
    match offers.len() {
        0..=MAX_OFFERS => plan.warnings.extend(offers.into_iter().map(Warning::NotAllowed)),
        _ => plan.warnings.push(Warning::TooManyOffers { limit: MAX_OFFERS }),
    }
}

/// Python's virtual environments: any folder of the workspace, and those with a usual name one level down or above.
/// Those that do not exist yet are left out one level down, unless a Python project is there.
fn environments(facts: &HostFacts) -> impl Iterator<Item = PathBuf> {
    let inner = folders_in(&facts.project.workspace);
    let usual_in = |folder: &Path| USUAL_NAMES.map(|name| folder.join(name));
    let exists = |folder: &PathBuf| Pointer::Environment(folder.clone()).file().is_file();
    let mut all: Vec<_> = facts.project.folders().flat_map(usual_in).collect();
    for folder in &inner {
        let is_project = folder.join("pyproject.toml").is_file();
        all.extend(usual_in(folder).into_iter().filter(|environment| is_project || exists(environment)));
    }
    all.into_iter().chain(inner.into_iter().filter(exists))
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.take(MAX_FOLDERS).map(|entry| entry.path()).collect()
}

struct Search<'a> {
    reach: Reach<'a>,
    offers: Vec<Offer>,
    pointers: BTreeSet<Pointer>,
}

impl Search<'_> {
    fn look_at_environment(&mut self, environment: &Path) {
        let pointer = Pointer::Environment(environment.into());
        let config = pointer.file();
        // An environment that the user keeps elsewhere, and links into the project.
        if let Ok(target) = environment.read_link()
            && config.is_file()
            && self.reach.is_shared(environment)
        {
            self.offer(&environment.with_file_name("").join(target), environment, NO_ENVIRONMENT);
        }
        let Some(home) = self.follow(pointer) else { return };
        let link = environment.join("bin/python");
        let in_home = home.iter().flat_map(|home| ["python3", "python"].map(|name| home.join(name)));
        let mut candidates = [link.clone()].into_iter().filter(|_| link.is_symlink()).chain(in_home);
        let Some(python) = candidates.find(|path| path.is_absolute() && is_program(path)) else { return };
        let ResolvedPath { real, symlinks } = ResolvedPath::new(&python);
        let is_python = real.file_name().is_some_and(|name| {
            ["python", "pypy"].iter().any(|start| name.to_string_lossy().starts_with(start))
        });
        let Some(prefix) =
            real.parent().filter(|folder| is_python && folder.ends_with("bin")).and_then(Path::parent)
        else {
            return;
        };
        if !self.reach.is_shared(&real) {
            if self.reach.is_private(prefix) {
                ["bin", "lib"].iter().for_each(|name| self.offer(&prefix.join(name), &config, NO_PYTHON));
            } else {
                self.offer(prefix, &config, NO_PYTHON);
            }
        }
        // Allowing a symlink on the way gives the sandbox that symlink, and no more than it has been offered.
        for (symlink, _) in symlinks {
            let is_known = self.reach.is_shared(&symlink)
                || self.reach.plan.symlinks.iter().any(|(own, _)| *own == symlink);
            let leads_there = ResolvedPath::new(&symlink).real.starts_with(prefix);
            if leads_there && !is_known && !symlink.starts_with(prefix) && self.may_offer(&symlink) {
                let offer = self.describe(symlink, &config, NO_PYTHON);
                self.offers.retain(|other| {
                    other.path != ResolvedPath::new(&offer.path).real && other.path != offer.path
                });
                self.offers.push(offer);
            }
        }
    }

    /// Follows the alternates of the repository and its submodules, and of each store that the sandbox already has.
    fn look_at_alternates(&mut self, store: &Path) {
        let (mut stores, mut folders) = (vec![store.join("objects")], folders_in(&store.join("modules")));
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = folders.pop() else { break };
            let is_repository = folder.join("HEAD").is_file();
            stores.extend(is_repository.then(|| folder.join("objects")));
            folders.extend(folders_in(&if is_repository { folder.join("modules") } else { folder }));
        }
        for index in 0..2 * MAX_FOLDERS {
            let Some(objects) = stores.get(index).cloned() else { break };
            let pointer = Pointer::Alternates(objects);
            let file = pointer.file();
            // A watch for each submodule would slow every check, and git makes the file only when it clones.
            if index > 0 && !file.is_file() {
                continue;
            }
            for other in self.follow(pointer).into_iter().flatten().take(MAX_FOLDERS) {
                let real = ResolvedPath::new(&other).real;
                if real.ends_with("objects") && real.join("pack").is_dir() && !stores.contains(&real) {
                    self.offer(&other, &file, NO_OBJECTS);
                    stores.push(real);
                }
            }
        }
    }

    /// What the file names, if the sandbox has it. It is watched from then on.
    fn follow(&mut self, pointer: Pointer) -> Option<Vec<PathBuf>> {
        let file = pointer.file();
        if !self.reach.is_shared(&ResolvedPath::new(&file).real) {
            return None;
        }
        let targets = file.is_file().then(|| pointer.targets());
        self.pointers.insert(pointer);
        targets
    }

    fn offer(&mut self, path: &Path, named_by: &Path, consequence: &'static str) {
        let path = normalize(path);
        let is_new = !self.offers.iter().any(|offer| offer.path == path);
        if is_new && !self.reach.is_shared(&ResolvedPath::new(&path).real) && self.may_offer(&path) {
            self.offers.push(self.describe(path, named_by, consequence));
        }
    }

    /// An approval would beat a denial of a folder above the path, so none that a rule hides is offered.
    fn may_offer(&self, path: &Path) -> bool {
        let resolved = ResolvedPath::new(path);
        let is_denied = |path| self.reach.denial(path).is_some_and(|denial| !denial.covers_home);
        resolved.exists()
            && !self.reach.can_redirect(&resolved)
            && !self.reach.is_private(&resolved.real)
            && ![path, &resolved.real].into_iter().any(is_denied)
    }

    fn describe(&self, path: PathBuf, named_by: &Path, consequence: &'static str) -> Offer {
        let named_by = named_by.strip_prefix(&self.reach.plan.workspace).unwrap_or(named_by);
        Offer { path, named_by: named_by.display().to_string(), consequence }
    }
}
