//! Decides on each request, and asks the user where the rules do not say.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::Shared;
use pi_sbx_base::{Answer, CallId, Frontend};
use pi_sbx_policy::audit;
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::{AddressDenial, Rules, Verdict, may_be_offered, restricted_range};
use pi_sbx_policy::{Approval, ApprovalScope, Approvals};
use tokio::sync::{Mutex, oneshot};
use tokio::task::JoinSet;

use crate::client::Client;
use crate::commands::{Commands, ShortAnswer, Source};
use crate::dialer::is_own;
use crate::question::{Permission, Subject};

/// The limit on open questions, so that the sandbox cannot bury the user in dialogs.
const MAX_QUESTIONS: usize = 8;
/// The addresses that one question shows. A name's further ones stay refused.
const MAX_OFFERED_ADDRESSES: usize = 8;
const MAX_WAIVED: usize = 200;

/// The addresses that may be dialled, or the reason for a refusal, as the model is told it.
type Decision = Result<Vec<IpAddr>, String>;

/// Dropping it withdraws the question.
struct Question {
    decision: Shared<oneshot::Receiver<Decision>>,
    _asking: JoinSet<()>,
}

/// A question lasts while a request waits for it, or its command runs: many clients give up and try
/// again, and that must not bring a new dialog each time.
struct OpenQuestion {
    question: Weak<Question>,
    held_by_command: Option<Rc<Question>>,
}

pub struct Gate {
    rules: Rules,
    approvals: Approvals,
    pub(crate) frontend: Rc<dyn Frontend>,
    commands: RefCell<Commands>,
    questions: RefCell<BTreeMap<(Option<CallId>, Subject), OpenQuestion>>,
    /// Held while a dialog is open. Its answer may settle the questions behind it.
    dialog: Mutex<()>,
    /// What the user said no to. They are not asked again, since package managers retry many times.
    declined: RefCell<BTreeSet<Target>>,
    waived: RefCell<BTreeMap<Target, String>>,
}

impl Gate {
    pub fn new(rules: Rules, approvals: Approvals, frontend: Rc<dyn Frontend>) -> Self {
        Self {
            rules,
            approvals,
            frontend,
            commands: RefCell::default(),
            questions: RefCell::default(),
            dialog: Mutex::default(),
            declined: RefCell::default(),
            waived: RefCell::default(),
        }
    }

    pub fn begin_command(&self, call: CallId, text: &str) {
        self.commands.borrow_mut().begin(call, text);
    }

    /// Explains the questions that the command got no answer to. That note still joins its result.
    pub fn end_command(&self, call: CallId, has_timed_out: bool) {
        let source = self.commands.borrow().source(Some(call));
        self.commands.borrow_mut().end(call);
        let mut unanswered = Vec::new();
        for ((own, subject), open) in self.questions.borrow_mut().iter_mut() {
            if *own == Some(call) && open.held_by_command.take().is_some() {
                unanswered.push(subject.clone());
            }
        }
        for subject in &unanswered {
            self.record(
                &subject.target,
                audit::Decision::Refused,
                Some("the command ended before the user answered"),
            );
        }
        let (Source::Running(name), Some(first)) = (source, unanswered.first()) else { return };
        let targets: Vec<_> = unanswered.iter().map(|subject| subject.target.to_string()).collect();
        let (targets, allow) = (targets.join(", "), self.allow_command(first));
        let event = if has_timed_out { "timed out" } else { "ended" };
        let note = format!(
            "The command {event} while the sandbox waited for the user to answer whether it may reach {targets}. \
             Running it again asks again, or the user can run `{allow}`."
        );
        self.frontend.tell_model(note, Some(call));
        if has_timed_out {
            self.frontend.warn(format!(
                "`{name}` timed out while it waited for your answer on reaching {targets}. `{allow}` allows that."
            ));
        }
    }

    /// What shadow mode has let pass, each with the reason why it would have been refused.
    pub fn waived(&self) -> BTreeMap<Target, String> {
        self.waived.borrow().clone()
    }

    pub(crate) fn record(&self, target: &Target, decision: audit::Decision, reason: Option<&str>) {
        self.approvals.audit.network(target, decision, reason);
    }

    /// Gives the model a note on a client's request. On a later command's result, it says whose it is.
    pub(crate) async fn explain(&self, text: &str, client: &dyn Client) {
        let call = client.find_call().await;
        let source = self.commands.borrow().source(call);
        let origin = match source {
            Source::Running(_) => return self.frontend.tell_model(text.into(), call),
            Source::Job(Some(name)) => format!("a background job of an earlier command, `{name}`"),
            Source::Job(None) => "a background job of an earlier command".into(),
            Source::Unknown => "a process that could not be traced to a command".into(),
        };
        // A client that has left never met the failure, so there is nothing to explain.
        if !client.has_left(Instant::now()).await {
            self.frontend.tell_model(format!("{text} That request came from {origin}."), None);
        }
    }

