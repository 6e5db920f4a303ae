//! What the sandbox adds to the user's git settings.

use pi_sbx_policy::AccessPlan;

use super::layers::Files;
use super::placeholder;

/// `git clean -d` and `git stash -u` would fail on a folder that they cannot remove.
pub fn ignore_placeholder(files: &mut Files, plan: &AccessPlan) {
    if placeholder::is_needed(&plan.workspace) {
        files.entry(plan.home.join(".config/git/ignore")).or_default().extend(b"\n.pi/\n");
    }
}
