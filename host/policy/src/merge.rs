//! The settings in force: the user's file, then each project's, less what needs an approval that it lacks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pi_sbx_base::Frontend;
use pi_sbx_base::text::printable;

use crate::approvals::Approval;
use crate::files::{FileContent, PolicyFile};
use crate::secret::Secret;
use crate::setting::{Mode, Setting};

/// The ignored keys and entries that one warning names.
const MAX_NAMED: usize = 40;
/// Each takes one of the channel's calls.
pub const MAX_HOST_PORTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Entry {
    pub setting: Setting,
    /// Its file and line.
    pub origin: String,
    /// What a relative path in it starts from, if that is a project above the workspace.
    pub base: Option<PathBuf>,
}

impl Entry {
    pub fn base_or<'a>(&'a self, workspace: &'a Path) -> &'a Path {
        self.base.as_deref().unwrap_or(workspace)
    }

    /// The entry as the reason for a refusal.
    pub fn as_reason(&self) -> String {
        let (key, value) = self.setting.key_and_value();
        format!("the policy has {key} \"{value}\" ({})", self.origin)
    }
}

/// A path that the user approved in a dialog. It is never a glob.
#[derive(Clone, Debug)]
pub struct ApprovedPath {
    pub path: PathBuf,
    pub writable: bool,
    pub origin: String,
}

/// A file that a sandbox could have written, with the entries that are left out until the user approves it.
#[derive(Clone, Debug)]
pub struct Unapproved {
    pub path: PathBuf,
    pub name: String,
    pub entries: Vec<String>,
    pub has_host_ports: bool,
    pub has_history_settings: bool,
    pub has_check: bool,
    pub(crate) approval: Approval,
    /// The project for which an approval is kept.
    pub(crate) project: PathBuf,
}

impl Unapproved {
    pub(crate) fn new(
        path: PathBuf,
        name: String,
        entries: Vec<String>,
        approval: Approval,
        project: PathBuf,
    ) -> Self {
        let (has_host_ports, has_history_settings, has_check) = Default::default();
        Self { path, name, entries, has_host_ports, has_history_settings, has_check, approval, project }
    }

    /// The warning that its entries have no effect.
    pub fn notice(&self, frontend: &dyn Frontend) -> String {
        let Self { name, entries, .. } = self;
        let (entries, again) = (entries.join(", "), frontend.command(&format!("allow {name}")));
        format!("{name} is not approved, so these entries are left out: {entries}. `{again}` approves it.")
    }

    /// The entries as the user is shown them, each on an indented line of its own.
    pub fn listing(&self) -> String {
        self.entries.iter().map(|entry| format!("\n  {}", printable(entry))).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In the order of reading. Of a key that is not a list, the last entry counts.
    pub entries: Vec<Entry>,
    pub approved_paths: Vec<ApprovedPath>,
    /// The paths with symlinks in them by which some of those were approved.
    pub(crate) approved_names: Vec<PathBuf>,
    pub unapproved: Vec<Unapproved>,
    /// The folders whose `.pi` has a policy file.
    pub(crate) projects: Vec<PathBuf>,
    /// Messages on lines that have no effect.
    pub(crate) notices: Vec<String>,
}

impl Policy {
    /// A file that is not trusted can only narrow what the earlier ones allow.
    pub(crate) fn add_file(
        &mut self,
        file: &PolicyFile,
        read: FileContent,
        workspace: &Path,
        is_trusted: bool,
    ) {
        let name = &file.name;
        self.notices.extend(describe_ignored(name, &read.content.ignored));
        self.notices
            .extend(read.content.warnings.iter().map(|(line, text)| format!("{name}:{line}: {text}.")));
        let mut left_out = Vec::new();
        for (line, setting) in read.content.settings {
            if !is_trusted && self.is_widened_by(&setting) {
                left_out.push(setting);
                continue;
            }
            // A default grant needs no approval, so its `.` must mean the workspace even in an outer project.
            let base =
                file.project.clone().filter(|project| project != workspace && !is_default_grant(&setting));
            self.entries.push(Entry { setting, origin: format!("{name}:{line}"), base });
        }
        if !left_out.is_empty() {
            let project = file.project.as_deref().unwrap_or(workspace).into();
            self.unapproved.push(Unapproved {
                path: file.path.clone(),
                name: name.clone(),
                entries: left_out.iter().map(describe_for_approval).collect(),
                has_host_ports: left_out.iter().any(|setting| matches!(setting, Setting::HostPort(_))),
                has_history_settings: left_out.iter().any(Setting::is_of_history),
                has_check: left_out.iter().any(|setting| matches!(setting, Setting::Check(_))),
                approval: Approval::Policy(read.digest),
                project,
            });
        }
    }

