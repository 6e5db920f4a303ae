//! The user's own client program, for the kinds that go through one.

use std::path::PathBuf;

use tokio::process::Command;

use super::Finding;
use crate::host::find_program;
use crate::problem::Problem;
use crate::process::QueryError;

pub struct Tool {
    pub name: &'static str,
    /// What it may say when it fails, and what to do then. The first that fits counts.
    pub fixes: &'static [(&'static str, &'static str)],
}

impl Tool {
    pub fn path(&self) -> Result<PathBuf, Problem> {
        find_program(self.name).ok_or_else(|| {
            Problem::new(
                format!("{} was not found on PATH.", self.name),
                "Install it, or choose another kind of sandbox.",
            )
        })
    }

    pub fn command(&self) -> Result<Command, Problem> {
        self.path().map(Command::new)
    }

    pub fn finding(&self) -> Finding {
        ("executable", self.path().map(|path| path.display().to_string()))
    }

    pub fn known_fix(&self, said: &str) -> Option<String> {
        let said = said.to_lowercase();
        self.fixes.iter().find(|(sign, _)| said.contains(&sign.to_lowercase())).map(|&(_, fix)| fix.into())
    }

    pub fn failure(&self, subcommand: &str, error: &QueryError) -> Problem {
        let command = format!("{} {subcommand}", self.name);
        let fix =
            self.known_fix(error.said()).unwrap_or_else(|| format!("Run `{command}` yourself to see why."));
        Problem::new(format!("`{command}` {error}."), fix).quoting(error.said())
    }

    pub fn nonsense(&self, subcommand: &str, output: &[u8]) -> Problem {
        Problem::new(
            format!("`{} {subcommand}` did not print the JSON that was expected.", self.name),
            "Run it yourself to see why.",
        )
        .quoting(&String::from_utf8_lossy(output))
    }
}

/// Whether a name can be neither an option nor anything to a shell, given the punctuation that it may have.
pub fn is_plain_name(name: &str, punctuation: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
