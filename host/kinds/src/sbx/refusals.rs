//! Finds out what sbx has refused, asks the user about it, and tells the model.
//!
//! A command's output only prompts the look. The sandbox wrote it, so each question comes from sbx's own lists.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use jiff::Timestamp;
use pi_sbx_base::{Answer, CallId};
use pi_sbx_policy::audit::Decision;
use pi_sbx_policy::domain::{Pattern, Target};

use super::cli::Cli;
use super::network::{ApprovalRequest, LogEntry, target_in};
use crate::kind::DomainPolicy;

/// How sbx's proxy begins its response.
const SIGNS: [&str; 2] = ["Approval required for ", "Blocked by network policy"];
/// The limits for one look, so that the sandbox cannot bury the user in dialogs or the model in notes.
const MAX_QUESTIONS: usize = 8;
const MAX_NOTES: usize = 20;
/// sbx may give its times in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// The command that has prompted a look.
pub struct Occasion<'a> {
    pub call: CallId,
    /// It is safe to print.
    pub command: &'a str,
    pub output: &'a str,
}

enum Refusal {
    /// With the id under which sbx waits for an answer, if it does.
    Unlisted(Option<String>),
    ByRule(String),
}

pub struct Refusals {
    cli: Rc<Cli>,
    sandbox: String,
    since: Timestamp,
    /// The requests and the log's entries of the last look.
    seen: BTreeSet<String>,
    /// What the user said no to. They are not asked again, since package managers retry many times.
    declined: BTreeSet<Target>,
}

pub fn has_sign(output: &str) -> bool {
    SIGNS.iter().any(|sign| output.contains(sign))
}

impl Refusals {
    pub fn new(cli: Rc<Cli>, sandbox: String) -> Self {
        let (seen, declined) = Default::default();
        Self { cli, sandbox, since: Timestamp::now() - CLOCK_SLACK, seen, declined }
    }

    pub async fn look(&mut self, occasion: Option<Occasion<'_>>) {
        let (requests, log) =
            join(self.cli.approval_requests(&self.sandbox), self.cli.log(&self.sandbox)).await;
        let is_understood = requests.is_some() && log.is_some();
        let (call, output) =
            occasion.as_ref().map_or((None, ""), |occasion| (Some(occasion.call), occasion.output));
        let refusals = self.take_new(requests.unwrap_or_default(), log.unwrap_or_default(), output);
        let frontend = self.cli.context.frontend.clone();
        if refusals.is_empty() && !is_understood && has_sign(output) {
            let advice = self.advice(output);
            frontend.warn(advice.clone());
            frontend.tell_model(advice, call);
        }
        let (count, mut questions) = (refusals.len(), 0);
        for (target, refusal) in refusals.into_iter().take(MAX_NOTES) {
            let allow = frontend.command(&format!("allow {target}"));
            let outcome = match refusal {
                Refusal::ByRule(reason) => format!("Its reason: {reason}. Do not work around this."),
                Refusal::Unlisted(_) if self.declined.contains(&target) => declined(&allow),
                Refusal::Unlisted(_) if questions == MAX_QUESTIONS => unanswered(&allow),
                Refusal::Unlisted(request) => {
                    questions += 1;
                    self.ask(&target, request, occasion.as_ref(), &allow).await
                }
            };
            frontend.tell_model(format!("sbx refused a connection to {target}. {outcome}"), call);
        }
        if count > MAX_NOTES {
            let log = self.cli.typed(&["policy", "log", &self.sandbox]);
            frontend.tell_model(
                format!("sbx refused {} more. The user can list them with {log}.", count - MAX_NOTES),
                call,
            );
        }
    }

    /// Records what has happened since the last look, and returns the refusals among it.
    fn take_new(
        &mut self,
        requests: Vec<ApprovalRequest>,
        log: Vec<LogEntry>,
        output: &str,
    ) -> BTreeMap<Target, Refusal> {
        let now = requests.iter().map(|request| &request.id).chain(log.iter().map(|entry| &entry.version));
        let seen = std::mem::replace(&mut self.seen, now.cloned().collect());
        let (audit, mut refusals) = (&self.cli.context.audit, BTreeMap::new());
        let is_named = |target: &Target| output.contains(&target.site.to_string());
        for entry in log {
            if seen.contains(&entry.version) || entry.last_seen.is_some_and(|time| time < self.since) {
                continue;
            }
            match entry.is_blocked {
                false => audit.network(&entry.target, Decision::Reached, None),
                true if entry.is_only_unlisted() => {
                    _ = refusals.insert(entry.target, Refusal::Unlisted(None))
                }
                true => _ = refusals.insert(entry.target, Refusal::ByRule(entry.reason)),
            }
        }
        for ApprovalRequest { id, target } in requests {
            if !seen.contains(&id) || refusals.contains_key(&target) || has_sign(output) && is_named(&target)
            {
                refusals.insert(target, Refusal::Unlisted(Some(id)));
            }
        }
        for (target, refusal) in &refusals {
            let reason =
                if let Refusal::ByRule(reason) = refusal { reason } else { "sbx has no rule that allows it" };
            audit.network(target, Decision::Refused, Some(reason));
        }
        refusals
    }

    /// Returns what the model is told of the answer.
    async fn ask(
        &mut self,
        target: &Target,
        request: Option<String>,
        occasion: Option<&Occasion<'_>>,
        allow: &str,
    ) -> String {
        let (cli, sandbox, pattern) = (&self.cli, &self.sandbox, Pattern::from(target.clone()));
        let origin =
            occasion.map(|occasion| format!("\nAfter the command: {}", occasion.command)).unwrap_or_default();
        let title = format!(
            "The sandbox wants to reach {target}. Allow it?{origin}\nsbx has refused it. It keeps a yes for {sandbox} until you revoke it."
        );
        let allowed = match (
            cli.context.frontend.choose(title, &[("No", false), ("Allow for this sandbox", true)]).await,
            request,
        ) {
            (Answer::Picked(true), Some(id)) => {
                cli.respond(&id, true).await.map(|()| cli.record_approval(sandbox, &pattern))
            }
            (Answer::Picked(true), None) => cli.allow(sandbox, &pattern).await,
            (Answer::Picked(false), request) => {
                self.declined.insert(target.clone());
                if let Some(id) = request {
                    cli.respond(&id, false).await.ok();
                }
                return declined(allow);
            }
            (Answer::Dismissed | Answer::CannotAsk, _) => return unanswered(allow),
        };
        match allowed {
            Ok(()) => "The user has now allowed it, so run the command again.".into(),
            Err(problem) => {
                cli.context.frontend.warn(problem.to_string());
                "The user wanted to allow it, but sbx did not take that. They have been told why.".into()
            }
        }
    }

    /// For a refusal of which only the output tells.
    fn advice(&self, output: &str) -> String {
        let line = SIGNS.iter().find_map(|sign| output.split_once(sign)?.1.lines().next());
        let list = self.cli.typed(&["policy", "approval", "ls"]);
        let what = "The command's output says that sbx refused a connection, and sbx's own answer was not understood.";
        match line.and_then(target_in) {
            Some(target) => {
                let allow = self.cli.allow_command(&self.sandbox, &target.into());
                format!("{what} On the host, {list} shows what waits, and {allow} allows it.")
            }
            None => format!("{what} On the host, {list} shows what waits."),
        }
    }
}

fn declined(allow: &str) -> String {
    format!("The user said no. They can change that with `{allow}`.")
}

fn unanswered(allow: &str) -> String {
    format!("The user has not allowed it. They can run `{allow}`.")
}