    /// The policy's rules, with what has been approved by now.
    pub(crate) fn current_rules(&self) -> Rules {
        self.rules.clone().with_approved(&self.approvals)
    }

    /// Decides on a request by its name, before any lookup.
    pub(crate) async fn admit(
        self: &Rc<Self>,
        target: &Target,
        rules: &Rules,
        client: &dyn Client,
    ) -> Result<(), String> {
        let verdict = rules.judge(target);
        // No dialog offers a bare address that is not public, and shadow mode waives no rule for one.
        let restricted =
            target.fixed_addresses().into_iter().find(|address| restricted_range(*address).is_some());
        match (verdict, restricted) {
            (Verdict::Allowed, _) => Ok(()),
            (Verdict::Denied { reason }, Some(_)) => Err(reason),
            (Verdict::Unlisted, Some(address)) => match rules.address_denial(address, target.port, false) {
                Some(denial) => Err(denial.explain(&*self.frontend)),
                None => Ok(()),
            },
            (Verdict::Denied { reason }, None) if rules.is_shadow => {
                self.record_waiver(target, &reason);
                Ok(())
            }
            (Verdict::Denied { reason }, None) => Err(reason),
            (Verdict::Unlisted, None) if rules.is_shadow => {
                self.record_waiver(target, "it is not in allowedDomains");
                Ok(())
            }
            (Verdict::Unlisted, None) => {
                let subject = Subject { target: target.clone(), addresses: Vec::new() };
                self.consult(subject, rules, client).await.map(drop)
            }
        }
    }

    /// Decides on the addresses of an admitted name. It is a refusal if there are some, and none passes.
    pub(crate) async fn admit_addresses(
        self: &Rc<Self>,
        target: &Target,
        found: &[IpAddr],
        rules: &Rules,
        client: &dyn Client,
    ) -> Decision {
        let (mut passed, mut offered, mut refusal) = (Vec::new(), BTreeSet::new(), None);
        for address in found.iter().map(|address| address.to_canonical()) {
            let is_own = restricted_range(address).is_none() && is_own(address);
            if let Some(denial) = rules.address_denial(address, target.port, is_own) {
                if matches!(denial, AddressDenial::Restricted { .. }) && may_be_offered(address) {
                    offered.insert(address);
                }
                refusal.get_or_insert(denial.explain(&*self.frontend));
                continue;
            }
            // Only shadow mode lets a denied address get this far.
            if let Some(reason) = rules.denies_address(address, target.port) {
                self.record_waiver(target, reason);
            }
            passed.push(address);
        }
        let Some(refusal) = refusal.filter(|_| passed.is_empty()) else { return Ok(passed) };
        let is_denied = matches!(rules.judge(target), Verdict::Denied { .. });
        if offered.is_empty() || is_denied || !target.fixed_addresses().is_empty() {
            return Err(refusal);
        }
        let addresses = offered.into_iter().take(MAX_OFFERED_ADDRESSES).collect();
        self.consult(Subject { target: target.clone(), addresses }, rules, client).await
    }

    fn record_waiver(&self, target: &Target, reason: &str) {
        let mut waived = self.waived.borrow_mut();
        if waived.len() < MAX_WAIVED && !waived.contains_key(target) {
            let last = if waived.len() + 1 == MAX_WAIVED { " No more will be reported." } else { "" };
            self.frontend.warn(format!(
                "Shadow mode let the sandbox reach {target}. Enforce would stop it: {reason}.{last}"
            ));
            waived.insert(target.clone(), reason.into());
        }
    }

    /// Gets the user's decision: an earlier one, or the answer that all of a command's requests share.
    async fn consult(self: &Rc<Self>, subject: Subject, rules: &Rules, client: &dyn Client) -> Decision {
        let call = client.find_call().await;
        if let Some(decision) = self.earlier_decision(call, &subject, rules.clone()) {
            return decision;
        }
        let question = self.open_question(call, subject)?;
        let addresses =
            question.decision.clone().await.expect("asking goes on while the question is held")?;
        if client.has_left(Instant::now()).await {
            // Its request must not go out now. The watch on the client ends the connection.
            pending::<()>().await;
        }
        Ok(addresses)
    }

