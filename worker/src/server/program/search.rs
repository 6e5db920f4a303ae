//! Finds a program as a shell would.

use std::env;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::image::Environment;

pub fn find(name: &OsStr, environment: &Environment, directory: &Path) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let folders = env::split_paths(environment.get(OsStr::new("PATH")).ok_or(Errno::NOENT)?);
    let files: Vec<_> =
        folders.map(|folder| directory.join(folder).join(name)).filter(|path| path.is_file()).collect();
    let runnable = files.iter().find(|path| access(*path, Access::EXEC_OK).is_ok());
    Ok(runnable.or(files.first()).ok_or(Errno::NOENT)?.clone())
}

/// The user's own shell if the sandbox has it, or else bash, or else `sh`.
pub fn shell(environment: &Environment, directory: &Path) -> PathBuf {
    let own = environment.get(OsStr::new("SHELL")).map(PathBuf::from);
    // A service's account has a shell that only refuses.
    let own = own.filter(|path| path.is_file() && !path.ends_with("nologin") && !path.ends_with("false"));
    own.or_else(|| find("bash".as_ref(), environment, directory).ok()).unwrap_or("/bin/sh".into())
}
