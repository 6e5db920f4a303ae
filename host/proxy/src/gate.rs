//! Decides on each request, and asks the user where the rules do not say.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};
use pi_sbx_base::{Answer, CallId, Frontend};
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::{Rules, Verdict, restricted_range};
use pi_sbx_policy::{Approval, ApprovalScope, Approvals};

#[derive(Clone, Copy)]
enum Permission {
    No,
    Once,
    Remember(ApprovalScope),
}

const OPTIONS: [(&str, Permission); 5] = [
    ("No", Permission::No),
    ("Allow once", Permission::Once),
    ("Allow for this session", Permission::Remember(ApprovalScope::Session)),
    ("Allow for this project", Permission::Remember(ApprovalScope::Project)),
    ("Always allow", Permission::Remember(ApprovalScope::Always)),
];
/// The limit on open questions, so that the sandbox cannot bury the user in dialogs.
const MAX_QUESTIONS: usize = 8;
const MAX_WAIVED: usize = 200;

/// The error is the reason for a refusal, as the model is told it.
type Decision = Result<(), String>;

pub struct Gate {
    rules: Rules,
    approvals: Approvals,
    pub(crate) frontend: Rc<dyn Frontend>,
    /// The open questions. Each lasts while a request waits for it, and all that wait get its answer.
    questions: RefCell<BTreeMap<Target, WeakShared<LocalBoxFuture<'static, Decision>>>>,
    /// What the user said no to. They are not asked again, since package managers retry many times.
    declined: RefCell<BTreeSet<Target>>,
    waived: RefCell<BTreeMap<Target, String>>,
    /// The text of each running command.
    commands: RefCell<BTreeMap<CallId, String>>,
}

impl Gate {
    pub fn new(rules: Rules, approvals: Approvals, frontend: Rc<dyn Frontend>) -> Self {
        Self {
            rules,
            approvals,
            frontend,
            questions: RefCell::default(),
            declined: RefCell::default(),
            waived: RefCell::default(),
            commands: RefCell::default(),
        }
    }

    pub fn begin_command(&self, call: CallId, text: &str) {
        self.commands.borrow_mut().insert(call, text.into());
    }

    /// A note that is given here still joins the command's result.
    pub fn end_command(&self, call: CallId, _has_timed_out: bool) {
        self.commands.borrow_mut().remove(&call);
    }

    /// What shadow mode has let pass, each with the reason why it would have been refused.
    pub fn waived(&self) -> BTreeMap<Target, String> {
        self.waived.borrow().clone()
    }

    /// The policy's rules, with what has been approved by now.
    pub(crate) fn current_rules(&self) -> Rules {
        let mut rules = self.rules.clone();
        rules.allowed.extend(self.approvals.domains().iter().filter_map(|(pattern, _)| pattern.parse().ok()));
        rules
    }

    pub(crate) async fn admit(self: &Rc<Self>, target: &Target, rules: &Rules) -> Decision {
        let verdict = rules.judge(target);
        // No dialog offers an address that is not public, and shadow mode waives no rule for one.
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
            (Verdict::Unlisted, None) => self.ask_once(target).await,
        }
    }

    pub(crate) fn record_waiver(&self, target: &Target, reason: &str) {
        let mut waived = self.waived.borrow_mut();
        if waived.len() < MAX_WAIVED && !waived.contains_key(target) {
            let last = if waived.len() + 1 == MAX_WAIVED { " No more will be reported." } else { "" };
            self.frontend.warn(format!(
                "Shadow mode waived a rule for {target}. Enforce would stop it: {reason}.{last}"
            ));
            waived.insert(target.clone(), reason.into());
        }
    }

    async fn ask_once(self: &Rc<Self>, target: &Target) -> Decision {
        if self.declined.borrow().contains(target) {
            return Err(self.declined_reason(target));
        }
        let question = {
            let mut questions = self.questions.borrow_mut();
            questions.retain(|_, question| question.upgrade().is_some());
            match questions.get(target).and_then(WeakShared::upgrade) {
                Some(question) => question,
                None if questions.len() >= MAX_QUESTIONS => {
                    return Err(format!(
                        "it is not in allowedDomains, and {MAX_QUESTIONS} questions already wait for the user"
                    ));
                }
                None => {
                    let question = self.clone().ask(target.clone()).boxed_local().shared();
                    questions.extend(question.downgrade().map(|weak| (target.clone(), weak)));
                    question
                }
            }
        };
        question.await
    }

    async fn ask(self: Rc<Self>, target: Target) -> Decision {
        let answer =
            self.frontend.choose(format!("The sandbox wants to reach {target}. Allow it?"), &OPTIONS).await;
        self.questions.borrow_mut().remove(&target);
        match answer {
            Answer::Picked(Permission::Once) => Ok(()),
            Answer::Picked(Permission::Remember(scope)) => {
                self.remember(&target, scope);
                Ok(())
            }
            Answer::Picked(Permission::No) => {
                self.declined.borrow_mut().insert(target.clone());
                Err(self.declined_reason(&target))
            }
            Answer::Dismissed => {
                Err("it is not in allowedDomains, and the user dismissed the question".into())
            }
            Answer::CannotAsk => {
                Err("it is not in allowedDomains of sandbox.json, and there is no way to ask the user".into())
            }
        }
    }

    fn remember(&self, target: &Target, scope: ApprovalScope) {
        let approval = Approval::Domain(target.to_string());
        if let Err(problem) = self.approvals.add(approval.clone(), scope) {
            self.frontend.warn(format!("{problem} Until then it counts for this session."));
            self.approvals.add(approval, ApprovalScope::Session).ok();
        }
    }

    fn declined_reason(&self, target: &Target) -> String {
        let command = self.frontend.command(&format!("allow {target}"));
        format!("the user said no. They can change that with `{command}`")
    }
}