    fn is_widened_by(&self, setting: &Setting) -> bool {
        match setting {
            Setting::DenyRead(_) | Setting::DenyWrite(_) | Setting::DenyDomain(_) | Setting::ApplyPath(_) => {
                false
            }
            Setting::AllowRead(_) | Setting::AllowWrite(_) => !is_default_grant(setting),
            Setting::AllowSocket(_)
            | Setting::AllowDomain(_)
            | Setting::PassVariable(_)
            | Setting::SetVariable(_)
            | Setting::StoreLimit(_)
            | Setting::FileLimit(_)
            | Setting::SetUp(_)
            | Setting::Check(_)
            | Setting::Secret(_) => true,
            Setting::Checkpoints(is_on) => !is_on,
            Setting::HostPort(_) => !self.settings().any(|own| own == setting),
            Setting::AllowSshAgent(allowed) => *allowed && self.ssh_agent().is_none(),
            Setting::AllowNetwork(allowed) => *allowed && !self.allows_network(),
            Setting::AllowBinding(allowed) => *allowed && !self.allows_binding(),
            Setting::MemoryLimit(size) => self.memory_limit().is_some_and(|(limit, _)| size.bytes > limit),
            Setting::Mode(mode) => *mode == Mode::Shadow && !self.is_shadow(),
        }
    }

    /// Messages on all that was written and is not in force.
    pub(crate) fn warnings(&self, frontend: &dyn Frontend) -> Vec<String> {
        let unapproved = self.unapproved.iter().map(|file| file.notice(frontend));
        self.notices.iter().cloned().chain(unapproved).collect()
    }

    pub fn settings(&self) -> impl DoubleEndedIterator<Item = &Setting> {
        self.entries.iter().map(|entry| &entry.setting)
    }

    pub fn allows_network(&self) -> bool {
        self.settings().rfind(|each| matches!(each, Setting::AllowNetwork(_)))
            == Some(&Setting::AllowNetwork(true))
    }

    pub fn allows_binding(&self) -> bool {
        self.settings().rfind(|each| matches!(each, Setting::AllowBinding(_)))
            != Some(&Setting::AllowBinding(false))
    }

    /// The origin of the entry that allows the user's SSH agent, if one is in force.
    pub fn ssh_agent(&self) -> Option<&str> {
        let last = self.entries.iter().rfind(|entry| matches!(entry.setting, Setting::AllowSshAgent(_)))?;
        (last.setting == Setting::AllowSshAgent(true)).then_some(&last.origin)
    }

    /// The host's ports that the sandbox gets, each with its origin. A denial of `localhost` wins.
    pub fn host_ports(&self) -> BTreeMap<u16, &str> {
        let is_denied = |port: u16| {
            self.settings().any(
                |setting| matches!(setting, Setting::DenyDomain(pattern) if pattern.names_loopback(port)),
            )
        };
        let ports = self.entries.iter().filter_map(|entry| match entry.setting {
            Setting::HostPort(port) if !is_denied(port.get()) => Some((port.get(), entry.origin.as_str())),
            _ => None,
        });
        ports.collect()
    }

