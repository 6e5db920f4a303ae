//! What the user has approved. Lasting approvals are lines that are only ever appended to one file
//! in Pi's agent directory, so no update can lose another's entry.

use std::cell::RefCell;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::host::{Host, canonical};
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Consent {
    Domain(String),
    Read(String),
    Write(String),
    /// The SHA-256 of a policy file.
    Policy(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Session,
    Project,
    Always,
}

impl Scope {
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
    allow: Consent,
    /// With none, every project.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<PathBuf>,
}

pub type Session = Rc<RefCell<Vec<Consent>>>;

#[derive(Clone)]
pub struct Consents {
    pub file: PathBuf,
    project: PathBuf,
    session: Session,
}

#[derive(Default)]
pub struct Given {
    pub consents: Vec<(Consent, Scope)>,
    /// What could not be read grants nothing.
    pub faults: Vec<String>,
}

impl Consents {
    pub fn new(file: PathBuf, project: PathBuf, session: Session) -> Self {
        Self { file, project, session }
    }

    pub fn of(host: &Host) -> Self {
        Self::new(
            host.agent_dir.join("pi-sbx/approvals.jsonl"),
            canonical(&host.cwd),
            host.local.session.clone(),
        )
    }

    pub fn for_project(&self, project: &Path) -> Self {
        Self { project: project.into(), ..self.clone() }
    }

    /// Read anew each time, so that another Pi's approval counts, and so does a deleted line.
    pub fn given(&self) -> Given {
        let (mut given, file) = (Given::default(), self.file.display());
        let bytes = fs::read(&self.file).unwrap_or_else(|error| {
            let is_fault = error.kind() != io::ErrorKind::NotFound;
            given.faults.extend(
                is_fault.then(|| format!("{file} cannot be read ({error}), so its approvals do not count.")),
            );
            Vec::new()
        });
        let text = String::from_utf8_lossy(&bytes);
        let mut bad_lines = Vec::new();
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
            match serde_json::from_str(line) {
                Ok(Line { allow, project: None }) => given.consents.push((allow, Scope::Always)),
                Ok(Line { allow, project: Some(project) }) if project == self.project => {
                    given.consents.push((allow, Scope::Project));
                }
                Ok(_) => {}
                Err(_) => bad_lines.push(number),
            }
        }
        given.faults.extend(match bad_lines[..] {
            [] => None,
            [line] => Some(format!("{file}:{line} is not an approval. Mend or delete that line.")),
            [first, ref rest @ ..] => Some(format!(
                "{file}:{first} and {} later lines are not approvals. Mend or delete them.",
                rest.len()
            )),
        });
        given.consents.extend(self.session.borrow().iter().map(|consent| (consent.clone(), Scope::Session)));
        given
    }

    pub fn add(&self, consent: Consent, scope: Scope) -> Result<(), Problem> {
        if self.given().consents.contains(&(consent.clone(), scope)) {
            return Ok(());
        }
        if scope == Scope::Session {
            self.session.borrow_mut().push(consent);
            return Ok(());
        }
        let project = (scope == Scope::Project).then(|| self.project.clone());
        self.append(&Line { allow: consent, project }).map_err(|error| {
            let what = format!("The approval could not be saved in {} ({error}).", self.file.display());
            Problem::new(what, "Make that file writable, then approve again.").lasting()
        })
    }

    fn append(&self, line: &Line) -> io::Result<()> {
        fs::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
        let mut file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&self.file)?;
        file.lock()?;
        // An editor or a crash may have left the last line open.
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
        let open = |project: &str| Consents::new(file.clone(), project.into(), Session::default());
        std::thread::scope(|threads| {
            for (writer, scope) in [Scope::Always, Scope::Project].repeat(3).into_iter().enumerate() {
                threads.spawn(move || {
                    for each in 0..10 {
                        open("/a").add(Consent::Domain(format!("{writer}.{each}.test")), scope).unwrap();
                    }
                });
            }
        });
        let Given { consents, faults } = open("/a").given();
        assert_eq!((consents.len(), faults.len()), (61, 1));
        assert!(faults[0].contains("approvals.jsonl:2"));
        assert_eq!(open("/b").given().consents.len(), 31);
    }
}
