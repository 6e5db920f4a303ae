//! The conditions of git's `includeIf`. A file for other projects stays out: it names the user's other
//! identities, and what it loses is no news here.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use pi_sbx_base::git::config::Config;
use pi_sbx_base::paths::{canonical, expand_home};

use crate::host::Host;
use crate::secrets::without_url_secrets;

/// The condition as a file in another folder has to word it, if it can hold for a repository of this project.
pub fn may_hold(host: &Host, condition: &str, folder: &Path) -> Option<String> {
    let (test, pattern) = condition.split_once(':')?;
    match test {
        "gitdir" | "gitdir/i" => {
            let pattern = match (pattern.strip_prefix("./"), pattern.strip_prefix("~/")) {
                (Some(rest), _) => format!("{}/{rest}", canonical(folder).display()),
                (_, Some(rest)) => format!("{}/{rest}", expand_home("~", &host.project.home).display()),
                _ if pattern.starts_with('/') => pattern.into(),
                _ => format!("**/{pattern}"),
            };
            let glob = if pattern.ends_with('/') { format!("{pattern}**") } else { pattern };
            for_git_dir(host, &glob, test == "gitdir/i").map(|glob| format!("{test}:{glob}"))
        }
        "hasconfig" => {
            let glob =
                pattern.strip_prefix("remote.*.url:").filter(|glob| without_url_secrets(glob) == *glob)?;
            let config = host.git_store.and_then(|store| Config::read(&store.join("config")));
            let entries = config.iter().flat_map(Config::entries);
            let urls: Vec<_> =
                entries.filter(|entry| entry.is("remote", "url")).map(|url| url.path().to_owned()).collect();
            // A repository without a remote may yet get one.
            (urls.is_empty() || urls.iter().any(|url| matches(glob, url, false))).then(|| condition.into())
        }
        "onbranch" => Some(condition.into()),
        _ => None,
    }
}

fn for_git_dir(host: &Host, glob: &str, ignores_case: bool) -> Option<String> {
    let project = host.project;
    let own = host.git_store.map_or_else(|| project.workspace.join(".git"), PathBuf::from);
    let is_match = |git_dir: &Path| matches(glob, git_dir, ignores_case);
    if Path::new(glob).starts_with(&project.workspace)
        || is_match(&own)
        || is_match(&own.join("worktrees/any"))
    {
        return Some(glob.into());
    }
    // Git also tries the path by which the user came, but commands in the sandbox start from the real one.
    is_match(&project.cwd.join(".git")).then(|| format!("{}/**", project.workspace.display()))
}

/// A pattern that only git understands counts as a match, which leaves the decision to git.
fn matches(glob: &str, path: &Path, ignores_case: bool) -> bool {
    let built = GlobBuilder::new(glob).literal_separator(true).case_insensitive(ignores_case).build();
    built.map_or(true, |glob| glob.compile_matcher().is_match(path))
}
