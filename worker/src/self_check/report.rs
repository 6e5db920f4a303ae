//! The findings of a self-check, as lines or as JSON.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    Passed,
    Failed,
    Warning,
    NotChecked,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    status: CheckStatus,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<&'static str>,
}

impl Check {
    pub fn passed(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: CheckStatus::Passed, detail: detail.into(), fix: None }
    }

    pub fn failed(name: &'static str, detail: impl Into<String>, fix: &'static str) -> Self {
        Self { name, status: CheckStatus::Failed, detail: detail.into(), fix: Some(fix) }
    }

    pub fn warning(name: &'static str, detail: impl Into<String>, fix: &'static str) -> Self {
        Self { name, status: CheckStatus::Warning, detail: detail.into(), fix: Some(fix) }
    }

    pub fn not_checked(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: CheckStatus::NotChecked, detail: detail.into(), fix: None }
    }
}

#[derive(Serialize)]
pub struct SelfCheckReport {
    pub ok: bool,
    checks: Vec<Check>,
}

impl SelfCheckReport {
    pub(super) fn new(checks: Vec<Check>) -> Self {
        Self { ok: checks.iter().all(|check| check.status != CheckStatus::Failed), checks }
    }
}

impl fmt::Display for SelfCheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, status, detail, fix } in &self.checks {
            let status = match status {
                CheckStatus::Passed => "passed",
                CheckStatus::Failed => "FAILED",
                CheckStatus::Warning => "warning",
                CheckStatus::NotChecked => "not checked",
            };
            let fix = fix.map(|fix| format!(". Fix: {fix}")).unwrap_or_default();
            writeln!(f, "{status:<11}  {name:<18}  {}{fix}", detail.replace(char::is_control, " "))?;
        }
        writeln!(f, "\nThis image {} serve pi-sbx.", if self.ok { "will" } else { "will not" })
    }
}
