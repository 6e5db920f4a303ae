//! What the user and the model are told about the connection.

use std::time::Duration;

use super::State;
use crate::problem::{Problem, printable};
use crate::which::Which;

pub const ABORTED: &str = "Operation aborted";
pub const SELECTION_CHANGED: &str = "This call was not run: the user changed the sandbox before it could start. Make it again if it still applies.";
const NEXT_STEPS: &str =
    "Then `/sbx on` tries again. `/sbx` chooses another sandbox, and `/sbx off` runs tools on the host.";

pub fn waiting(problem: &Problem, time: Duration) -> String {
    format!(
        "{problem}\npi-sbx keeps looking for {} s. Chat works meanwhile, and `/sbx off` runs tools on the host.",
        time.as_secs()
    )
}

pub fn reconnecting(problem: &Problem) -> String {
    format!("{}\nReconnecting. Interrupted calls are not run again.", problem.cause())
}

pub fn keeps_being_lost(last: Problem) -> Problem {
    last.with_fix("The worker keeps being lost soon after it starts. `/sbx doctor` may show why.")
}

pub fn failed(problem: &Problem) -> String {
    format!("Tools are unavailable. {problem}\n{NEXT_STEPS}")
}

pub fn timed_out(which: &Which, initializing: bool, patience: Duration) -> Problem {
    let seconds = patience.as_secs();
    if initializing {
        Problem::new(
            format!("Sandbox {which} was still initializing after {seconds} s."),
            "Check the image's startup hooks: run `sandbox-startup wait` in the sandbox.",
        )
        .lasting()
    } else {
        Problem::new(
            format!("The worker in {which} did not start within {seconds} s."),
            "Run `/sbx doctor` to see which step hangs.",
        )
    }
}

pub(super) fn not_run(state: &State) -> String {
    let soon = |what: String| {
        format!(
            "{}. Try again shortly; the user can run tools on the host with `/sbx off`.",
            printable(&what)
        )
    };
    let why = match state {
        State::Failed { problem, .. } => format!("there is no usable sandbox. {problem}\n{NEXT_STEPS}"),
        State::Discovering(search) | State::Pausing { search, .. } => {
            let what = match (&search.wanted, search.recovering) {
                (Some(which), true) => format!("pi-sbx is reconnecting to sandbox {which}"),
                (Some(which), false) => format!("pi-sbx is waiting for sandbox {which}"),
                (None, _) => "pi-sbx is waiting for a sandbox".into(),
            };
            let setback = search.setback.as_ref().map(|problem| format!("\n{problem}"));
            soon(what) + &setback.unwrap_or_default()
        }
        State::Connecting { which, initializing: true, .. } => {
            soon(format!("sandbox {which} is still initializing"))
        }
        State::Connecting { which, .. } | State::Ready { which, .. } => {
            soon(format!("pi-sbx is still connecting to sandbox {which}"))
        }
        State::Unselected | State::Host => "no sandbox is selected. `/sbx on` selects one.".into(),
    };
    format!("This call was not run: {why}")
}