    /// Each name once. The entry that is read last wins.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let secrets = self.settings().filter_map(|setting| match setting {
            Setting::Secret(secret) => Some((&secret.name, secret)),
            _ => None,
        });
        BTreeMap::from_iter(secrets).into_values()
    }

    pub fn is_shadow(&self) -> bool {
        self.settings().rfind(|each| matches!(each, Setting::Mode(_))) == Some(&Setting::Mode(Mode::Shadow))
    }

    /// The limit in bytes, and its origin.
    pub fn memory_limit(&self) -> Option<(u64, &str)> {
        self.entries.iter().rev().find_map(|entry| match &entry.setting {
            Setting::MemoryLimit(size) => Some((size.bytes, entry.origin.as_str())),
            _ => None,
        })
    }

    /// The names of the host's environment variables that the sandbox gets.
    pub fn passed_variables(&self) -> impl Iterator<Item = &str> {
        self.settings().filter_map(|setting| match setting {
            Setting::PassVariable(name) => Some(name.0.as_str()),
            _ => None,
        })
    }

    /// The variables that the policy sets, each name once. The entry that is read last wins.
    pub fn set_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut variables = BTreeMap::new();
        for setting in self.settings() {
            if let Setting::SetVariable(variable) = setting {
                variables.insert(variable.name.as_str(), variable.value.as_str());
            }
        }
        variables.into_iter()
    }
}

/// Whoever approves a secret must see what the host would run for it.
fn describe_for_approval(setting: &Setting) -> String {
    match setting {
        Setting::Secret(Secret { command: Some(command), .. }) => format!("{setting}: {command}"),
        _ => setting.to_string(),
    }
}

/// One warning for all that a file has for other tools.
fn describe_ignored(file: &str, ignored: &[(usize, String)]) -> Option<String> {
    let (line, _) = ignored.first()?;
    let mut names: Vec<_> = ignored.iter().take(MAX_NAMED).map(|(_, name)| name.clone()).collect();
    names.extend((ignored.len() > MAX_NAMED).then(|| format!("{} more", ignored.len() - MAX_NAMED)));
    Some(match names.split_last()? {
        (only, []) => {
            format!("{file}:{line}: {only} belongs to another sandbox tool, and has no effect here.")
        }
        (last, rest) => {
            let rest = rest.join(", ");
            format!(
                "{file}:{line}: {rest} and {last} belong to another sandbox tool, and have no effect here."
            )
        }
    })
}

/// Whether it allows only what every sandbox has. Files written for other tools often do.
fn is_default_grant(setting: &Setting) -> bool {
    matches!(setting, Setting::AllowRead(_) | Setting::AllowWrite(_))
        && matches!(setting.path(), Some("." | "./" | "/dev/null"))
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
            policy.add_file(&file, file.read().unwrap(), folder.path(), trusted);
            policy.clone()
        };
        add(r#"{"memoryLimit": "2G", "network": {"allowNetwork": true, "allowLocalBinding": false}}"#, true);
        let narrowed = add(
            r#"{"memoryLimit": "1G", "network": {"allowNetwork": false}, "filesystem": {"allowWrite": ["."]}}"#,
            false,
        );
        assert!(narrowed.unapproved.is_empty());
        let wide = r#"{"memoryLimit": "8G", "mode": "shadow", "environment": {"pass": ["A"], "set": {"B": "c"}},
            "filesystem": {"allowRead": ["a"], "allowWrite": ["/b"], "denyRead": ["c"]},
            "network": {"allowNetwork": true, "allowLocalBinding": true, "allowedDomains": ["a.test"], "allowUnixSockets": ["/s"]}}"#;
        let scalars = |policy: &Policy| {
            (
                policy.memory_limit().unwrap().0 >> 30,
                policy.is_shadow(),
                policy.allows_network(),
                policy.allows_binding(),
            )
        };
        let refused = add(wide, false);
        assert_eq!(refused.unapproved[0].entries.len(), 10);
        assert!(refused.unapproved[0].entries.contains(&"environment.set B=c".into()));
        assert_eq!(refused.set_variables().count(), 0);
        assert_eq!(refused.entries.len(), narrowed.entries.len() + 1);
        assert_eq!(scalars(&refused), (1, false, false, false));
        assert_eq!(scalars(&add(wide, true)), (8, true, true, true));
        let later = add(r#"{"environment": {"set": {"A": "", "B": "d=$e"}}}"#, true);
        assert_eq!(later.set_variables().collect::<Vec<_>>(), [("A", ""), ("B", "d=$e")]);
    }
}
