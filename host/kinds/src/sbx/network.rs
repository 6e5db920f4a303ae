//! `sbx policy`. Each command that changes a rule names the sandbox, since without that the rule would be global.

use pi_sbx_base::Problem;
use pi_sbx_base::text::{is_plain_name, printable, shell_word};
use pi_sbx_policy::domain::{Pattern, Site, Target};
use serde_json::Value;

use super::cli::Cli;
use super::listing::first_value;
use crate::kind::{DomainPolicy, Pending};

/// sbx's reason for a refusal that an allow rule would end.
const UNLISTED: [&str; 2] = ["default deny", "approval"];

/// A request that waits for the user's answer.
pub struct ApprovalRequest {
    pub id: String,
    pub target: Target,
}

/// All of a sandbox's requests for one target that had one outcome.
pub struct LogEntry {
    pub target: Target,
    pub is_blocked: bool,
    pub reason: String,
    pub last_seen: Option<jiff::Timestamp>,
    /// It differs once there has been another such request.
    pub version: String,
}

impl LogEntry {
    pub fn is_only_unlisted(&self) -> bool {
        self.reason.is_empty() || UNLISTED.iter().any(|words| self.reason.to_lowercase().contains(words))
    }
}

impl Cli {
    /// Like [`Self::log`], it returns `None` for a failure, or an answer of an unexpected shape.
    pub async fn approval_requests(&self, sandbox: &str) -> Option<Vec<ApprovalRequest>> {
        parse_approval_requests(&self.json(&["policy", "approval", "ls", "--json"]).await?, sandbox)
    }

    pub async fn log(&self, sandbox: &str) -> Option<Vec<LogEntry>> {
        parse_log(&self.json(&["policy", "log", sandbox, "--json"]).await?, sandbox)
    }

    pub async fn respond(&self, request: &str, is_allowed: bool) -> Result<(), Problem> {
        let option = if is_allowed { "allow" } else { "dismiss" };
        self.run(&["policy", "approval", "respond", request, "--option", option]).await.map(drop)
    }

    pub fn record_approval(&self, sandbox: &str, pattern: &Pattern) {
        self.context.audit.approval(&format!("domain {pattern}"), &format!("for sandbox {sandbox}"));
    }

    /// The command that allows a domain, as the user would type it.
    pub fn allow_command(&self, sandbox: &str, pattern: &Pattern) -> String {
        self.typed(&allow_arguments(sandbox, &resource(pattern)))
    }

    async fn json(&self, arguments: &[&str]) -> Option<Value> {
        first_value(&self.query(arguments).await.ok()?)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, Problem> {
        let fix = || format!("Type it yourself to see more: {}", self.typed(arguments));
        self.query(arguments).await.map_err(|problem| problem.with_fix(fix()))
    }

    pub fn typed(&self, arguments: &[&str]) -> String {
        let word =
            |word: &&str| if is_plain_name(word, "-_.:") { word.to_string() } else { shell_word(word) };
        self.with_command_name(&format!("`sbx {}`", arguments.iter().map(word).collect::<Vec<_>>().join(" ")))
    }
}

impl DomainPolicy for Cli {
    fn describe<'a>(&'a self, sandbox: &'a str) -> Pending<'a, String> {
        Box::pin(async move {
            let output = self.run(&["policy", "ls", sandbox]).await?;
            let text = String::from_utf8_lossy(&output);
            Ok(text
                .trim()
                .lines()
                .map(|line| printable(&line.replace('\t', "  ")))
                .collect::<Vec<_>>()
                .join("\n"))
        })
    }

    fn allow<'a>(&'a self, sandbox: &'a str, pattern: &'a Pattern) -> Pending<'a, ()> {
        Box::pin(async move {
            self.run(&allow_arguments(sandbox, &resource(pattern))).await?;
            self.record_approval(sandbox, pattern);
            Ok(())
        })
    }

    fn revoke<'a>(&'a self, sandbox: &'a str, pattern: &'a Pattern) -> Pending<'a, ()> {
        Box::pin(async move {
            self.run(&[
                "policy",
                "rm",
                "network",
                "--sandbox",
                sandbox,
                "--resource",
                &resource(pattern),
                "--force",
            ])
            .await?;
            self.context.audit.revocation(&format!("domain {pattern} for sandbox {sandbox}"));
            Ok(())
        })
    }
}

fn allow_arguments<'a>(sandbox: &'a str, resource: &'a str) -> [&'a str; 6] {
    ["policy", "allow", "network", "--sandbox", sandbox, resource]
}

/// In sbx, `*` stands for one label, and `**` for any number.
fn resource(pattern: &Pattern) -> String {
    pattern.to_string().replace('*', "**")
}

/// The first `host:port` in a text, or else its only word as a domain.
pub fn target_in(text: &str) -> Option<Target> {
    let target = |word: &str| word.trim_end_matches(['.', ',', '?']).parse::<Pattern>().ok()?.example();
    let is_option = |target: &Target| matches!(&target.site, Site::Name(name) if name.starts_with('-'));
    let mut words = text.split_whitespace().filter(|word| word.contains(':')).chain([text.trim()]);
    words.find_map(target).filter(|target| !is_option(target))
}

fn parse_approval_requests(answer: &Value, sandbox: &str) -> Option<Vec<ApprovalRequest>> {
    let mut requests = Vec::new();
    for row in answer.as_array()? {
        if row["sandbox_name"].as_str()? == sandbox {
            let id = row["id"].as_str().filter(|id| is_plain_name(id, "-_.:"))?.into();
            let target = ["title", "detail"].iter().find_map(|key| target_in(row[key].as_str()?))?;
            requests.push(ApprovalRequest { id, target });
        }
    }
    Some(requests)
}

fn parse_log(answer: &Value, sandbox: &str) -> Option<Vec<LogEntry>> {
    let (mut entries, mut is_log) = (Vec::new(), false);
    for (key, is_blocked) in
        [("blocked_hosts", true), ("blocked", true), ("allowed_hosts", false), ("allowed", false)]
    {
        let Some(list) = answer.get(key) else { continue };
        is_log |= is_blocked;
        let rows = if list.is_null() { &[][..] } else { list.as_array()? };
        for row in rows.iter().filter(|row| row["vm_name"].as_str().is_none_or(|name| name == sandbox)) {
            // The sandbox chooses what it asks for, so one odd name must not hide the others.
            let Some(target) = target_in(row["host"].as_str()?) else { continue };
            let reason =
                ["reason", "rule"].iter().find_map(|key| row[key].as_str().filter(|text| !text.is_empty()));
            let reason = format!("{:.200}", printable(reason.unwrap_or_default()));
            let last_seen = row["last_seen"].as_str().and_then(|time| time.parse().ok());
            entries.push(LogEntry { target, is_blocked, reason, last_seen, version: row.to_string() });
        }
    }
    is_log.then_some(entries)
}
