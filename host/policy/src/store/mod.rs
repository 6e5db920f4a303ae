//! Loads a project's policy from its files and the user's approvals.

mod agents;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::{ResolvedPath, canonical};
use pi_sbx_base::text::{decode, printable};
use pi_sbx_base::{Answer, Frontend, Problem, Project};
use pi_sbx_protocol::path_rules::PathRules;
use tokio::task::spawn_blocking;

use crate::agents::AGENTS_FILE;
use crate::approvals::{Approval, ApprovalScope, Approvals};
use crate::audit::Audit;
use crate::defaults::Defaults;
use crate::files::{self, INCLUDE_FILE, PROJECT_FILE, PolicyFile};
use crate::identity::ProjectIdentity;
use crate::merge::{ApprovedPath, Entry, Policy, Unapproved};
use crate::plan::{AccessPlan, HostFacts, Warning};
use crate::setting::Setting;

/// Why allowing a path would have no effect.
pub enum PathRefusal {
    LeftOut(Warning),
    Denied { reason: String },
}

/// Every method reads the files again, so that an edit or another Pi's approval counts.
pub struct PolicyStore {
    project: Project,
    identity: ProjectIdentity,
    pub approvals: Approvals,
    pub defaults: Defaults,
}

impl PolicyStore {
    pub fn new(project: &Project, audit: Rc<Audit>) -> Self {
        let file = project.agent_dir.join("pi-sbx/approvals.jsonl");
        let identity = ProjectIdentity::find(project);
        let approvals =
            Approvals::new(file, identity.root.clone(), audit).for_project(identity.names(project));
        let defaults =
            Defaults { file: project.agent_dir.join("pi-sbx/defaults.json"), project: identity.root.clone() };
        Self { approvals, defaults, identity, project: project.clone() }
    }

    pub fn load(&self) -> Result<Policy, Problem> {
        let workspace = &self.project.workspace;
        let stored = self.approvals.read();
        let mut policy = Policy { notices: stored.errors.clone(), ..Policy::default() };
        // They come first, so that a project's file can still turn the agent off.
        for (approval, scope) in stored.of(&self.approvals.names) {
            let setting = match approval {
                Approval::HostPort(port) => Setting::HostPort(*port),
                Approval::SshAgent => Setting::AllowSshAgent(true),
                _ => continue,
            };
            policy.entries.push(Entry {
                setting,
                origin: format!("approved {}", scope.phrase()),
                base: None,
            });
        }
        for file in files::find(&self.project) {
            let parsed = file.read()?;
            let approval = Approval::Policy(parsed.digest.clone());
            let names = self.names_of(file.project.as_ref().unwrap_or(workspace));
            let is_approved = stored.of(&names).any(|(each, _)| *each == approval);
            policy.add_file(&file, parsed, workspace, is_approved || self.is_out_of_reach(&file));
            policy.projects.extend(file.project);
        }
        for (approval, scope) in stored.of(&self.approvals.names) {
            let (path, writable) = match approval {
                Approval::Read(path) => (path, false),
                Approval::Write(path) => (path, true),
                Approval::Symlinks(path) => {
                    policy.approved_names.push(workspace.join(path));
                    continue;
                }
                _ => continue,
            };
            let origin = format!("approved {}", scope.phrase());
            policy.approved_paths.push(ApprovedPath { path: workspace.join(path), writable, origin });
        }
        Ok(policy)
    }

    /// The text of the `.worktreeinclude` in `root`. It sends ignored files into a copy, so it needs approval.
    pub fn includes(&self, root: &Path) -> Result<Result<String, Unapproved>, Problem> {
        let path = root.join(INCLUDE_FILE);
        let bytes = match read_bounded(&path, files::MAX_FILE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|error| {
                Problem::new(format!("{} cannot be read: {error}.", path.display()), "Correct or remove it.")
                    .permanent()
            })?,
        };
        let (text, digest) =
            (decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"), files::hex_digest(&bytes));
        let patterns = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let entries: Vec<_> = patterns.map(|pattern| format!("copy the ignored {pattern}")).collect();
        let (stored, names) = (self.approvals.read(), self.names_of(root));
        if entries.is_empty() || stored.of(&names).any(|(each, _)| *each == Approval::Policy(digest.clone()))
        {
            return Ok(Ok(text));
        }
        let name =
            if root == self.project.workspace { INCLUDE_FILE.into() } else { path.display().to_string() };
        let file = Unapproved::new(path, name, entries, Approval::Policy(digest), root.into());
        Ok(Err(Unapproved { has_history_settings: true, ..file }))
    }

    /// The file at this path, if it needs an approval that it lacks.
    pub fn unapproved(&self, path: &Path) -> Result<Option<Unapproved>, Problem> {
        if let Some(root) = path.parent().filter(|_| path.ends_with(INCLUDE_FILE)) {
            return Ok(self.includes(&canonical(root))?.err());
        }
        let files =
            if path.ends_with(AGENTS_FILE) { self.roster(&[])?.unapproved } else { self.load()?.unapproved };
        Ok(files.into_iter().find(|file| canonical(&file.path) == canonical(path)))
    }

    /// The names under which the approval of a folder's policy file is stored.
    fn names_of(&self, folder: &Path) -> Vec<PathBuf> {
        vec![self.identity.counterpart(folder), folder.into()]
    }

    /// Whether no sandbox can have written the file. Even the user's own may be a symlink into a
    /// repository of dotfiles, which may be this workspace.
    fn is_out_of_reach(&self, file: &PolicyFile) -> bool {
        file.project.is_none() && !ResolvedPath::new(&file.path).is_controlled_by(&self.project.workspace)
    }

