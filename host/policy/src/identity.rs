//! Which folders are one project, and so share approvals and caches.

use std::path::{Path, PathBuf};

use pi_sbx_base::Project;
use pi_sbx_base::git::repository::Repository;

use crate::files::PROJECT_FILE;

pub struct ProjectIdentity {
    /// The folder under whose name things are stored.
    pub root: PathBuf,
    /// The top of the worktree that holds the workspace. It is not `root` in a linked one or a submodule.
    tree: PathBuf,
}

impl ProjectIdentity {
    /// A project is a repository with its worktrees and submodules. Outside of one, it is the nearest
    /// folder with a policy file, or else the workspace.
    pub fn find(project: &Project) -> Self {
        let repository = Repository::find(project);
        if let Some(root) = repository.main_tree(project) {
            return Self { root, tree: repository.tree.unwrap_or_else(|| project.workspace.clone()) };
        }
        let marked = project.folders().find(|folder| folder.join(PROJECT_FILE).is_file());
        let root = marked.unwrap_or(&project.workspace).to_owned();
        Self { tree: root.clone(), root }
    }

    /// The folder of the main worktree that corresponds to one of this worktree.
    pub fn counterpart(&self, folder: &Path) -> PathBuf {
        match folder.strip_prefix(&self.tree) {
            Ok(rest) => self.root.iter().chain(rest).collect(),
            Err(_) => folder.into(),
        }
    }

    /// The names whose approvals count in the workspace: the root, then the folders down to the workspace,
    /// under which release 0.1.0 stored them.
    pub fn names(&self, project: &Project) -> Vec<PathBuf> {
        let inner = project.workspace.ancestors().take_while(|folder| folder.starts_with(&self.tree));
        [self.root.clone()].into_iter().chain(inner.map(Into::into)).collect()
    }
}
