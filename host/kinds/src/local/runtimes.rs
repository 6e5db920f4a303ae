//! Finds the installed copies of a runtime such as Java or Node.

use std::fs;
use std::path::PathBuf;

use pi_sbx_base::paths::canonical;
use pi_sbx_policy::AccessPlan;

/// The folders above the `bin` of each `program` on PATH, and those in the `collections`. A relative collection
/// lies in the home folder. No path has a symlink in it.
pub fn find(plan: &AccessPlan, program: &str, collections: &[&str]) -> Vec<PathBuf> {
    let on_path = plan.search_path.iter().map(|folder| folder.join(program));
    let entries = collections
        .iter()
        .flat_map(|name| fs::read_dir(plan.home.join(name)).into_iter().flatten().flatten());
    let programs = on_path.chain(entries.map(|entry| entry.path().join("bin").join(program)));
    let mut found: Vec<_> = programs
        .filter(|program| program.is_file())
        .filter_map(|program| Some(canonical(&program).parent()?.parent()?.to_owned()))
        .collect();
    found.sort();
    found.dedup();
    found
}
