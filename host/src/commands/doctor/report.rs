//! The doctor's findings, printed as they come or as JSON at the end.

use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::commands::print;
use crate::problem::{Problem, printable};

/// The worker's self-check reports in the same form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Passed,
    Failed,
    Warning,
    NotChecked,
    Note,
}

/// A step failed on which the rest depend.
pub struct Stopped;

pub struct Report {
    json: bool,
    checks: Vec<Check>,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, checks: Vec::new() }
    }

    pub fn say(&mut self, status: Status, name: &str, detail: &str) {
        self.add(Check { name: name.into(), status, detail: printable(detail), fix: None });
    }

    pub fn object(&mut self, status: Status, name: &str, problem: &Problem) {
        self.add(Check { name: name.into(), status, detail: problem.cause(), fix: Some(problem.fix()) });
    }

    /// Records a step's failure, or hands back its result.
    pub fn need<T>(&mut self, name: &str, outcome: Result<T, Problem>) -> Result<T, Stopped> {
        outcome.map_err(|problem| {
            self.object(Status::Failed, name, &problem);
            Stopped
        })
    }

    /// Records a step either way.
    pub fn step(&mut self, name: &str, outcome: Result<String, Problem>) -> Result<(), Stopped> {
        let detail = self.need(name, outcome)?;
        self.say(Status::Passed, name, &detail);
        Ok(())
    }

    pub fn finish(self) -> ExitCode {
        let failure = self.checks.iter().find(|check| check.status == Status::Failed);
        if self.json {
            print(format_args!(
                "{:#}",
                json!({ "ok": failure.is_none(), "firstFix": failure, "checks": self.checks })
            ));
        } else if let Some(Check { name, fix, .. }) = failure {
            print(format_args!("\nFix this first ({name}): {}", fix.as_deref().unwrap_or_default()));
        } else {
            print("\nPi's tools will work in this sandbox.");
        }
        if failure.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn add(&mut self, check: Check) {
        if !self.json {
            let mark = match check.status {
                Status::Passed => "ok",
                Status::Failed => "FAIL",
                Status::Warning => "warn",
                Status::NotChecked => "skip",
                Status::Note => "",
            };
            let advice = check.fix.as_ref().filter(|_| check.status == Status::Warning);
            let advice = advice.map(|fix| format!(" {fix}")).unwrap_or_default();
            print(format_args!("{mark:5} {:12} {}{advice}", check.name, check.detail));
        }
        self.checks.push(check);
    }
}
