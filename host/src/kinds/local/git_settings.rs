//! What the sandbox gets of the user's git settings: a name, an email and the names to ignore. The
//! rest may hold tokens, or name programs and keys that are not there.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::bubblewrap::find_outside;
use super::layout::Layout;
use super::placeholder;
use crate::host::variable;
use crate::policy::read_small;
use crate::process::query;
use crate::trail::Trail;

/// Files for the sandbox's home folder.
pub async fn files(layout: &Layout) -> [(PathBuf, Vec<u8>); 2] {
    let settings = users_settings(&layout.workspace).await.unwrap_or_default();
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
    let usual =
        || variable("XDG_CONFIG_HOME").map_or(layout.home.join(".config"), PathBuf::from).join("git/ignore");
    let named =
        value("core.excludesfile").map(|path| layout.home.join(path.strip_prefix("~/").unwrap_or(path)));
    let file = named.unwrap_or_else(usual);
    let is_users =
        !layout.grants.iter().any(|grant| grant.writable && Trail::follow(&file).touches(&grant.path));
    let mut ignored = read_small(&file).ok().filter(|_| is_users).unwrap_or_default();
    if placeholder::stands_in(&layout.workspace) {
        // `git clean -d` and `git stash -u` would fail on a folder that they cannot remove.
        ignored.extend(b"\n.pi/\n");
    }
    [(layout.home.join(".gitconfig"), config.into()), (layout.home.join(".config/git/ignore"), ignored)]
}

/// Asked in the workspace, for the sake of `includeIf`. Reading the user's own files runs nothing.
async fn users_settings(workspace: &Path) -> Option<String> {
    let mut git = Command::new(find_outside("git", workspace)?);
    git.current_dir(workspace).args(["config", "--global", "--includes", "--null", "--get-regexp"]);
    String::from_utf8(query(git.arg(r"^(user\.name|user\.email|core\.excludesfile)$")).await.ok()?).ok()
}
