//! Finds a project's last session in the audit log.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use pi_sbx_base::{Problem, Project};
use serde::Deserialize;
use serde_json::Value;

use crate::identity::ProjectIdentity;

#[derive(Default)]
pub struct LoggedSession {
    pub file: PathBuf,
    /// As they were written, oldest first.
    pub records: Vec<Value>,
    /// The numbers of the file's lines that are no records.
    pub bad_lines: Vec<usize>,
}

#[derive(Deserialize)]
struct Heading {
    session: String,
    cwd: PathBuf,
}

/// The session with the project's latest record, unless `preferred` has one.
pub fn read_last_session(project: &Project, preferred: Option<&str>) -> Result<LoggedSession, Problem> {
    let file = super::file_of(project);
    match read(&file, project, preferred) {
        Ok((records, bad_lines)) => Ok(LoggedSession { file, records, bad_lines }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(LoggedSession { file, ..Default::default() })
        }
        Err(error) => Err(Problem::new(
            format!("{} cannot be read ({error}).", file.display()),
            "Make it a file that you can read.",
        )),
    }
}

/// It takes two passes, so that only one session is ever in memory.
fn read(file: &Path, project: &Project, preferred: Option<&str>) -> io::Result<(Vec<Value>, Vec<usize>)> {
    let root = ProjectIdentity::find(project).root;
    let mut known = HashMap::new();
    let mut is_ours = |cwd: PathBuf| {
        *known.entry(cwd).or_insert_with_key(|cwd| match cwd.is_dir() {
            true => ProjectIdentity::find(&Project::new(cwd.clone(), project.agent_dir.clone())).root == root,
            false => cwd.starts_with(&root),
        })
    };
    let lines = || File::open(file).map(|file| BufReader::new(file).split(b'\n'));
    let (mut last, mut bad_lines, mut records) = (None, Vec::new(), Vec::new());
    for (line, number) in lines()?.zip(1..) {
        match parse::<Heading>(&line?) {
            Some(Ok(_)) if preferred.is_some() && last.as_deref() == preferred => {}
            Some(Ok(Heading { session, cwd })) => last = is_ours(cwd).then_some(session).or(last),
            Some(Err(_)) => bad_lines.push(number),
            None => {}
        }
    }
    for line in lines()? {
        let line = line?;
        if let Some(Ok(Heading { session, cwd })) = parse(&line)
            && Some(session) == last
            && is_ours(cwd)
        {
            // Node writes a lone surrogate as an escape that is no valid text.
            let text = String::from_utf8_lossy(&line);
            records.extend(
                parse(&line)
                    .and_then(Result::ok)
                    .or_else(|| parse(text.replace("\\ud", "\\\\ud").as_bytes())?.ok()),
            );
        }
    }
    Ok((records, bad_lines))
}

/// `None` for a blank line.
fn parse<T: for<'a> Deserialize<'a>>(line: &[u8]) -> Option<serde_json::Result<T>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    (!line.is_empty()).then(|| serde_json::from_slice(line))
}
