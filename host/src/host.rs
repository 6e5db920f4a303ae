//! The facts about this machine and this Pi that every part works from.

use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{Access, access};

use crate::kinds::local;
use crate::search_path;
use crate::user::User;

#[derive(Clone)]
pub struct Host {
    /// Pi's working directory.
    pub cwd: PathBuf,
    /// Where Pi keeps its credentials and settings.
    pub agent_dir: PathBuf,
    /// The working directory in the sandbox, if the user chose one.
    pub sandbox_cwd: Option<String>,
    pub user: User,
    pub local: Rc<local::State>,
}

impl Host {
    /// Pi's own default, for commands that run without Pi.
    pub fn default_agent_dir() -> PathBuf {
        let home = env::home_dir().unwrap_or_default();
        match variable("PI_CODING_AGENT_DIR").map(PathBuf::from) {
            Some(dir) => dir.strip_prefix("~").map(|rest| home.join(rest)).unwrap_or(dir),
            None => home.join(".pi/agent"),
        }
    }
}

/// The user's home, with its links resolved.
pub fn home() -> PathBuf {
    let home = env::home_dir().filter(|home| home.is_absolute()).map(|home| canonical(&home));
    home.filter(|home| home.parent().is_some()).unwrap_or("/home/agent".into())
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Looks a command up on PATH, outside the project.
pub fn find_program(name: &str) -> Option<PathBuf> {
    programs_named(name).next()
}

pub fn programs_named(name: &str) -> impl Iterator<Item = PathBuf> {
    search_path::folders().into_iter().map(move |dir| dir.join(name)).filter(|path| is_program(path))
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// A path with its links resolved, or as it is if it does not exist.
pub fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// A timing, unless `PI_SBX_TIMINGS` sets it: `heartbeat=500,query=1000`, in milliseconds.
pub fn timing(name: &str, default: std::time::Duration) -> std::time::Duration {
    let settings = variable("PI_SBX_TIMINGS").unwrap_or_default();
    let value = settings.split(',').find_map(|each| each.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    value.map_or(default, std::time::Duration::from_millis)
}
