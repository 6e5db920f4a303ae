//! The doctor's findings, printed as they come or as JSON at the end.

use std::process::ExitCode;

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_engine::checks::{Finding, Subject};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::stdout::print;

/// One line of the report. The worker's self-check reports in the same form.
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

    pub fn add(&mut self, status: Status, name: &str, detail: &str) {
        self.push(Check { name: name.into(), status, detail: printable(detail), fix: None });
    }

    pub fn add_problem(&mut self, status: Status, name: &str, problem: &Problem) {
        self.push(Check { name: name.into(), status, detail: problem.cause(), fix: Some(problem.fix()) });
    }

    pub fn add_finding(&mut self, finding: &Finding) {
        let name = match finding.subject {
            Subject::Credentials => "credentials",
            Subject::EngineSocket => "engine socket",
            Subject::Policy => "policy",
            Subject::Workspace => "workspace",
            Subject::Git => "git",
        };
        self.add_problem(
            if finding.may_be_intended { Status::Warning } else { Status::Failed },
            name,
            &finding.problem,
        );
    }

    /// Records a step's failure, or hands back its result.
    pub fn require<T>(&mut self, name: &str, outcome: Result<T, Problem>) -> Result<T, Stopped> {
        outcome.map_err(|problem| {
            self.add_problem(Status::Failed, name, &problem);
            Stopped
        })
    }

    /// Records a step either way.
    pub fn step(&mut self, name: &str, outcome: Result<String, Problem>) -> Result<(), Stopped> {
        let detail = self.require(name, outcome)?;
        self.add(Status::Passed, name, &detail);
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

    fn push(&mut self, check: Check) {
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
