//! `sandbox.json`: where it is found, and what it can say. Only the built-in sandbox enforces it.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod file;
pub mod pattern;

use std::fmt;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pattern::Pattern;
use pi_sbx_protocol::path_rules::compile_glob;

use crate::host::{Host, canonical, home};
use crate::problem::Problem;
use crate::repository::project_folders;
use crate::which::Which;

const PROJECT_FILE: &str = ".pi/sandbox.json";
const MAX_FILE_BYTES: u64 = 256 << 10;

pub struct PolicyFile {
    pub path: PathBuf,
    /// For messages.
    pub name: String,
    /// The folder that holds its `.pi`. The user's own file has none.
    pub project: Option<PathBuf>,
}

/// Those that exist: the user's, then each project's from the outermost down to the working directory.
/// No repository's edge stops the search, since a sandbox can run `git init`.
pub fn files(host: &Host) -> Vec<PolicyFile> {
    let (workspace, home) = (canonical(&host.cwd), home());
    let mut files: Vec<_> = project_folders(&workspace, &home)
        .map(|folder| {
            let path = folder.join(PROJECT_FILE);
            let name = if folder == workspace { PROJECT_FILE.into() } else { path.display().to_string() };
            PolicyFile { path, name, project: Some(folder.into()) }
        })
        .collect();
    let own = host.agent_dir.join("sandbox.json");
    files.push(PolicyFile { name: own.display().to_string(), path: own, project: None });
    files.retain(|file| !file.path.symlink_metadata().is_err_and(|error| is_absence(&error)));
    files.reverse();
    files
}

/// For a sandbox that does not enforce policies: the trouble, if one denies anything or cannot be read.
pub fn unenforced(host: &Host, which: &Which) -> Option<Problem> {
    let may_deny = |file: &PolicyFile| {
        let parsed = read_small(&file.path).ok().and_then(|bytes| file::parse(&bytes).ok());
        parsed.is_none_or(|parsed| parsed.settings.iter().any(|(_, setting)| setting.is_denial()))
    };
    let names: Vec<_> = files(host).into_iter().filter(may_deny).map(|file| file.name).collect();
    let fix = if cfg!(target_os = "linux") {
        "Only the built-in sandbox does: `/sbx local` selects it."
    } else {
        "Keep what it denies out of the sandbox's mounts."
    };
    let what = format!(
        "Sandbox {which} does not enforce {}, so commands can reach what it denies.",
        names.join(" or ")
    );
    (!names.is_empty()).then(|| Problem::new(what, fix))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Shadow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathList {
    AllowRead,
    DenyRead,
    AllowWrite,
    DenyWrite,
    Sockets,
}

/// One entry of a list, or one scalar.
#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Path(PathList, String),
    Allow(Pattern),
    Deny(Pattern),
    AllowNetwork(bool),
    AllowBinding(bool),
    Variable(String),
    Memory(u64),
    Mode(Mode),
}

impl Setting {
    pub fn is_denial(&self) -> bool {
        matches!(
            self,
            Self::Path(PathList::DenyRead | PathList::DenyWrite, _)
                | Self::Deny(_)
                | Self::AllowNetwork(false)
                | Self::AllowBinding(false)
        )
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(PathList::AllowRead, path) => write!(f, "allowRead {path}"),
            Self::Path(PathList::DenyRead, path) => write!(f, "denyRead {path}"),
            Self::Path(PathList::AllowWrite, path) => write!(f, "allowWrite {path}"),
            Self::Path(PathList::DenyWrite, path) => write!(f, "denyWrite {path}"),
            Self::Path(PathList::Sockets, path) => write!(f, "allowUnixSockets {path}"),
            Self::Allow(pattern) => write!(f, "allowedDomains {pattern}"),
            Self::Deny(pattern) => write!(f, "deniedDomains {pattern}"),
            Self::AllowNetwork(flag) => write!(f, "allowNetwork {flag}"),
            Self::AllowBinding(flag) => write!(f, "allowLocalBinding {flag}"),
            Self::Variable(name) => write!(f, "environment.pass {name}"),
            Self::Memory(bytes) => write!(f, "memoryLimit {}M", bytes >> 20),
            Self::Mode(Mode::Enforce) => f.write_str("mode enforce"),
            Self::Mode(Mode::Shadow) => f.write_str("mode shadow"),
        }
    }
}

/// A path that would silently match nothing is a mistake.
fn check_path(text: &str) -> Result<(), String> {
    if text.trim().is_empty() || text.contains('\0') {
        Err("that is not a path".into())
    } else if text.starts_with('$') {
        Err("variables are not expanded; use ~ or the full path".into())
    } else if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
        Err("only ~ and ~/ are expanded".into())
    } else {
        compile_glob(text).map(drop).map_err(|error| error.kind().to_string())
    }
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whatever stands there, it neither waits nor reads without end.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} KiB", MAX_FILE_BYTES >> 10)));
    }
    Ok(bytes)
}
