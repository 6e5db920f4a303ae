//! Puts the session's private copy where its sandbox can work on it.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::text::{listed, printable, short_command};
use pi_sbx_history::{Attached, History, TreePath};
use pi_sbx_kinds::{PrivateCopy, Sandbox};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::mounts;

use super::rules::writable_parts;
use super::{Job, Recorder, stream};
use crate::connection::Connection;
use crate::failure::Failure;

/// How long the set-up command, and a check, may take.
const COMMAND_TIME: Duration = Duration::from_secs(30 * 60);
const MAX_NAMED: usize = 50;

/// What the model is told of new conflicts.
fn describe_conflicts(paths: &[TreePath]) -> String {
    let names: Vec<_> = paths.iter().map(|path| printable(&path.to_string())).collect();
    format!(
        "The user's newer changes to the project conflict with this copy's in: {} (from the project's top). Resolve \
         them here. Text has conflict markers; beside anything else lies NAME.sbx-conflict with the project's side, \
         which you delete when done. Until then they cannot be applied.",
        listed(&names, MAX_NAMED)
    )
}

impl Recorder {
    pub(super) async fn prepare_copy(
        self: &Rc<Self>,
        sandbox: &mut Sandbox,
        id: String,
    ) -> Result<(), Problem> {
        let is_mounted = sandbox.capabilities.can_mount_copy;
        if is_mounted {
            // The copy takes the place of those mounts.
            let store = Repository::find(&self.kinds.context.project).store;
            sandbox.mounts.retain(|mount| {
                !store.iter().chain([&self.root]).any(|folder| mount.source.starts_with(folder))
            });
        }
        self.check_place(sandbox, true).map_err(Problem::permanent)?;
        let is_protected =
            is_mounted || sandbox.works_on_copy || writable_parts(&self.root, &sandbox.mounts).is_none();
        if !is_protected {
            let what = format!(
                "Sandbox {} can write the project itself, so a command could change it past the copy.",
                sandbox.id
            );
            let problem = Problem::new(
                what,
                "For that to be ruled out, use a sandbox that mounts it read-only, or not at all.",
            );
            if self.options.is_strict {
                return Err(problem
                    .clone()
                    .with_fix(format!("--sbx-strict does not allow that. {}", problem.fix()))
                    .permanent());
            }
            self.warn_once(problem.to_string());
        }
        let held = id.clone();
        let only = writable_parts(&self.root, &sandbox.mounts).filter(|_| !is_protected).unwrap_or_default();
        let placing = move |history: &mut History| {
            (history.settings.is_open_beside_copy, history.settings.only) = (!is_protected, only);
            history.hold_copy(&held)?;
            history.detach();
            is_mounted.then(|| history.place_on_host()).transpose()
        };
        let on_host = self.job().await.run(placing).await.map_err(Problem::permanent)?;
        sandbox.copy = Some(Box::new(PrivateCopy { id, root: self.root.clone(), on_host, is_protected }));
        Ok(())
    }

    /// Makes the connection work in the copy. `directory` is the one that the user has named, if any.
    pub(crate) async fn enter_copy(
        self: &Rc<Self>,
        connection: &mut Connection,
        directory: Option<&str>,
    ) -> Result<(), Problem> {
        let Some(copy) = &connection.sandbox.copy else { return Ok(()) };
        self.state.directory.replace(directory.map(Into::into));
        let (project, paths) = (&self.kinds.context.project, &connection.paths);
        let inside = project.workspace.strip_prefix(&self.root).unwrap_or("".as_ref());
        let mounted = mounts::all_in_sandbox(&paths.mounts, &self.root);
        let folder = if copy.on_host.is_some() {
            self.root.clone()
        } else {
            let named = directory.map(|_| paths.cwd.as_path().to_owned());
            let usual = [
                paths.home.as_path().join(".local/state"),
                "/var/tmp".into(),
                "/tmp".into(),
                "/dev/shm".into(),
            ];
            let mut parents: Vec<PathBuf> = named.map_or(usual.into(), |named| vec![named]);
            parents
                .retain(|parent| !paths.mounts.iter().any(|mount| parent.starts_with(mount.guest.as_path())));
            let donors: Vec<_> =
                mounted.first().cloned().into_iter().chain([paths.cwd.as_path().to_owned()]).collect();
            let start = stream::starter(connection);
            let placing = move |history: &mut History| history.place_in_sandbox(start, &parents, &donors);
            self.job().await.run(placing).await.map_err(Problem::permanent)?
        };
        let cwd = SandboxPath::new(folder.iter().chain(inside).collect::<PathBuf>());
        let paths = &mut connection.paths;
        paths.cwd = match directory.filter(|_| copy.on_host.is_some()) {
            Some(directory) => mounts::resolve_in_sandbox(directory, &cwd, &paths.home),
            None => cwd.clone(),
        };
        let originals = [self.root.clone()].into_iter().chain(mounted);
        paths.redirects = [(project.cwd.clone(), cwd)]
            .into_iter()
            .chain(originals.map(|path| (path, SandboxPath::new(&folder))))
            .collect();
        Ok(())
    }

