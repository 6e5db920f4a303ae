//! Works out why a channel failed, and what the user can do about it.

use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_kinds::{Diagnostics, Kind, Running, Sandbox, SandboxId, Shortage};
use pi_sbx_protocol::{HandshakeError, Loss};
use tokio::time::timeout;

/// How long a kind gets to look into a loss. Interrupted calls wait meanwhile.
const INQUIRY_TIME: Duration = Duration::from_secs(3);

pub struct Diagnosis<'a> {
    pub kind: &'a dyn Kind,
    pub sandbox: &'a Sandbox,
    pub running: Rc<dyn Running>,
}

impl Diagnosis<'_> {
    /// `stdout` is what came before the greeting. Some clients report a program that cannot start there.
    pub async fn failed_start(&self, error: &HandshakeError, stdout: &str) -> Problem {
        let Diagnostics { stderr, cause, .. } = self.running.diagnostics().await;
        if let Some(cause) = cause {
            return cause;
        }
        let output = format!("{stdout}\n{stderr}");
        let what = |why: &str| format!("Could not start a worker in {}: {why}.", self.sandbox.id);
        let problem = match Shortage::of_processes_in(&output) {
            Some(why) => Problem::new(what(why), self.kind.how_to_supply(self.sandbox, Shortage::Processes))
                .quoting(&output),
            None => self.with_advice(what(&error.to_string()), &output),
        };
        if matches!(error, HandshakeError::TooNoisy) { problem.permanent() } else { problem }
    }

    pub async fn loss(&self, loss: Loss) -> Problem {
        let id = &self.sandbox.id;
        match loss {
            Loss::Violation(_) => return self.violation(&loss.to_string()),
            Loss::NotReady(reason) => {
                return startup_hooks_problem(id, "failed to initialize").quoting(&reason);
            }
            _ => {}
        }
        let lost = format!("The connection to {id} was lost");
        let Diagnostics { stderr, was_killed, cause } = self.running.diagnostics().await;
        if let Some(cause) = cause {
            return cause;
        }
        if was_killed {
            return self.kill(&lost, &stderr).await;
        }
        // A paused container only falls silent.
        if matches!(loss, Loss::Silent(_))
            && let Ok(Some(state)) = timeout(INQUIRY_TIME, self.kind.why_not_running(&id.name)).await
        {
            return with_fix_in_cause(&format!("{lost}. {}", state.summary()), state.fix());
        }
        self.with_advice(format!("{lost}: {loss}."), &stderr)
    }

    pub fn flood(&self) -> Problem {
        self.violation("the worker broke the protocol: its stderr has no end")
    }

    async fn kill(&self, lost: &str, stderr: &str) -> Problem {
        let Ok(Some(limit)) = timeout(INQUIRY_TIME, self.kind.memory_limit(self.sandbox)).await else {
            let why = "its worker was killed, as happens when a sandbox is stopped or runs out of memory";
            return self.with_advice(format!("{lost}: {why}."), stderr);
        };
        let what =
            format!("{lost}: its worker was killed, most likely at the sandbox's memory limit of {limit}.");
        with_fix_in_cause(&what, self.kind.how_to_supply(self.sandbox, Shortage::Memory)).quoting(stderr)
    }

    fn violation(&self, how: &str) -> Problem {
        Problem::new(
            format!("The connection to {} was ended, because {how}.", self.sandbox.id),
            "Something in the sandbox is damaged or is posing as the worker. Look into it, or recreate the sandbox.",
        )
        .permanent()
    }

    fn with_advice(&self, what: String, output: &str) -> Problem {
        let problem = Problem::new(what, self.kind.advice(self.sandbox, output)).quoting(output);
        if self.kind.is_permanent(output) { problem.permanent() } else { problem }
    }
}

/// Only a problem's cause is shown when a reconnection follows, and this fix is needed even then.
fn with_fix_in_cause(what: &str, fix: String) -> Problem {
    Problem::new(format!("{what} {fix}"), fix)
}

pub fn startup_hooks_problem(id: &SandboxId, what: &str) -> Problem {
    let fix = "Check the image's startup hooks: run `sandbox-startup wait` in the sandbox.";
    Problem::new(format!("Sandbox {id} {what}."), fix).permanent()
}
