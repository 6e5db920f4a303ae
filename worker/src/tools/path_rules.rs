//! The built-in sandbox's path rules. Mounts enforce them for names that exist; the file tools also
//! do for names that come later, and can say why.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use pi_sbx_protocol::path_rules::PathRules;

use super::{ToolError, files};

/// Halved at each dangling link, which keeps the work small however they nest.
const LINK_BUDGET: usize = 64;

static RULES: OnceLock<PathRules> = OnceLock::new();

pub fn set_path_rules(rules: PathRules) {
    RULES.set(rules).ok();
}

pub(super) fn check(path: &Path, writes: bool) -> Result<(), ToolError> {
    let Some(rules) = RULES.get().filter(|rules| writes || rules.hides_anything()) else { return Ok(()) };
    let against = |path: &Path| if writes { rules.write_denial(path) } else { rules.read_denial(path) };
    match against(path).or_else(|| against(&destination(path, LINK_BUDGET))) {
        Some(rule) => Err(ToolError::Denied { path: path.into(), writes, reason: rule.reason.clone() }),
        None => Ok(()),
    }
}

/// For a walk, whose paths have no links.
pub(super) fn hides(path: &[u8]) -> bool {
    RULES.get().is_some_and(|rules| rules.read_denial(files::path_of(path)).is_some())
}

/// Where a write to this path would land, whether or not anything is there yet.
fn destination(path: &Path, links: usize) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return path.into() };
    let folder = destination(folder, links);
    match fs::read_link(folder.join(name)) {
        Ok(target) if links > 0 => destination(&folder.join(target), links / 2),
        _ => folder.join(name),
    }
}
