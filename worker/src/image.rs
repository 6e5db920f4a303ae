//! The environment variables and directories that the worker was started with.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

pub type Environment = BTreeMap<OsString, OsString>;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub struct Image {
    /// The environment variables, which always include `HOME` and `PATH`.
    pub environment: Environment,
    pub home: PathBuf,
    pub start_directory: PathBuf,
    /// Where long output is saved.
    pub temporary_directory: PathBuf,
}

impl Image {
    pub fn current() -> Self {
        let home = env::home_dir().filter(|home| is_reportable(home)).unwrap_or("/".into());
        let mut environment: Environment = env::vars_os().collect();
        environment.entry("HOME".into()).or_insert_with(|| home.clone().into());
        environment.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        let mut temporary = ["TMPDIR", "TMP", "TEMP"].into_iter().filter_map(env::var_os).map(PathBuf::from);
        Self {
            environment,
            home,
            start_directory: env::current_dir().ok().filter(|path| is_reportable(path)).unwrap_or("/".into()),
            temporary_directory: temporary.find(|path| is_reportable(path)).unwrap_or("/tmp".into()),
        }
    }

    /// A variable that is set and not empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// Searches the image's `PATH`. Relative entries are passed over: they would name the workspace.
    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        env::split_paths(self.variable("PATH")?)
            .map(|folder| folder.join(name))
            .find(|path| path.is_absolute() && path.is_file() && access(path, Access::EXEC_OK).is_ok())
    }

    /// Where the worker's own helpers run.
    pub fn helper_directory(&self) -> &Path {
        if self.start_directory.is_dir() { &self.start_directory } else { Path::new("/") }
    }
}

/// Whether a path is absolute and has no control characters. The controller refuses any other, since Pi
/// would print it.
pub fn is_reportable(path: &Path) -> bool {
    path.is_absolute() && !path.to_string_lossy().contains(char::is_control)
}
