//! What the user wants of the built-in sandbox: their file, then the project's, then approvals.

mod file;

use std::fmt;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::fence::compile_glob;
use sha2::{Digest, Sha256};

use super::consents::{Consent, Consents};
use super::layout::trail::Trail;
use super::proxy::Pattern;
use crate::host::{Host, canonical};
use crate::problem::Problem;

const PROJECT_FILE: &str = ".pi/sandbox.json";
const MOST_FILE_BYTES: u64 = 256 << 10;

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

#[derive(Clone, Debug)]
pub struct Entry {
    pub setting: Setting,
    /// A file and line, or the reach of an approval.
    pub origin: String,
}

/// A file that the sandbox could have written, and what is left out until the user approves it.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub name: String,
    pub digest: String,
    pub entries: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In the order of reading, so the last of a scalar wins.
    pub entries: Vec<Entry>,
    /// Paths from `/sbx allow`. They are real paths, never globs.
    pub approved_paths: Vec<(PathBuf, PathList, String)>,
    pub unapproved: Vec<Unapproved>,
    pub warnings: Vec<String>,
}

impl Policy {
    pub fn load(host: &Host) -> Result<Self, Problem> {
        let given = Consents::of(host).given();
        let mut policy = Self { warnings: given.faults, ..Self::default() };
        let is_approved = |digest: &str| {
            given.consents.iter().any(|(consent, _)| *consent == Consent::Policy(digest.into()))
        };
        let (workspace, own) = (canonical(&host.cwd), host.agent_dir.join("sandbox.json"));
        // The user's file may be a link into a repository of dotfiles, and this may be that project.
        let is_out_of_reach = !Trail::follow(&own).touches(&workspace);
        policy.add_file(&own, &own.to_string_lossy(), |digest| is_out_of_reach || is_approved(digest))?;
        policy.add_file(&workspace.join(PROJECT_FILE), PROJECT_FILE, is_approved)?;
        for (consent, scope) in &given.consents {
            let (path, list) = match consent {
                Consent::Read(path) => (path, PathList::AllowRead),
                Consent::Write(path) => (path, PathList::AllowWrite),
                _ => continue,
            };
            policy.approved_paths.push((workspace.join(path), list, format!("approved {}", scope.phrase())));
        }
        Ok(policy)
    }

    fn add_file(
        &mut self,
        path: &Path,
        name: &str,
        is_trusted: impl Fn(&str) -> bool,
    ) -> Result<(), Problem> {
        let broken = |what| Problem::new(what, "Correct the file; docs/local.md describes it.").lasting();
        let bytes = match read_small(path) {
            Ok(bytes) => bytes,
            Err(_) if path.symlink_metadata().is_err_and(|error| is_absence(&error)) => return Ok(()),
            Err(error) => return Err(broken(format!("{name} cannot be read: {error}."))),
        };
        let parsed = file::parse(&bytes).map_err(|(line, cause)| {
            broken(format!("{name}:{line}: {cause}{}", if cause.ends_with('?') { "" } else { "." }))
        })?;
        for (line, key) in parsed.ignored {
            self.warnings.push(format!(
                "{name}:{line}: {key} belongs to another sandbox tool, and has no effect here."
            ));
        }
        let digest = hex_digest(&bytes);
        let (is_trusted, mut entries) = (is_trusted(&digest), Vec::new());
        for (line, setting) in parsed.settings {
            if is_trusted || !self.is_widened_by(&setting) {
                self.entries.push(Entry { setting, origin: format!("{name}:{line}") });
            } else {
                entries.push(setting.to_string());
            }
        }
        if !entries.is_empty() {
            self.warnings.push(format!(
                "{name} is not approved, so these entries are left out: {}. `/sbx on` asks again.",
                entries.join(", ")
            ));
            self.unapproved.push(Unapproved { name: name.into(), digest, entries });
        }
        Ok(())
    }

