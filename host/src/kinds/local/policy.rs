//! What the user wants of the built-in sandbox: their file, then the projects', then approvals.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::consents::{Consent, Consents};
use crate::host::{Host, canonical};
use crate::policy::{self, Mode, PathList, PolicyFile, Setting, file, read_small};
use crate::problem::Problem;
use crate::trail::Trail;

#[derive(Clone, Debug)]
pub struct Entry {
    pub setting: Setting,
    /// A file and line, or the reach of an approval.
    pub origin: String,
    /// What its relative paths start from, where that is a project above the workspace.
    pub base: Option<PathBuf>,
}

/// A file that the sandbox could have written, and what is left out until the user approves it.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub name: String,
    pub digest: String,
    /// The project for which an approval is kept.
    pub project: PathBuf,
    pub entries: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In the order of reading, so the last of a scalar wins.
    pub entries: Vec<Entry>,
    /// Paths from `/sbx allow`. They are real paths, never globs.
    pub approved_paths: Vec<(PathBuf, PathList, String)>,
    pub unapproved: Vec<Unapproved>,
    /// The folders whose `.pi` has a policy.
    pub projects: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Policy {
    pub fn load(host: &Host) -> Result<Self, Problem> {
        let (workspace, consents) = (canonical(&host.cwd), Consents::of(host));
        let given = consents.given();
        let mut policy = Self { warnings: given.faults, ..Self::default() };
        for file in policy::files(host) {
            // The user's file may be a link into a repository of dotfiles, and this may be that project.
            let is_out_of_reach = file.project.is_none() && !Trail::follow(&file.path).touches(&workspace);
            let approvals =
                consents.for_project(file.project.as_ref().unwrap_or(&workspace)).given().consents;
            policy.add_file(&file, &workspace, |digest| {
                is_out_of_reach
                    || approvals.iter().any(|(consent, _)| *consent == Consent::Policy(digest.into()))
            })?;
            policy.projects.extend(file.project);
        }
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
        PolicyFile { path, name, project }: &PolicyFile,
        workspace: &Path,
        is_trusted: impl Fn(&str) -> bool,
    ) -> Result<(), Problem> {
        let broken = |what| Problem::new(what, "Correct the file; docs/local.md describes it.").lasting();
        let bytes = read_small(path).map_err(|error| broken(format!("{name} cannot be read: {error}.")))?;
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
                let base =
                    project.clone().filter(|project| project != workspace && !is_default_grant(&setting));
                self.entries.push(Entry { setting, origin: format!("{name}:{line}"), base });
            } else {
                entries.push(setting.to_string());
            }
        }
        if !entries.is_empty() {
            self.warnings.push(format!(
                "{name} is not approved, so these entries are left out: {}. `/sbx on` asks again.",
                entries.join(", ")
            ));
            let project = project.as_deref().unwrap_or(workspace).into();
            self.unapproved.push(Unapproved { name: name.into(), digest, project, entries });
        }
        Ok(())
    }

    fn is_widened_by(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Path(PathList::DenyRead | PathList::DenyWrite, _) | Setting::Deny(_) => false,
            Setting::Path(PathList::AllowRead | PathList::AllowWrite, _) => !is_default_grant(setting),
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

    pub fn paths(&self, wanted: PathList) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().filter_map(move |entry| match &entry.setting {
            Setting::Path(list, path) if *list == wanted => Some((&path[..], entry)),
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

/// It needs no approval, so its `.` means the workspace even in the file of a project above.
fn is_default_grant(setting: &Setting) -> bool {
    matches!(setting, Setting::Path(PathList::AllowRead | PathList::AllowWrite, path)
        if matches!(&path[..], "." | "./" | "/dev/null"))
}

pub fn hex_digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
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
            let file = PolicyFile { path: folder.path().join("p"), name: "p".into(), project: None };
            policy.add_file(&file, folder.path(), |_| trusted).unwrap();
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
