//! Turns the policy and a sandbox's mounts into the history's settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pi_sbx_base::code_sources::OWN_FILES;
use pi_sbx_base::git::repository::Repository;
use pi_sbx_base::paths::canonical;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Problem, Project, own_package};
use pi_sbx_history::{Settings, TreePath};
use pi_sbx_kinds::Sandbox;
use pi_sbx_policy::{HistoryRules, INCLUDE_FILE, Unapproved};
use pi_sbx_workspace::Mount;

use super::Recorder;

/// What the recorder itself needs of the policy.
#[derive(Clone)]
pub struct Commands {
    pub is_on: bool,
    pub set_up: Option<String>,
}

/// The folder with the stores of all projects.
pub fn history_home(project: &Project) -> PathBuf {
    project.agent_dir.join("pi-sbx/history")
}

/// The top of the worktree that holds the workspace, or else the workspace.
pub fn project_root(project: &Project) -> PathBuf {
    Repository::find(project).tree.unwrap_or_else(|| project.workspace.clone())
}

/// The parts of the project that a sandbox can write. It is empty for all of it, and `None` for nothing.
pub fn writable_parts(root: &Path, mounts: &[Mount]) -> Option<BTreeSet<TreePath>> {
    let sources = || mounts.iter().filter(|mount| mount.writable).map(|mount| &mount.source);
    if sources().any(|source| root.starts_with(source)) {
        return Some(BTreeSet::new());
    }
    Some(sources().filter_map(|source| TreePath::below(root, source)).collect())
        .filter(|parts: &BTreeSet<_>| !parts.is_empty())
}

impl Recorder {
    /// Gives the history the policy's settings, once for each selection. Returns whether checkpoints are on.
    /// With a sandbox, the user is asked about the files that need approval.
    pub async fn configure(self: &Rc<Self>, sandbox: Option<&Sandbox>) -> Result<bool, Problem> {
        if let Some(commands) = &*self.state.commands.borrow() {
            return Ok(commands.is_on);
        }
        let (project, policies) = (&self.kinds.context.project, &self.kinds.context.policies);
        let has_copy = self.copy_id().is_some();
        if let Some(sandbox) = sandbox {
            // A sandbox that enforces the policy has asked about its files already.
            let is_due =
                |file: &Unapproved| file.has_history_settings && !sandbox.capabilities.enforces_policy;
            let includes =
                || Ok::<_, Problem>(if has_copy { policies.includes(&self.root)?.err() } else { None });
            let unapproved = || {
                Ok::<Vec<_>, Problem>(
                    policies.load()?.unapproved.into_iter().filter(is_due).chain(includes()?).collect(),
                )
            };
            self.ask_about(unapproved).await?;
        }
        let private: Vec<_> = self.options.session_file.iter().cloned().collect();
        let HistoryRules { is_off, max_bytes, max_file_bytes, set_up, paths, .. } =
            HistoryRules::new(project, &policies.load()?, &self.root, &private)?;
        let (usual, hiding) =
            (Settings::default(), Some(paths.clone()).filter(|paths| paths.hides_anything()));
        let own_files = own_package()
            .into_iter()
            .flat_map(|package| OWN_FILES.iter().map(move |name| package.join(name)));
        let settings = Settings {
            records_turns: !is_off,
            max_bytes: max_bytes.unwrap_or(usual.max_bytes),
            max_file_bytes: max_file_bytes.unwrap_or(usual.max_file_bytes),
            is_hidden: Box::new(move |root, path| {
                hiding.as_ref().is_some_and(|paths| paths.is_hidden(&root.join(path.as_path())))
            }),
            refusal: Box::new(move |root, path| paths.refusal(&root.join(path.as_path()))),
            only: BTreeSet::new(),
            is_open_beside_copy: false,
            includes: if has_copy {
                policies.includes(&self.root)?.unwrap_or_default()
            } else {
                String::new()
            },
            git_store: Repository::find(project).store,
            home: project.home.clone(),
            code: own_files.chain([self.root.join(INCLUDE_FILE)]).collect(),
        };
        self.enqueue(async |job| job.run(|history| history.settings = settings).await);
        self.state.commands.replace(Some(Commands { is_on: !is_off, set_up }));
        Ok(!is_off)
    }

    async fn ask_about(
        &self,
        unapproved: impl Fn() -> Result<Vec<Unapproved>, Problem>,
    ) -> Result<(), Problem> {
        let context = &self.kinds.context;
        for file in unapproved()? {
            context.policies.ask_for_approval(file, &*context.frontend).await?;
        }
        for Unapproved { name, .. } in unapproved()? {
            let (name, allow) = (printable(&name), context.frontend.command("allow"));
            self.warn_once(format!(
                "{name} is not approved, so what it says of checkpoints and copies is left out. `{allow} {name}` approves it."
            ));
        }
        Ok(())
    }

    /// The commands that must not newly fail on what is applied. It refuses if one is not approved.
    pub fn checks(&self) -> Result<Vec<String>, Problem> {
        let context = &self.kinds.context;
        if let Some(Unapproved { name, .. }) =
            context.policies.load()?.unapproved.into_iter().find(|file| file.has_check)
        {
            let fix = format!("`{} {name}` approves it.", context.frontend.command("allow"));
            return Err(Problem::new(
                format!("Nothing was applied: {name} names a check, and is not approved."),
                fix,
            ));
        }
        Ok(HistoryRules::new(&context.project, &context.policies.load()?, &self.root, &[])?.checks)
    }

    /// Passes `is_on` on, unless checkpoints would be unsafe here.
    pub(super) fn check_place(&self, sandbox: &Sandbox, is_on: bool) -> Result<bool, Problem> {
        let project = &self.kinds.context.project;
        let store = canonical(&project.agent_dir);
        if is_on && project.home.starts_with(&self.root) {
            return Err(Problem::new(
                "Checkpoints and copies do not cover a whole home folder.",
                "Start Pi in a project's folder.",
            ));
        } else if is_on
            && sandbox.mounts.iter().any(|mount| mount.writable && store.starts_with(&mount.source))
        {
            let what =
                format!("Sandbox {} can write {}, where checkpoints are kept.", sandbox.id, store.display());
            return Err(Problem::new(what, "Use a sandbox that mounts only the project."));
        }
        Ok(is_on)
    }
}