    fn is_widened_by(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Path(PathList::DenyRead | PathList::DenyWrite, _) | Setting::Deny(_) => false,
            Setting::Path(PathList::AllowRead | PathList::AllowWrite, path) => {
                !matches!(&path[..], "." | "./" | "/dev/null")
            }
            Setting::Path(PathList::Sockets, _) | Setting::Allow(_) | Setting::Variable(_) => true,
            Setting::AllowNetwork(flag) => *flag && !self.allows_network(),
            Setting::AllowBinding(flag) => *flag && !self.allows_binding(),
            Setting::Memory(bytes) => self.memory().is_some_and(|(cap, _)| *bytes > cap),
            Setting::Mode(mode) => *mode == Mode::Shadow && !self.is_shadow(),
        }
    }

    /// What `pick` takes of each setting, with its origin.
    pub fn each<'a, T>(
        &'a self,
        pick: impl Fn(&'a Setting) -> Option<T>,
    ) -> impl Iterator<Item = (T, &'a str)> {
        self.entries.iter().filter_map(move |entry| Some((pick(&entry.setting)?, &entry.origin[..])))
    }

    fn last<T>(&self, pick: impl Fn(&Setting) -> Option<T>) -> Option<T> {
        self.each(pick).last().map(|(value, _)| value)
    }

    pub fn paths(&self, wanted: PathList) -> impl Iterator<Item = (&str, &str)> {
        self.each(move |setting| match setting {
            Setting::Path(list, path) if *list == wanted => Some(&path[..]),
            _ => None,
        })
    }

    pub fn allows_network(&self) -> bool {
        self.last(|setting| if let Setting::AllowNetwork(flag) = setting { Some(*flag) } else { None })
            .unwrap_or(false)
    }

    pub fn allows_binding(&self) -> bool {
        self.last(|setting| if let Setting::AllowBinding(flag) = setting { Some(*flag) } else { None })
            .unwrap_or(true)
    }

    pub fn is_shadow(&self) -> bool {
        self.last(|setting| if let Setting::Mode(mode) = setting { Some(*mode) } else { None })
            == Some(Mode::Shadow)
    }

    pub fn memory(&self) -> Option<(u64, &str)> {
        self.each(|setting| if let Setting::Memory(bytes) = setting { Some(*bytes) } else { None }).last()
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

pub fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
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
    if file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} KiB", MOST_FILE_BYTES >> 10)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unapproved_file_narrows_and_never_widens() {
        let folder = tempfile::tempdir().unwrap();
        let mut policy = Policy::default();
        let mut add = |text: &str, trusted: bool| {
            std::fs::write(folder.path().join("p"), text).unwrap();
            policy.add_file(&folder.path().join("p"), "p", |_| trusted).unwrap();
            policy.clone()
        };
        add(r#"{"memoryLimit": "2G", "network": {"allowNetwork": true, "allowLocalBinding": false}}"#, true);
        let narrowed = add(
            r#"{"memoryLimit": "1G", "network": {"allowNetwork": false}, "filesystem": {"allowWrite": ["."]}}"#,
            false,
        );
        assert!(narrowed.unapproved.is_empty());
        let wide = r#"{"memoryLimit": "8G", "mode": "shadow", "environment": {"pass": ["A"]},
            "filesystem": {"allowRead": ["a"], "allowWrite": ["/b"], "denyRead": ["c"]},
            "network": {"allowNetwork": true, "allowLocalBinding": true, "allowedDomains": ["a.test"], "allowUnixSockets": ["/s"]}}"#;
        let scalars = |policy: &Policy| {
            (
                policy.memory().unwrap().0 >> 30,
                policy.is_shadow(),
                policy.allows_network(),
                policy.allows_binding(),
            )
        };
        let refused = add(wide, false);
        assert_eq!(refused.unapproved[0].entries.len(), 9);
        assert_eq!(refused.entries.len(), narrowed.entries.len() + 1);
        assert_eq!(scalars(&refused), (1, false, false, false));
        assert_eq!(scalars(&add(wide, true)), (8, true, true, true));
    }
}
