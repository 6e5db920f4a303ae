//! Checks that a connected sandbox can do a day's work in the workspace: write it, and use its repository.

use std::path::Path;

use pi_sbx_protocol::{Client, SandboxPath};

use crate::bootstrap::shell_word;
use crate::host::{Host, canonical, home};
use crate::kinds::{self, Sandbox};
use crate::mounts;
use crate::problem::Problem;
use crate::{probe, repository};

pub struct Fault {
    /// The doctor's name for it.
    pub name: &'static str,
    pub problem: Problem,
    /// The user may have set the sandbox up so on purpose.
    pub may_be_meant: bool,
}

/// A sound workspace costs a command unless it is known to be writable, and one if it is in a
/// repository. A call that fails is no finding: the user's own calls will say why.
pub async fn check(
    client: &Client,
    host: &Host,
    sandbox: &Sandbox,
    cwd: &SandboxPath,
    is_writable: bool,
) -> Vec<Fault> {
    let writing = if is_writable { None } else { check_writing(client, sandbox, cwd).await };
    writing.into_iter().chain(check_git(client, host, sandbox).await).collect()
}

async fn check_writing(client: &Client, sandbox: &Sandbox, cwd: &SandboxPath) -> Option<Fault> {
    let (code, output) =
        probe::shell(client, cwd, "[ -w . ] || { echo; id -u; stat -c %u .; exit 9; }").await.ok()?;
    if code != 9 {
        return None;
    }
    // BASH_ENV may have printed something first.
    let mut ids = output.lines().rev().map(|line| line.parse::<u32>().ok());
    let (owner, user) = (ids.next().flatten(), ids.next().flatten());
    let holders = sandbox.mounts.iter().filter(|mount| cwd.as_path().starts_with(mount.sandbox.as_path()));
    let mount = holders.max_by_key(|mount| mount.sandbox.as_bytes().len());
    let is_read_only = mount.is_some_and(|mount| !mount.writable);
    let problem = match user.zip(owner) {
        Some((user, owner)) if user != owner && !is_read_only => Problem::new(
            format!(
                "The sandbox's user (uid {user}) cannot write {cwd}, which belongs to uid {owner}, so edits there fail."
            ),
            kinds::of(&sandbox.which).how_to_run_as(owner),
        ),
        _ => Problem::new(
            format!("The sandbox can read {cwd} but not write it, so edits there fail."),
            if is_read_only {
                "Mount it writable if Pi is to edit it."
            } else {
                "Make it writable, or name another folder with --sbx-cwd."
            },
        ),
    };
    Some(Fault { name: "workspace", problem, may_be_meant: is_read_only || mount.is_none() })
}

async fn check_git(client: &Client, host: &Host, sandbox: &Sandbox) -> Option<Fault> {
    let cwd = sandbox.mounted_cwd(host)?;
    let workspace = canonical(&host.cwd);
    let repository = repository::find(&workspace, &home());
    // Only a folder that names this work tree as its own: the sandbox can write any path into `.git`.
    let store = repository.store.filter(|store| store.join("HEAD").is_file())?;
    let command = "! command -v git >/dev/null || LC_ALL=C git rev-parse --git-dir >/dev/null || exit 9";
    let (_, said) = probe::shell(client, &cwd, command).await.ok().filter(|(code, _)| *code == 9)?;

    let tree = repository.tree.unwrap_or(workspace);
    let inside = |path: &Path| mounts::to_sandbox(&sandbox.mounts, path);
    let what = "Git does not work in the sandbox";
    let problem = match inside(&tree) {
        None => Problem::new(
            format!("{what}, because it has only a subfolder of the repository."),
            format!("For git, use a sandbox that mounts {}.", tree.display()),
        ),
        Some(tree) if said.contains("dubious ownership") => Problem::new(
            format!("{what}, because the repository belongs to another user."),
            format!(
                "Run `git config --global --add safe.directory {}` in the sandbox.",
                shell_word(&tree.to_string())
            ),
        ),
        _ if !store.starts_with(&tree) && inside(&store) != Some(SandboxPath::new(&store)) => Problem::new(
            format!("{what}, because this worktree's repository lies outside it."),
            format!("Use a sandbox that also mounts {}, at that same path.", store.display()),
        ),
        _ => Problem::new(format!("{what}."), "Run `!git status` to see it fail.").quoting(&said),
    };
    Some(Fault { name: "git", problem, may_be_meant: inside(&tree).is_none() })
}
