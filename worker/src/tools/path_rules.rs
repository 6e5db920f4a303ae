//! The built-in sandbox's path rules. Mounts enforce them for names that exist; the file tools also
//! do for names that come later, and can say why.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use pi_sbx_protocol::path_rules::PathRules;

use super::{ToolError, files};

/// The budget for following dangling symlinks. Each one halves it, so the work is small however they nest.
const SYMLINK_BUDGET: usize = 64;

static RULES: OnceLock<PathRules> = OnceLock::new();

pub fn set_path_rules(rules: PathRules) {
    RULES.set(rules).ok();
}

pub(super) fn check(path: &Path, writes: bool) -> Result<(), ToolError> {
    let Some(rules) = RULES.get().filter(|rules| writes || rules.hides_anything()) else { return Ok(()) };
    let against = |path: &Path| if writes { rules.write_denial(path) } else { rules.read_denial(path) };
    match against(path).or_else(|| against(&destination(path, SYMLINK_BUDGET))) {
        Some(rule) => Err(ToolError::Denied { path: path.into(), writes, reason: rule.reason.clone() }),
        None => Ok(()),
    }
}

/// Whether a rule hides this path. It resolves no symlinks, since a walk's paths have none.
pub(super) fn hides(path: &[u8]) -> bool {
    RULES.get().is_some_and(|rules| rules.read_denial(files::path_of(path)).is_some())
}

/// Where a write to this path would land, whether or not anything is there yet.
fn destination(path: &Path, symlinks: usize) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return path.into() };
    let folder = destination(folder, symlinks);
    match fs::read_link(folder.join(name)) {
        Ok(target) if symlinks > 0 => destination(&folder.join(target), symlinks / 2),
        _ => folder.join(name),
    }
}
