//! Finds and runs the host's programs. The project's folders are left out of PATH, because a sandbox
//! can put a program in one, such as an activated `.venv/bin`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use rustix::fs::{Access, access};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::paths::{ResolvedPath, canonical};
use crate::process::{ClientProcess, QueryError};
use crate::project::Project;

pub struct Programs {
    /// The folder that is left out of PATH.
    excluded: Option<PathBuf>,
    query_time: Duration,
}

impl Programs {
    /// `query_time` is how long [`Self::query`] waits.
    pub fn new(project: &Project, query_time: Duration) -> Self {
        let workspace = project.workspace.as_path();
        let repository = workspace.ancestors().find(|folder| folder.join(".git").exists());
        // A folder that holds the home directory has the user's own programs, and in one that holds
        // this program there is nothing left to protect.
        let kept = [env::home_dir(), env::current_exe().ok()].map(|path| path.as_deref().map(canonical));
        let can_be_excluded = |folder: &&Path| !kept.iter().flatten().any(|path| path.starts_with(folder));
        let excluded = repository.into_iter().chain([workspace]).find(can_be_excluded);
        Self { excluded: excluded.map(Into::into), query_time }
    }

    /// How long a question to a sandbox's tool or server may take.
    pub fn query_time(&self) -> Duration {
        self.query_time
    }

    pub fn find(&self, name: &str) -> Option<PathBuf> {
        self.find_all(name).next()
    }

    /// Every program of this name, in the order of PATH.
    pub fn find_all(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.folders().into_iter().map(move |folder| folder.join(name)).filter(|path| is_program(path))
    }

    /// The first program of this name that cannot be replaced by writing `folder`.
    pub fn find_outside(&self, name: &str, folder: &Path) -> Option<PathBuf> {
        self.find_all(name).find(|path| !ResolvedPath::new(path).is_controlled_by(folder))
    }

    /// Starts a program. It gets the same reduced PATH, for its credential helper or `ProxyCommand`.
    pub fn spawn(&self, command: &mut Command) -> io::Result<(ClientProcess, ChildStdout, ChildStdin)> {
        ClientProcess::spawn(command.env("PATH", join(self.folders())))
    }

    /// Runs a short command that changes nothing, such as a listing, and returns its stdout.
    pub async fn query(&self, command: &mut Command) -> Result<Vec<u8>, QueryError> {
        let (process, stdout, stdin) = self.spawn(command)?;
        drop(stdin);
        process.output(stdout, self.query_time).await
    }

    /// Runs one of the user's own shell commands, and returns its stdout. It starts in `/`, and gets no entry of PATH
    /// and no variable that leads where `is_writable` says that a sandbox can write.
    pub async fn run_outside(
        &self,
        line: &str,
        is_writable: impl Fn(&Path) -> bool,
        time: Duration,
    ) -> Result<Vec<u8>, QueryError> {
        let mut command = Command::new("/bin/sh");
        for (name, value) in env::vars_os().filter(|(name, _)| name != "HOME") {
            if value
                .to_string_lossy()
                .split([':', '=', ' '])
                .any(|word| word.starts_with('/') && is_writable(word.as_ref()))
                || env::split_paths(&value).any(|path| path.is_absolute() && is_writable(&path))
            {
                command.env_remove(name);
            }
        }
        let folders = self.folders().into_iter().filter(|folder| !is_writable(folder));
        command.args(["-c", line]).current_dir("/").env("PATH", join(folders));
        let (process, stdout, stdin) = ClientProcess::spawn(&mut command)?;
        drop(stdin);
        process.output(stdout, time).await
    }

    fn folders(&self) -> Vec<PathBuf> {
        // Each parent counts too: the sandbox could redirect a symlink that now leads out of the project.
        let is_excluded = |folder: &Path| match &self.excluded {
            Some(excluded) => folder.ancestors().any(|parent| canonical(parent).starts_with(excluded)),
            None => false,
        };
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|folder| folder.is_absolute() && !is_excluded(folder))
            .collect()
    }
}

fn join(folders: impl IntoIterator<Item = PathBuf>) -> OsString {
    let joined = env::join_paths(folders).expect("they were split at colons");
    // An empty PATH would mean the working directory.
    if joined.is_empty() { "/dev/null".into() } else { joined }
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// The folder of the package that this program came with.
pub fn own_package() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.into())
}

/// Where this package's scripts install programs. It is in the workspace of those who work on pi-sbx.
pub fn own_tools() -> Option<PathBuf> {
    Some(own_package()?.join(".tools"))
}
