//! Checks for what would spoil a day's work in a sandbox, or give away more than the user expects.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use pi_sbx_base::Problem;
use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::text::shell_word;
use pi_sbx_kinds::{Kinds, Sandbox};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::{exposure, mounts};

use crate::connection::Connection;
use crate::failure::Failure;

/// The exit code by which a check's command reports a finding, as opposed to its own failure.
const FOUND: i32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Credentials,
    EngineSocket,
    Policy,
    Workspace,
    Git,
}

pub struct Finding {
    pub subject: Subject,
    pub problem: Problem,
    /// Whether the user may have set the sandbox up this way on purpose.
    pub may_be_intended: bool,
}

/// What a sandbox's mounts give away.
pub fn exposures(kinds: &Kinds, sandbox: &Sandbox) -> Vec<Finding> {
    let project = &kinds.context.project;
    let mut findings = Vec::new();
    let mut add = |subject, folder: &Path, exposed: &str| {
        let what = format!("Sandbox {} mounts {}, which exposes {exposed}.", sandbox.id, folder.display());
        let problem = Problem::new(what, "Use a sandbox that mounts only the project.");
        findings.push(Finding { subject, problem, may_be_intended: true });
    };
    if let Some(mount) = sandbox.mounts.iter().find(|mount| exposure::exposes_credentials(mount, project)) {
        add(
            Subject::Credentials,
            &mount.project_path,
            &format!("Pi's credentials in {}", project.agent_dir.display()),
        );
    }
    if let Some(mount) = sandbox.mounts.iter().find(|mount| exposure::exposes_container_engine(mount)) {
        let exposed = "a container engine's socket: commands there can take over the engine's machine";
        add(Subject::EngineSocket, &mount.project_path, exposed);
    }
    findings
}

/// A finding if a policy denies something, and this sandbox does not enforce it.
pub fn unenforced_policy(kinds: &Kinds, sandbox: &Sandbox) -> Option<Finding> {
    if sandbox.capabilities.enforces_policy {
        return None;
    }
    let files = kinds.context.policies.files_with_denials();
    if files.is_empty() {
        return None;
    }
    let what = format!(
        "Sandbox {} does not enforce {}, so commands can reach what it denies.",
        sandbox.id,
        files.join(" or ")
    );
    let fix = match kinds.enforcing_policy() {
        Some(kind) => {
            format!("`{}` selects a sandbox that enforces it.", kinds.context.frontend.command(kind.id()))
        }
        None => "Keep what it denies out of the sandbox's mounts.".into(),
    };
    Some(Finding { subject: Subject::Policy, problem: Problem::new(what, fix), may_be_intended: true })
}

/// Checks that the sandbox can write the working directory and use its repository. That costs at most
/// two commands when all is well. A call that fails is no finding, since the user's own will say why.
pub async fn workspace(kinds: &Kinds, connection: &Connection) -> Vec<Finding> {
    // A copy is the sandbox user's own, and may still be on its way.
    if connection.sandbox.copy.is_some() {
        return Vec::new();
    }
    let writing = if connection.is_known_writable { None } else { check_writing(kinds, connection).await };
    other_folder(kinds, connection)
        .into_iter()
        .chain(writing)
        .chain(check_git(kinds, connection).await)
        .collect()
}

/// A finding if the sandbox lacks the project, and its own working directory is another folder of the host.
pub fn other_folder(kinds: &Kinds, connection: &Connection) -> Option<Finding> {
    let (project, sandbox) = (&kinds.context.project, &connection.sandbox);
    if connection.is_directory_typed || sandbox.copy.is_some() || sandbox.mounted_cwd(project).is_some() {
        return None;
    }
    let folder = mounts::to_host(&sandbox.mounts, connection.paths.cwd.as_path())?;
    let what = format!(
        "Sandbox {} does not mount {}, so tools work in {} of this computer.",
        sandbox.id,
        project.cwd.display(),
        folder.display()
    );
    let problem = Problem::new(what, "Use a sandbox that mounts this project, or start Pi in that folder.");
    Some(Finding { subject: Subject::Workspace, problem, may_be_intended: true })
}

