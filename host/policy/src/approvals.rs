//! What the user has approved. Approvals that outlast the session are lines of `approvals.jsonl` in
//! Pi's agent directory. The file is changed under a lock, so one Pi cannot lose another's entry.

use std::cell::RefCell;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::SystemTime;
use std::{fmt, fs, io};

use pi_sbx_base::Problem;
use pi_sbx_base::text::{printable, short_command};
use serde::{Deserialize, Serialize};

use crate::audit::Audit;
use crate::locked;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Approval {
    Domain(String),
    Read(String),
    Write(String),
    /// The name by which the user allowed a path. It brings the symlinks on its way, and no access.
    Symlinks(String),
    /// The SHA-256 of a policy file.
    Policy(String),
    /// A port of the host's loopback, as raw TCP. A `Domain` of `localhost` is for the proxy alone.
    HostPort(NonZeroU16),
    /// That a sandbox on another machine may have such a port too.
    RemotePort {
        sandbox: String,
        port: u16,
    },
    SshAgent,
    /// The SHA-256 of a `subagents.json`.
    Agents(String),
    /// Another extension's tool that starts subagents.
    Tool(String),
    /// What a permission rule would ask about. It is given only for the session.
    #[serde(skip)]
    Call {
        role: String,
        permission: String,
        text: String,
        /// Whether more words may follow.
        is_prefix: bool,
    },
}

impl Approval {
    /// The tool or the permission that it is for, if any.
    pub fn tool(&self) -> Option<&str> {
        match self {
            Self::Tool(name) | Self::Call { permission: name, .. } => Some(name),
            _ => None,
        }
    }

    /// The calls that it covers, as a rule would name them. It is safe to print.
    pub fn call_text(&self) -> String {
        let tool = printable(self.tool().unwrap_or_default());
        match self {
            Self::Call { text, is_prefix, .. } if !text.is_empty() => {
                format!("{tool} `{}{}`", short_command(text), if *is_prefix { " *" } else { "" })
            }
            _ => tool,
        }
    }
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(pattern) => write!(f, "domain {pattern}"),
            Self::Read(path) => write!(f, "reading {path}"),
            Self::Write(path) => write!(f, "writing {path}"),
            Self::Symlinks(path) => write!(f, "the symlinks of {path}"),
            Self::Policy(digest) => write!(f, "the policy file with SHA-256 {digest}"),
            Self::HostPort(port) => write!(f, "host port {port}"),
            Self::RemotePort { sandbox, port } => write!(f, "host port {port} for {sandbox}"),
            Self::SshAgent => f.write_str("the SSH agent"),
            Self::Agents(digest) => write!(f, "the subagents.json with SHA-256 {digest}"),
            Self::Tool(name) => write!(f, "tool:{name}"),
            Self::Call { role, .. } => write!(f, "tool:{} for {role}", self.call_text()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalScope {
    Session,
    Project,
    Always,
}

impl ApprovalScope {
    /// The answers to a question for how long.
    pub const OPTIONS: [(&str, Option<Self>); 4] = [
        ("No", None),
        ("For this session", Some(Self::Session)),
        ("For this project", Some(Self::Project)),
        ("Always", Some(Self::Always)),
    ];

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Session => "for this session",
            Self::Project => "for this project",
            Self::Always => "always",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    allow: Approval,
    /// `None` stands for every project.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<PathBuf>,
}

/// One project's approvals. Clones share those that were given for the session.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) file: PathBuf,
    /// The names under which its approvals are stored. New ones go under the first.
    pub(crate) names: Vec<PathBuf>,
    session: Rc<RefCell<Vec<Approval>>>,
    pub audit: Rc<Audit>,
}

/// The approvals of all projects, at one moment.
pub(crate) struct Snapshot {
    lines: Vec<Line>,
    session: Vec<Approval>,
    /// Messages on what could not be read, and so allows nothing.
    pub errors: Vec<String>,
}

impl Snapshot {
    pub fn of(&self, names: &[PathBuf]) -> impl Iterator<Item = (&Approval, ApprovalScope)> {
        let stored = self.lines.iter().filter_map(move |line| match &line.project {
            None => Some((&line.allow, ApprovalScope::Always)),
            Some(own) if names.contains(own) => Some((&line.allow, ApprovalScope::Project)),
            Some(_) => None,
        });
        stored.chain(self.session.iter().map(|approval| (approval, ApprovalScope::Session)))
    }
}

impl Approvals {
    pub fn new(file: PathBuf, project: PathBuf, audit: Rc<Audit>) -> Self {
        Self { file, names: vec![project], session: Rc::default(), audit }
    }

    pub(crate) fn for_project(&self, names: Vec<PathBuf>) -> Self {
        Self { names, ..self.clone() }
    }

    /// The approved domain patterns. The file is read each time, so another Pi's approval counts at once.
    pub fn domains(&self) -> Vec<(String, ApprovalScope)> {
        let domain = |(approval, scope): (&Approval, _)| match approval {
            Approval::Domain(pattern) => Some((pattern.clone(), scope)),
            _ => None,
        };
        self.read().of(&self.names).filter_map(domain).collect()
    }

