//! PATH without the folders that a sandbox can fill, such as an activated `.venv/bin`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::host::canonical;

static PROJECT: OnceLock<PathBuf> = OnceLock::new();

/// Leaves the project around `cwd` out of [`folders`] from now on.
pub fn avoid_project(cwd: &Path) {
    let cwd = canonical(cwd);
    let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
    // A folder that holds the home has the user's own programs, and one that holds this program
    // leaves nothing to protect.
    let kept = [env::home_dir(), env::current_exe().ok()].map(|path| path.as_deref().map(canonical));
    let can_be_avoided = |folder: &&Path| !kept.iter().flatten().any(|path| path.starts_with(folder));
    if let Some(project) = repository.into_iter().chain([cwd.as_path()]).find(can_be_avoided) {
        PROJECT.get_or_init(|| project.to_owned());
    }
}

pub fn folders() -> Vec<PathBuf> {
    // By each of its ancestors, since the sandbox could bend a link that now leads out of the project.
    let in_project = |folder: &Path| {
        PROJECT.get().is_some_and(|project| folder.ancestors().any(|up| canonical(up).starts_with(project)))
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && !in_project(folder))
        .collect()
}

/// For a client's own lookups: a credential helper, a `ProxyCommand`, a wrapper script's tools.
pub fn joined() -> OsString {
    let joined = env::join_paths(folders()).expect("they were split at colons");
    // An empty PATH means the working directory.
    if joined.is_empty() { "/dev/null".into() } else { joined }
}
