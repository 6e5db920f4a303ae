//! All that planning takes from the environment.

use std::collections::BTreeMap;
use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::environment::variable;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::{Project, own_tools};

pub struct HostFacts {
    pub project: Project,
    pub approvals_file: PathBuf,
    /// The symlinks on the way from `HOME` to the real home directory.
    pub home_symlinks: Vec<(PathBuf, PathBuf)>,
    /// The folders of PATH that can work in a sandbox.
    pub search_path: Vec<PathBuf>,
    /// `RUSTUP_HOME`.
    pub rustup_home: Option<PathBuf>,
    /// `XDG_CACHE_HOME`.
    pub cache_home: Option<PathBuf>,
    /// Programs that this package has installed for itself, and that the host runs.
    pub own_tools: Option<PathBuf>,
    /// The environment variables that are valid UTF-8.
    pub variables: BTreeMap<String, String>,
}

impl HostFacts {
    pub fn gather(project: Project, approvals_file: PathBuf) -> Self {
        let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        Self {
            project,
            approvals_file,
            home_symlinks: ResolvedPath::new(&env::home_dir().unwrap_or_default()).symlinks,
            search_path: env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .filter(|folder| folder.is_absolute() && !is_windows_drive(folder) && folder.is_dir())
                .collect(),
            rustup_home: folder("RUSTUP_HOME"),
            cache_home: folder("XDG_CACHE_HOME"),
            own_tools: own_tools().filter(|tools| tools.exists()),
            variables: env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                .collect(),
        }
    }

    /// The folders that may hold projects' caches, the best first.
    pub fn cache_homes(&self) -> Vec<PathBuf> {
        let roots = self
            .cache_home
            .clone()
            .into_iter()
            .chain([".cache", ".local/state"].map(|root| self.project.home.join(root)));
        roots.map(|root| root.join("pi-sbx/projects")).collect()
    }

    /// The folder that a variable names, if its path is absolute.
    pub(super) fn folder_from(&self, name: &str) -> Option<PathBuf> {
        self.variables.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The socket of the user's SSH agent. Nothing else that the variable may name is shared for it.
    pub(super) fn ssh_agent(&self) -> Option<PathBuf> {
        self.folder_from("SSH_AUTH_SOCK")
            .filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket()))
    }

    /// Pi's agent directory, and the files in it that may be symlinks to elsewhere.
    pub(super) fn agent_files(&self) -> impl Iterator<Item = PathBuf> {
        self.project.credentials().into_iter().chain([self.approvals_file.clone()])
    }
}

/// Whether this is under one of WSL's `/mnt/c` and its like, whose programs would run outside the sandbox.
fn is_windows_drive(folder: &Path) -> bool {
    folder.strip_prefix("/mnt").is_ok_and(|rest| rest.iter().next().is_some_and(|drive| drive.len() == 1))
}