    fn earlier_decision(
        &self,
        call: Option<CallId>,
        subject: &Subject,
        mut rules: Rules,
    ) -> Option<Decision> {
        let (commands, Subject { target, addresses }) = (self.commands.borrow(), subject);
        commands.widen(call, &mut rules);
        let is_listed = |address: &IpAddr| rules.address_denial(*address, target.port, false).is_none();
        let listed: Vec<_> = addresses.iter().copied().filter(is_listed).collect();
        if !listed.is_empty() || addresses.is_empty() && rules.judge(target) == Verdict::Allowed {
            Some(Ok(listed))
        } else if self.declined.borrow().contains(&subject.missing_entry()) {
            Some(Err(self.declined_reason(subject)))
        } else {
            commands.has_dismissed(call, &subject.missing_entry()).then(|| Err(dismissed_reason(subject)))
        }
    }

    fn open_question(
        self: &Rc<Self>,
        call: Option<CallId>,
        subject: Subject,
    ) -> Result<Rc<Question>, String> {
        let mut questions = self.questions.borrow_mut();
        questions.retain(|_, open| open.question.strong_count() > 0);
        let key = (call, subject.clone());
        if let Some(question) = questions.get(&key).and_then(|open| open.question.upgrade()) {
            return Ok(question);
        }
        if questions.len() >= MAX_QUESTIONS {
            return Err(format!(
                "{}, and {MAX_QUESTIONS} questions already wait for the user",
                subject.obstacle()
            ));
        }
        let (gate, (sender, decision), mut asking) = (self.clone(), oneshot::channel(), JoinSet::new());
        asking.spawn_local(async move {
            sender.send(gate.ask(call, &subject).await).ok();
            gate.questions.borrow_mut().remove(&(call, subject));
        });
        let question = Rc::new(Question { decision: decision.shared(), _asking: asking });
        let is_running = matches!(self.commands.borrow().source(call), Source::Running(_));
        let held_by_command = is_running.then(|| question.clone());
        questions.insert(key, OpenQuestion { question: Rc::downgrade(&question), held_by_command });
        Ok(question)
    }

    async fn ask(&self, call: Option<CallId>, subject: &Subject) -> Decision {
        let _dialog = self.dialog.lock().await;
        if let Some(decision) = self.earlier_decision(call, subject, self.current_rules()) {
            return decision;
        }
        let source = self.commands.borrow().source(call);
        let keep = |answer| self.commands.borrow_mut().keep(call, &source, answer);
        match self.frontend.choose(subject.title(&source), subject.options(&source)).await {
            Answer::Picked(Permission::Once) => {
                for pattern in subject.patterns() {
                    self.approvals.audit.approval(&Approval::Domain(pattern.to_string()).to_string(), "once");
                }
                keep(ShortAnswer::Allowed(subject.patterns()))
            }
            Answer::Picked(Permission::AnyDomain) => {
                self.approvals.audit.approval("any public domain", "for one command");
                keep(ShortAnswer::AllowedAnyDomain)
            }
            Answer::Picked(Permission::Remember(scope)) => self.remember(subject, scope),
            Answer::Picked(Permission::No) => {
                self.declined.borrow_mut().insert(subject.missing_entry());
                return Err(self.declined_reason(subject));
            }
            Answer::Dismissed => {
                keep(ShortAnswer::Dismissed(subject.missing_entry()));
                return Err(dismissed_reason(subject));
            }
            Answer::CannotAsk => {
                let place = if subject.addresses.is_empty() { "of" } else { "in" };
                let obstacle = subject.obstacle();
                return Err(format!("{obstacle} {place} sandbox.json, and there is no way to ask the user"));
            }
        }
        Ok(subject.addresses.clone())
    }

    fn remember(&self, subject: &Subject, mut scope: ApprovalScope) {
        for pattern in subject.patterns() {
            let approval = Approval::Domain(pattern.to_string());
            if let Err(problem) = self.approvals.add(approval.clone(), scope) {
                self.frontend.warn(format!("{problem} Until then it counts for this session."));
                scope = ApprovalScope::Session;
                self.approvals.add(approval, scope).ok();
            }
        }
    }

    fn declined_reason(&self, subject: &Subject) -> String {
        let obstacle =
            if subject.addresses.is_empty() { String::new() } else { subject.obstacle() + ", and " };
        format!("{obstacle}the user said no. They can change that with `{}`", self.allow_command(subject))
    }

    fn allow_command(&self, subject: &Subject) -> String {
        self.frontend.command(&format!("allow {}", subject.missing_entry()))
    }
}

fn dismissed_reason(subject: &Subject) -> String {
    format!("{}, and the user dismissed the question", subject.obstacle())
}
