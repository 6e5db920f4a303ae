//! What the sandbox gets of the user's git settings: a name, an email and the names to ignore. The
//! rest may hold tokens, or name programs and keys that are not there.

use std::path::{Path, PathBuf};

use pi_sbx_base::Programs;
use pi_sbx_base::environment::config_home;
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::{ResolvedPath, expand_home};
use pi_sbx_policy::AccessPlan;
use tokio::process::Command;

use super::placeholder;

const MAX_IGNORE_BYTES: u64 = 256 << 10;

/// Files for the sandbox's home folder.
pub async fn files(programs: &Programs, plan: &AccessPlan) -> [(PathBuf, Vec<u8>); 2] {
    let settings = users_settings(programs, &plan.workspace).await.unwrap_or_default();
    let value = |key: &str| {
        settings.split('\0').filter_map(|entry| entry.strip_prefix(key)?.strip_prefix('\n')).next_back()
    };
    let mut config = String::from("[user]\n");
    for key in ["name", "email"] {
        if let Some(value) = value(&format!("user.{key}")) {
            let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            config += &format!("\t{key} = \"{quoted}\"\n");
        }
    }
    let file = match value("core.excludesfile") {
        Some(path) => plan.home.join(expand_home(path, &plan.home)),
        None => config_home(&plan.home).join("git/ignore"),
    };
    // A symlink of the sandbox's making must not have us copy some other file in.
    let is_safe = !plan.can_redirect(&ResolvedPath::new(&file));
    let mut ignored =
        if is_safe { read_bounded(&file, MAX_IGNORE_BYTES).unwrap_or_default() } else { Vec::new() };
    if placeholder::is_needed(&plan.workspace) {
        // `git clean -d` and `git stash -u` would fail on a folder that they cannot remove.
        ignored.extend(b"\n.pi/\n");
    }
    [(plan.home.join(".gitconfig"), config.into()), (plan.home.join(".config/git/ignore"), ignored)]
}

/// Asks git, in the workspace so that `includeIf` applies. Reading the user's own files runs nothing.
async fn users_settings(programs: &Programs, workspace: &Path) -> Option<String> {
    let mut git = Command::new(programs.find_outside("git", workspace)?);
    git.current_dir(workspace).args(["config", "--global", "--includes", "--null", "--get-regexp"]);
    String::from_utf8(programs.query(git.arg(r"^(user\.name|user\.email|core\.excludesfile)$")).await.ok()?)
        .ok()
}
