//! Finds a program as a shell would.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::image::Environment;

pub fn find(name: &OsStr, environment: &Environment, directory: &Path) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let folders = env::split_paths(environment.get(OsStr::new("PATH"))?);
    let files: Vec<_> =
        folders.map(|folder| directory.join(folder).join(name)).filter(|path| path.is_file()).collect();
    let runnable = files.iter().find(|path| access(*path, Access::EXEC_OK).is_ok());
    runnable.or(files.first()).cloned()
}

/// The user's own shell if the sandbox has it, or else bash, or else `sh`.
pub fn shell(environment: &Environment, directory: &Path) -> PathBuf {
    let own = environment.get(OsStr::new("SHELL")).map(PathBuf::from);
    // A service's account has a shell that only refuses.
    let own = own.filter(|path| path.is_file() && !path.ends_with("nologin") && !path.ends_with("false"));
    own.or_else(|| find("bash".as_ref(), environment, directory)).unwrap_or("/bin/sh".into())
}