    /// Tells the user, if something now has to wait for a set-up or a check.
    pub(super) fn explain_wait(&self) {
        if let Some(command) = &*self.state.command.borrow() {
            self.kinds
                .context
                .frontend
                .inform(format!("Waiting for `{command}` in the copy. `/sbx on` interrupts it."));
        }
    }

    /// Runs a command in the copy's working directory. Returns its exit code and the end of its output.
    pub async fn run_in_copy(&self, command: &str) -> Result<(i32, String), Problem> {
        let failed = |why: &str| Problem::new(format!("`{}` {why}.", short_command(command)), "Try again.");
        let connection = self
            .state
            .connection
            .borrow()
            .upgrade()
            .ok_or_else(|| failed("needs the copy's sandbox, which is not connected"))?;
        self.state.command.replace(Some(short_command(command)));
        let ran = connection.shell_within(&connection.paths.cwd, command, COMMAND_TIME).await;
        self.state.command.take();
        ran.map_err(|failure| match failure {
            Failure::NoAnswer => {
                failed(&format!("did not end within {} minutes", COMMAND_TIME.as_secs() / 60))
            }
            Failure::Tool(message) => failed("could not run").quoting(&message),
            _ => failed("was interrupted"),
        })
    }
}

impl Job {
    /// Makes or rebuilds the copy, and sets it up, unless that has been done on this connection.
    pub async fn fill_copy(&self) -> Result<(), Problem> {
        let (recorder, frontend) = (&self.recorder, &self.recorder.kinds.context.frontend);
        let Some(sandbox) =
            recorder.state.connection.borrow().upgrade().map(|ready| ready.sandbox.id.to_string())
        else {
            return Ok(());
        };
        let directory = recorder.state.directory.borrow().clone();
        let attach = move |history: &mut History| {
            Ok::<_, Problem>(history.attach(sandbox, directory)?.map(|how| (how, history.needs_set_up())))
        };
        let Some((attached, needs_set_up)) = self.run(attach).await? else { return Ok(()) };
        let id = recorder.copy_id().unwrap_or_default();
        let [diff, apply] = ["diff", "apply"].map(|words| frontend.command(words));
        match attached {
            Attached::Made => frontend.inform(format!(
                "Tools work on a private copy ({id}). `{diff}` shows its changes, and `{apply}` brings them into \
                 the project."
            )),
            Attached::Resumed => {}
            Attached::Rebuilt => {
                let text = "The private copy was rebuilt from its last checkpoint, since its folder was lost or outdated. \
                            Ignored files, and changes that came after that checkpoint, may be missing.";
                frontend.inform(text.into());
                frontend.tell_model_later(text.into());
            }
        }
        let set_up = recorder.state.commands.borrow().as_ref().and_then(|commands| commands.set_up.clone());
        let Some(command) = set_up.filter(|_| needs_set_up) else { return Ok(()) };
        frontend
            .inform(format!("Setting the copy up with `{}`. Tools wait for it.", short_command(&command)));
        let problem = match recorder.run_in_copy(&command).await {
            Ok((0, _)) => return self.run(History::mark_set_up).await,
            Ok((code, output)) => {
                Problem::new(format!("The copy's set-up command failed with exit code {code}."), "")
                    .quoting(&output)
            }
            Err(problem) => problem,
        };
        frontend.warn(
            problem.clone().with_fix("Tools go on without it. It runs again with `/sbx on`.").to_string(),
        );
        frontend.tell_model(problem.summary(), None);
        Ok(())
    }

    pub(super) async fn merge(&self) {
        let frontend = &self.recorder.kinds.context.frontend;
        match self.run(History::refresh).await {
            Ok(conflicts) if conflicts.is_empty() => {}
            Ok(conflicts) => {
                let names: Vec<_> = conflicts.iter().map(|path| printable(&path.to_string())).collect();
                frontend.inform(format!(
                    "Your changes conflict with the copy's in {}. The model has been told.",
                    listed(&names, MAX_NAMED)
                ));
                frontend.tell_model_later(describe_conflicts(&conflicts));
            }
            Err(problem) => frontend.warn(problem.to_string()),
        }
    }
}