    /// Asks whether to trust a file for as long as its content stays the same.
    pub async fn ask_for_approval(
        &self,
        file: Unapproved,
        frontend: &(dyn Frontend + 'static),
    ) -> Result<(), Problem> {
        let entries = file.listing();
        let (name, count) = (printable(&file.name), file.entries.len());
        let effect = match file.approval {
            Approval::Agents(_) => "change what agents may do",
            _ => "widen the sandbox's access",
        };
        let title = format!(
            "{name} would {effect}:{entries}\nA sandbox could have written this file. Approve all {count}?"
        );
        let options = [("No, go on without them", false), ("Yes, until the file changes", true)];
        if frontend.choose(title, &options).await != Answer::Picked(true) {
            return Ok(());
        }
        self.approve(file)
    }

    pub fn approve(&self, file: Unapproved) -> Result<(), Problem> {
        self.approvals.for_project(self.names_of(&file.project)).add(file.approval, ApprovalScope::Project)
    }

    /// Takes back each approval of the policy file at this path, whatever it held then.
    pub fn revoke_file(&self, path: &Path) -> Result<Vec<(Approval, ApprovalScope)>, Problem> {
        if path.ends_with(AGENTS_FILE) {
            return self.revoke_agents(path);
        }
        // The approval of the user's own file is stored with the workspace's, so only its digest tells it apart.
        let own = files::find(&self.project).into_iter().find(|file| file.project.is_none());
        let own_approval = own.as_ref().and_then(|file| Some(Approval::Policy(file.read().ok()?.digest)));
        let is_own = |approval: &Approval| Some(approval) == own_approval.as_ref();
        if own.is_some_and(|file| canonical(&file.path) == canonical(path)) {
            return self.approvals.for_project(self.names_of(&self.project.workspace)).revoke(is_own);
        }
        if let Some(root) = path.parent().filter(|_| path.ends_with(INCLUDE_FILE)) {
            let approval = Approval::Policy(files::hex_digest(
                &read_bounded(path, files::MAX_FILE_BYTES).unwrap_or_default(),
            ));
            return self
                .approvals
                .for_project(self.names_of(&canonical(root)))
                .revoke(|each| *each == approval);
        }
        let Some(folder) = path.ancestors().nth(2).filter(|_| path.ends_with(PROJECT_FILE)) else {
            return Ok(Vec::new());
        };
        self.approvals
            .for_project(self.names_of(&canonical(folder)))
            .revoke(|approval| matches!(approval, Approval::Policy(_)) && !is_own(approval))
    }

    /// An approval in words. That of a policy file has the file's name, if one that counts here has that content.
    pub fn describe(&self, approval: &Approval) -> String {
        let Approval::Policy(digest) = approval else { return approval.to_string() };
        let mut files = files::find(&self.project).into_iter();
        files
            .find(|file| file.read().is_ok_and(|read| read.digest == *digest))
            .map_or_else(|| approval.to_string(), |file| format!("the policy file {}", file.name))
    }

    /// Plans on another thread, since globs can take long to expand.
    pub async fn plan(&self, policy: &Policy) -> Result<AccessPlan, Problem> {
        let (project, approvals_file, policy) =
            (self.project.clone(), self.approvals.file.clone(), policy.clone());
        let planning =
            spawn_blocking(move || crate::plan::plan(&HostFacts::gather(project, approvals_file), &policy));
        planning.await.expect("planning does not panic")
    }

    /// Plans as if the path were approved, so that no approval is stored that would have no effect or
    /// would keep the sandbox from starting. `origin` must differ from that of every other entry.
    pub async fn try_path(
        &self,
        path: &Path,
        writable: bool,
        origin: &str,
    ) -> Result<Result<(), PathRefusal>, Problem> {
        let mut policy = self.load()?;
        policy.approved_paths.push(ApprovedPath { path: path.into(), writable, origin: origin.into() });
        let plan = self.plan(&policy).await?;
        if plan.grants.iter().any(|grant| grant.origin == origin && grant.writable == writable) {
            return Ok(Ok(()));
        }
        let is_ours = |warning: &&Warning| matches!(warning, Warning::UntrustedSymlink { origin: own, .. } if own == origin);
        if let Some(warning) = plan.warnings.iter().find(is_ours) {
            return Ok(Err(PathRefusal::LeftOut(warning.clone())));
        }
        let real = ResolvedPath::new(path).real;
        let all = PathRules(plan.all_denials);
        let denial = if writable { all.write_denial(&real) } else { all.read_denial(&real) };
        let reason = denial.map_or("the sandbox has its own /, /dev and /proc", |rule| &rule.reason).into();
        Ok(Err(PathRefusal::Denied { reason }))
    }

    /// Whether a file or an approval may give the sandbox a port of the host. Only then need other kinds load them.
    pub fn may_have_host_ports(&self) -> bool {
        self.approvals.all().iter().any(|(approval, _)| matches!(approval, Approval::HostPort(_)))
            || files::find(&self.project).iter().any(|file| match file.read() {
                Ok(read) => {
                    read.content.settings.iter().any(|(_, setting)| matches!(setting, Setting::HostPort(_)))
                }
                Err(_) => file.mentions("hostPorts"),
            })
    }

    /// Whether there is any policy file or approval.
    pub fn is_in_use(&self) -> bool {
        !files::find(&self.project).is_empty() || !self.approvals.all().is_empty()
    }

    /// The names of the files that deny anything, or that cannot be read and so might.
    pub fn files_with_denials(&self) -> Vec<String> {
        let may_deny = |file: &PolicyFile| match file.read() {
            Ok(parsed) => parsed.content.settings.iter().any(|(_, setting)| setting.is_denial()),
            Err(_) => true,
        };
        files::find(&self.project).into_iter().filter(may_deny).map(|file| file.name).collect()
    }
}
