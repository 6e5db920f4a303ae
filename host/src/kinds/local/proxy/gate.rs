//! Decides on each request, and asks the user where the rules do not say.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, WeakShared};

use super::rules::{Rules, Verdict, restriction};
use crate::kinds::local::consents::{Consent, Consents, Scope};
use crate::link::{RequestId, UserAnswer};
use crate::policy::pattern::Target;
use crate::user::User;

/// Refusing comes first, so that a key pressed for something else allows nothing.
const OPTIONS: [&str; 5] =
    ["No", "Allow once", "Allow for this session", "Allow for this project", "Always allow"];
/// So that the sandbox cannot bury the user in dialogs.
const MAX_QUESTIONS: usize = 8;
const MAX_REPORTS: usize = 200;

/// Why not, for the model.
type Decision = Result<(), String>;

pub struct Gate {
    rules: Rules,
    consents: Consents,
    user: User,
    /// A question lasts while a request waits for it, and all that wait get its answer.
    questions: RefCell<BTreeMap<Target, WeakShared<LocalBoxFuture<'static, Decision>>>>,
    declined: RefCell<BTreeSet<Target>>,
    /// What shadow mode let pass, and why it would have been refused.
    pub reports: RefCell<BTreeMap<Target, String>>,
}

impl Gate {
    pub fn new(rules: Rules, consents: Consents, user: User) -> Self {
        Self {
            rules,
            consents,
            user,
            questions: RefCell::default(),
            declined: RefCell::default(),
            reports: RefCell::default(),
        }
    }

    /// The policy's, and what has been approved by now.
    pub fn rules(&self) -> Rules {
        let mut rules = self.rules.clone();
        for (consent, _) in self.consents.given().consents {
            if let Consent::Domain(text) = consent {
                rules.allowed.extend(text.parse().ok());
            }
        }
        rules
    }

    pub async fn admit(self: &Rc<Self>, target: &Target, rules: &Rules) -> Decision {
        // No dialog offers these: the user must name them.
        let is_restricted =
            target.fixed_addresses().first().is_some_and(|address| restriction(*address).is_some());
        let why = match rules.judge(target) {
            Verdict::Allowed => return Ok(()),
            Verdict::Denied(why) if !rules.is_shadow || is_restricted => return Err(why),
            Verdict::Denied(why) => why,
            Verdict::Unlisted if is_restricted => {
                return rules
                    .against_address(target.fixed_addresses()[0], target.port, false)
                    .map_or(Ok(()), Err);
            }
            Verdict::Unlisted if rules.is_shadow => "it is not in allowedDomains".into(),
            Verdict::Unlisted => return self.ask_once(target).await,
        };
        self.report(target, why);
        Ok(())
    }

    pub fn report(&self, target: &Target, why: String) {
        let mut reports = self.reports.borrow_mut();
        if reports.len() < MAX_REPORTS && !reports.contains_key(target) {
            let last = if reports.len() + 1 == MAX_REPORTS { " No more will be reported." } else { "" };
            self.user
                .warn(format!("Shadow mode waived a rule for {target}. Enforce would stop it: {why}.{last}"));
            reports.insert(target.clone(), why);
        }
    }

    pub fn tell_model(&self, text: String, call: Option<RequestId>) {
        self.user.tell_model(text, call);
    }

    async fn ask_once(self: &Rc<Self>, target: &Target) -> Decision {
        if self.declined.borrow().contains(target) {
            return Err(declined(target));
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
        let answer = self.user.ask(format!("The sandbox wants to reach {target}. Allow it?"), &OPTIONS).await;
        self.questions.borrow_mut().remove(&target);
        let scope = match answer {
            UserAnswer::Picked(1) => return Ok(()),
            UserAnswer::Picked(2) => Scope::Session,
            UserAnswer::Picked(3) => Scope::Project,
            UserAnswer::Picked(4) => Scope::Always,
            UserAnswer::Picked(_) => {
                // Package managers try again and again.
                self.declined.borrow_mut().insert(target.clone());
                return Err(declined(&target));
            }
            UserAnswer::Dismissed => {
                return Err("it is not in allowedDomains, and the user dismissed the question".into());
            }
            UserAnswer::Absent => {
                return Err(
                    "it is not in allowedDomains of sandbox.json, and this Pi has no way to ask the user"
                        .into(),
                );
            }
        };
        let consent = Consent::Domain(target.to_string());
        if let Err(problem) = self.consents.add(consent.clone(), scope) {
            self.user.warn(format!("{problem} Until then it counts for this session."));
            self.consents.add(consent, Scope::Session).ok();
        }
        Ok(())
    }
}

fn declined(target: &Target) -> String {
    format!("the user said no. They can change that with `/sbx allow {target}`")
}
