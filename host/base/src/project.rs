//! Where the user works.

use std::path::{Path, PathBuf};

use crate::environment::home;
use crate::paths::canonical;

#[derive(Clone, Debug)]
pub struct Project {
    /// The working directory, as the user gave it.
    pub cwd: PathBuf,
    /// The working directory with its symlinks resolved.
    pub workspace: PathBuf,
    /// The user's home directory, with its symlinks resolved.
    pub home: PathBuf,
    /// Where Pi keeps its credentials and settings.
    pub agent_dir: PathBuf,
}

impl Project {
    pub fn new(cwd: PathBuf, agent_dir: PathBuf) -> Self {
        Self { workspace: canonical(&cwd), home: home(), cwd, agent_dir }
    }

    /// The workspace, then each folder above it that may belong to the same project. The home directory
    /// and its parents do not: what lies there, such as a repository of dotfiles, is the user's own.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.workspace
            .ancestors()
            .take_while(|folder| *folder == self.workspace || !self.home.starts_with(folder))
    }

    /// Pi's agent directory, and the file in it that has the keys, which may be a symlink to elsewhere.
    pub fn credentials(&self) -> [PathBuf; 2] {
        [self.agent_dir.clone(), self.agent_dir.join("auth.json")]
    }
}
