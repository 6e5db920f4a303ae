//! What the user has approved. Approvals that outlast the session are lines of `approvals.jsonl` in
//! Pi's agent directory. The file is only appended to, so one Pi cannot lose another's entry.

use std::cell::RefCell;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::rc::Rc;

use pi_sbx_base::Problem;
use serde::{Deserialize, Serialize};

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApprovalScope {
    Session,
    Project,
    Always,
}

impl ApprovalScope {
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
    pub fn new(file: PathBuf, project: PathBuf) -> Self {
        Self { file, names: vec![project], session: Rc::default() }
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
        let project = match scope {
            ApprovalScope::Session => {
                self.session.borrow_mut().push(approval);
                return Ok(());
            }
            ApprovalScope::Project => Some(self.names[0].clone()),
            ApprovalScope::Always => None,
        };
        self.append(&Line { allow: approval, project }).map_err(|error| {
            let what = format!("The approval could not be saved in {} ({error}).", self.file.display());
            Problem::new(what, "Make that file writable, then approve again.").permanent()
        })
    }

    fn append(&self, line: &Line) -> io::Result<()> {
        fs::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        let mut file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&self.file)?;
        file.lock()?;
        // An editor or a crash may have left the last line without its end.
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        let opening = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{opening}{}\n", serde_json::to_string(line)?).as_bytes())?;
        file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_at_once_and_a_torn_line_lose_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("approvals.jsonl");
        fs::write(&file, "{\"allow\":{\"domain\":\"first.test\"}}\n{\"allow\":{\"dom").unwrap();
        let open = |project: &str| Approvals::new(file.clone(), project.into());
        std::thread::scope(|threads| {
            for (writer, scope) in
                [ApprovalScope::Always, ApprovalScope::Project].repeat(3).into_iter().enumerate()
            {
                threads.spawn(move || {
                    for each in 0..10 {
                        open("/a").add(Approval::Domain(format!("{writer}.{each}.test")), scope).unwrap();
                    }
                });
            }
        });
        let stored = open("/a").read();
        assert_eq!(["/a", "/b"].map(|project| stored.of(&[project.into()]).count()), [61, 31]);
        assert!(matches!(&stored.errors[..], [error] if error.contains("approvals.jsonl:2")));
    }
}
