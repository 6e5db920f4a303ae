//! Tells the user, once and not at each restart, what the sandbox lacks: settings that were left out, and paths
//! that the project's files name. A command that then meets a missing login gets the same rows in a note.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use pi_sbx_base::paths::canonical;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Frontend, Problem};
use pi_sbx_policy::plan::{Loss, Offer, Warning};
use pi_sbx_policy::{AccessPlan, Approval, ApprovalScope};

use crate::kind::Context;

/// What git and the package managers print when a server wants a login.
const REFUSALS: [&str; 10] = [
    "E401",
    "ENEEDAUTH",
    "Unauthorized",
    "401 Error",
    "got 401",
    "Invalid authentication",
    "could not read Username",
    "no token found for",
    "require a credential-provider",
    "No authentication configured",
];

#[derive(Default)]
pub struct Notices {
    reported: RefCell<BTreeSet<String>>,
    offered: RefCell<BTreeSet<PathBuf>>,
}

impl Notices {
    pub fn report_losses(&self, frontend: &dyn Frontend, plan: &AccessPlan) {
        let losses = plan.settings.losses.iter().filter(|loss| loss.needs_notice);
        let new: String =
            losses.map(row).filter(|row| self.reported.borrow_mut().insert(row.clone())).collect();
        if !new.is_empty() {
            frontend.mention(format!(
                "The sandbox has your settings, but for these:{new}\n`{}` lists all that came in, and \
                 docs/settings.md says how to add the rest.",
                frontend.command("policy")
            ));
        }
    }

    /// Returns whether the user allowed any. One that is not allowed stays among the plan's warnings.
    pub async fn offer_paths(&self, context: &Context, plan: &AccessPlan) -> Result<bool, Problem> {
        let mut has_allowed = false;
        for warning in &plan.warnings {
            let Warning::NotAllowed(Offer { path, named_by, consequence }) = warning else { continue };
            let Some(text) = path.to_str().filter(|_| !self.offered.borrow().contains(path)) else {
                continue;
            };
            let real = canonical(path);
            let target = if real == *path { String::new() } else { format!(", which is {}", real.display()) };
            let question = [
                format!("{named_by} needs {text}{target}. Without it, {consequence}."),
                "A sandbox could have written that file. Let the built-in sandbox read the path?".into(),
            ];
            let answer = context
                .frontend
                .choose(question.map(|line| printable(&line)).join("\n"), &ApprovalScope::OPTIONS[..3])
                .await;
            self.offered.borrow_mut().insert(path.clone());
            if let Answer::Picked(Some(scope)) = answer {
                context.policies.approvals.add(Approval::Read(text.into()), scope)?;
                has_allowed = true;
            }
        }
        Ok(has_allowed)
    }
}

/// The note for a failed command whose output shows that a server wanted a login, if one was left out.
pub fn missing_login(plan: &AccessPlan, output: &[u8]) -> Option<String> {
    let logins: String = plan.settings.losses.iter().filter(|loss| loss.is_login).map(row).collect();
    let output = (!logins.is_empty()).then(|| String::from_utf8_lossy(output))?;
    REFUSALS.iter().any(|sign| output.contains(sign)).then(|| {
        format!(
            "The sandbox has the user's settings without their logins:{logins}\nThe user can add the token to \"secrets\" \
             in their own sandbox.json, which lets the sandbox use it without seeing it."
        )
    })
}

fn row(loss: &Loss) -> String {
    format!("\n  {}: {}", printable(&loss.source), printable(&loss.text))
}