    /// All that count in this project.
    pub fn all(&self) -> Vec<(Approval, ApprovalScope)> {
        self.read().of(&self.names).map(|(approval, scope)| (approval.clone(), scope)).collect()
    }

    /// It changes when the file does.
    pub fn stamp(&self) -> Option<(u64, SystemTime)> {
        fs::metadata(&self.file).ok().and_then(|found| Some((found.len(), found.modified().ok()?)))
    }

    pub(crate) fn read(&self) -> Snapshot {
        let (file, mut errors) = (self.file.display(), Vec::new());
        let bytes = fs::read(&self.file).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                errors.push(format!("{file} cannot be read ({error}), so its approvals do not count."));
            }
            Vec::new()
        });
        let (mut lines, mut bad_lines) = (Vec::new(), Vec::new());
        for (text, number) in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().zip(1..)
        {
            match serde_json::from_str(text) {
                Ok(line) => lines.push(line),
                Err(_) if text.trim().is_empty() => {}
                Err(_) => bad_lines.push(number),
            }
        }
        match bad_lines[..] {
            [] => {}
            [line] => errors.push(format!("{file}:{line} is not an approval. Correct or delete that line.")),
            [first, ref rest @ ..] => errors.push(format!(
                "{file}:{first} and {} later lines are not approvals. Correct or delete them.",
                rest.len()
            )),
        }
        Snapshot { lines, session: self.session.borrow().clone(), errors }
    }

    pub fn add(&self, approval: Approval, scope: ApprovalScope) -> Result<(), Problem> {
        if self.read().of(&self.names).any(|known| known == (&approval, scope)) {
            return Ok(());
        }
        let subject = approval.to_string();
        match scope {
            ApprovalScope::Session => self.session.borrow_mut().push(approval),
            ApprovalScope::Project => {
                self.append(&Line { allow: approval, project: Some(self.names[0].clone()) })?
            }
            ApprovalScope::Always => self.append(&Line { allow: approval, project: None })?,
        }
        self.audit.approval(&subject, scope.phrase());
        Ok(())
    }

    /// Removes those that count in this project and match, and returns them. All other lines stay as they are.
    pub fn revoke(
        &self,
        matches: impl Fn(&Approval) -> bool,
    ) -> Result<Vec<(Approval, ApprovalScope)>, Problem> {
        let mut revoked = self.all();
        revoked.retain(|(approval, _)| matches(approval));
        let is_revoked = |text: &[u8]| {
            let line =
                serde_json::from_str::<Line>(String::from_utf8_lossy(text).trim_start_matches('\u{feff}'));
            line.is_ok_and(|line| {
                matches(&line.allow) && line.project.is_none_or(|own| self.names.contains(&own))
            })
        };
        if revoked.iter().any(|(_, scope)| *scope != ApprovalScope::Session) {
            let without = |all: Vec<u8>| {
                Ok(all
                    .split_inclusive(|byte| *byte == b'\n')
                    .filter(|line| !is_revoked(line))
                    .flatten()
                    .copied()
                    .collect())
            };
            locked::rewrite(&self.file, without).map_err(|error| {
                let what =
                    format!("The approval could not be removed from {} ({error}).", self.file.display());
                Problem::new(what, "Make that file and its folder writable, then revoke again.")
            })?;
        }
        self.session.borrow_mut().retain(|approval| !matches(approval));
        revoked.iter().for_each(|(approval, _)| self.audit.revocation(&approval.to_string()));
        Ok(revoked)
    }

    fn append(&self, line: &Line) -> Result<(), Problem> {
        let write = || locked::append(&self.file, &(serde_json::to_string(line)? + "\n"))?.sync_data();
        write().map_err(|error| {
            let what = format!("The approval could not be saved in {} ({error}).", self.file.display());
            Problem::new(what, "Make that file writable, then approve again.").permanent()
        })
    }
}

#[cfg(test)]
mod tests {
    use pi_sbx_base::{Project, Unattended};

    use super::*;

    #[test]
    fn writers_at_once_revocations_and_a_torn_line_lose_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("approvals.jsonl");
        fs::write(&file, "{\"allow\":{\"domain\":\"first.test\"}}\n{\"allow\":{\"dom").unwrap();
        let project = Project::new("/a".into(), folder.path().into());
        let audit = || Audit::new(&project, "one".into(), Rc::new(Unattended { command: "pi-sbx" }));
        let open = |project: &str| Approvals::new(file.clone(), project.into(), audit());
        std::thread::scope(|threads| {
            for (writer, scope) in
                [ApprovalScope::Always, ApprovalScope::Project].repeat(3).into_iter().enumerate()
            {
                threads.spawn(move || {
                    for each in 0..10 {
                        open("/a").add(Approval::Domain(format!("{writer}.{each}.test")), scope).unwrap();
                        let passing = Approval::Read(writer.to_string());
                        open("/a").add(passing.clone(), scope).unwrap();
                        assert_eq!(open("/a").revoke(|each| *each == passing).unwrap(), [(passing, scope)]);
                    }
                });
            }
        });
        let stored = open("/a").read();
        assert_eq!(["/a", "/b"].map(|project| stored.of(&[project.into()]).count()), [61, 31]);
        assert!(matches!(&stored.errors[..], [error] if error.contains("approvals.jsonl:2")));
    }
}