async fn check_writing(kinds: &Kinds, connection: &Connection) -> Option<Finding> {
    let (sandbox, cwd) = (&connection.sandbox, &connection.paths.cwd);
    let command = format!("[ -w . ] || {{ echo; id -u; stat -c %u .; exit {FOUND}; }}");
    let output = match connection.shell(cwd, &command).await {
        Ok((FOUND, output)) => output,
        Err(Failure::Tool(_)) if connection.is_directory_typed => return check_existence(connection).await,
        Ok(_) | Err(_) => return None,
    };
    // BASH_ENV may have printed something first.
    let mut ids = output.lines().rev().map(|line| line.parse::<u32>().ok());
    let (mut owner, user) = (ids.next().flatten(), ids.next().flatten());
    if sandbox.capabilities.uses_host_system {
        // A user namespace shows every other user as nobody.
        owner = cwd.as_path().metadata().map(|found| found.uid()).ok().or(owner);
    }
    let mount = mounts::holder_in_sandbox(&sandbox.mounts, cwd.as_path());
    let is_read_only = mount.is_some_and(|mount| !mount.writable);
    let cannot_write = format!("The sandbox can read {cwd} but not write it, so edits there fail.");
    let problem = match user.zip(owner) {
        _ if is_read_only => Problem::new(cannot_write, "Mount it writable if Pi is to edit it."),
        Some((user, owner)) if user != owner => Problem::new(
            format!(
                "The sandbox's user (uid {user}) cannot write {cwd}, which belongs to uid {owner}, so edits there fail."
            ),
            kinds.of(&sandbox.id).how_to_run_as(owner),
        ),
        _ => Problem::new(cannot_write, "Make it writable, or name another folder with --sbx-cwd."),
    };
    Some(Finding { subject: Subject::Workspace, problem, may_be_intended: is_read_only || mount.is_none() })
}

/// For a working directory in which no command could start.
async fn check_existence(connection: &Connection) -> Option<Finding> {
    let cwd = &connection.paths.cwd;
    let command = format!("[ -e {} ] || exit {FOUND}", shell_word(&cwd.to_string()));
    connection.shell(&SandboxPath::new("/"), &command).await.ok().filter(|(code, _)| *code == FOUND)?;
    let what = format!("The working directory {cwd} does not exist in the sandbox, so commands will fail.");
    let problem = Problem::new(what, "Create it, or name another with --sbx-cwd.");
    Some(Finding { subject: Subject::Workspace, problem, may_be_intended: false })
}

async fn check_git(kinds: &Kinds, connection: &Connection) -> Option<Finding> {
    let (project, sandbox) = (&kinds.context.project, &connection.sandbox);
    let cwd = sandbox.mounted_cwd(project)?;
    let repository = Repository::find(project);
    // Only a verified git directory is named in a fix, since the sandbox can write any path into `.git`.
    let store = repository.store.filter(|store| store.join("HEAD").is_file())?;
    let command =
        format!("! command -v git >/dev/null || LC_ALL=C git rev-parse --git-dir >/dev/null || exit {FOUND}");
    let (_, output) = connection.shell(&cwd, &command).await.ok().filter(|(code, _)| *code == FOUND)?;

    let tree = repository.tree.as_ref().unwrap_or(&project.workspace);
    let inside = |path: &Path| mounts::to_sandbox(&sandbox.mounts, path);
    let what = "Git does not work in the sandbox";
    let problem = match inside(tree) {
        None => Problem::new(
            format!("{what}, because it has only a subfolder of the repository."),
            format!("For git, use a sandbox that mounts {}.", tree.display()),
        ),
        Some(tree) if output.contains("dubious ownership") => Problem::new(
            format!("{what}, because the repository belongs to another user."),
            format!(
                "Run `git config --global --add safe.directory {}` in the sandbox.",
                shell_word(&tree.to_string())
            ),
        ),
        _ if !store.starts_with(tree) && inside(&store) != Some(SandboxPath::new(&store)) => Problem::new(
            format!("{what}, because this worktree's repository lies outside it."),
            format!("Use a sandbox that also mounts {}, at that same path.", store.display()),
        ),
        _ => Problem::new(format!("{what}."), "Run `!git status` to see it fail.").quoting(&output),
    };
    Some(Finding { subject: Subject::Git, problem, may_be_intended: inside(tree).is_none() })
}
