//! The sandbox to use when nothing names one: `pi-sbx/defaults.json` in Pi's agent directory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use pi_sbx_base::Problem;
use pi_sbx_base::text::decode;
use serde::{Deserialize, Serialize};

use crate::locked;

const VERSION: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Stored {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<String>,
    #[serde(default)]
    projects: BTreeMap<PathBuf, String>,
    #[serde(default)]
    has_offered_built_in: bool,
}

/// The names are as `--sbx` takes them.
pub struct DefaultChoice {
    pub for_project: Option<String>,
    pub for_all: Option<String>,
    pub has_offered_built_in: bool,
}

impl DefaultChoice {
    pub fn name(self) -> Option<String> {
        self.for_project.or(self.for_all)
    }
}

pub struct Defaults {
    pub(crate) file: PathBuf,
    pub(crate) project: PathBuf,
}

impl Defaults {
    pub fn read(&self) -> Result<DefaultChoice, Problem> {
        let bytes = match fs::read(&self.file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(Vec::new())
            }
            read => read,
        };
        let mut stored =
            bytes.and_then(|bytes| parse(&bytes)).map_err(|error| self.problem("read", &error))?;
        Ok(DefaultChoice {
            for_project: stored.projects.remove(&self.project),
            for_all: stored.default,
            has_offered_built_in: stored.has_offered_built_in,
        })
    }

    /// `None` clears it.
    pub fn set(&self, name: Option<String>, is_for_project: bool) -> Result<(), Problem> {
        self.change(|stored| match (name, is_for_project) {
            (name, false) => stored.default = name,
            (Some(name), true) => _ = stored.projects.insert(self.project.clone(), name),
            (None, true) => _ = stored.projects.remove(&self.project),
        })
    }

    pub fn mark_offered(&self) -> Result<(), Problem> {
        self.change(|stored| stored.has_offered_built_in = true)
    }

    fn change(&self, edit: impl FnOnce(&mut Stored)) -> Result<(), Problem> {
        let change = |bytes: Vec<u8>| {
            let mut stored = parse(&bytes)?;
            edit(&mut stored);
            Ok((serde_json::to_string_pretty(&stored)? + "\n").into())
        };
        locked::rewrite(&self.file, change).map_err(|error| self.problem("changed", &error))
    }

    fn problem(&self, verb: &str, error: &io::Error) -> Problem {
        let what = format!("The default sandbox in {} cannot be {verb}: {error}.", self.file.display());
        Problem::new(what, "Correct that file, or delete it.").permanent()
    }
}

fn parse(bytes: &[u8]) -> io::Result<Stored> {
    // The first writer's lock makes an empty file.
    if bytes.is_empty() {
        return Ok(Stored { version: VERSION, ..Stored::default() });
    }
    match serde_json::from_str(&decode(bytes).0)? {
        stored @ Stored { version: VERSION, .. } => Ok(stored),
        Stored { version, .. } => {
            Err(io::Error::other(format!("it has version {version}, and this pi-sbx knows {VERSION}")))
        }
    }
}
