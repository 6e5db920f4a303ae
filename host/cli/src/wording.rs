//! The engine's notices and failures as the user and the model read them in Pi.

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_engine::{Cause, Failure, NotRun, Notice, Phase};
use pi_sbx_kinds::SandboxId;

pub const SLASH_COMMAND: &str = "/sbx";
const NEXT_STEPS: &str =
    "Then `/sbx on` tries again. `/sbx` chooses another sandbox, and `/sbx off` runs tools on the host.";

pub fn notice(notice: Notice) -> String {
    match notice {
        Notice::Waiting { problem, time, .. } => format!(
            "{problem}\npi-sbx keeps looking for {} s. Chat works meanwhile, and `/sbx off` runs tools on the host.",
            time.as_secs_f32()
        ),
        Notice::Reconnecting(problem) => {
            format!("{}\nReconnecting. Interrupted calls are not run again.", problem.cause())
        }
        Notice::Failed(cause) => format!("Tools are unavailable. {}\n{NEXT_STEPS}", problem(cause)),
    }
}

pub fn problem(cause: Cause) -> Problem {
    problem_for(cause, "/sbx doctor")
}

/// `doctor` is that command as the user types it.
pub fn problem_for(cause: Cause, doctor: &str) -> Problem {
    match cause {
        Cause::Problem(problem) => problem,
        Cause::StartTimedOut { id, after } => Problem::new(
            format!("The worker in {id} did not start within {} s.", after.as_secs_f32()),
            format!("Run `{doctor}` to see which step hangs."),
        ),
        Cause::KeepsBeingLost(last) => last
            .with_fix(format!("The worker keeps being lost soon after it starts. `{doctor}` may show why.")),
    }
}

pub fn failure(failure: Failure) -> String {
    let not_run = |why: String| format!("This call was not run: {why}");
    match failure {
        Failure::Aborted(message) | Failure::TimedOut(message) | Failure::Tool(message) => message,
        Failure::AbortUnconfirmed => {
            "Operation aborted. The sandbox has not confirmed that it stopped.".into()
        }
        Failure::NoAnswer => "The sandbox did not answer.".into(),
        Failure::Interrupted(loss) => format!(
            "This call was interrupted. {}\nIt may have made changes, and it will not be run again. \
             Check what it did before you repeat it.",
            loss.map_or("The user changed the sandbox.".into(), |problem| problem.cause())
        ),
        Failure::NotRun(NotRun::Aborted) => "Operation aborted".into(),
        Failure::NotRun(NotRun::SelectionChanged) => not_run(
            "the user changed the sandbox before it could start. Make it again if it still applies.".into(),
        ),
        Failure::NotRun(NotRun::Unavailable { phase, id, cause }) => {
            not_run(unavailable(phase, id, cause.map(|cause| problem(*cause))))
        }
        Failure::NotRun(NotRun::Unprotected(problem)) => {
            not_run(format!("the sandbox is not protected. {problem}"))
        }
        Failure::NotRun(NotRun::NoCopy(problem)) => not_run(format!("it needs the private copy. {problem}")),
        Failure::NotRun(NotRun::Refused(refusal)) => not_run(format!("{refusal}.")),
    }
}

fn unavailable(phase: Phase, id: Option<SandboxId>, problem: Option<Problem>) -> String {
    let sandbox = id.map_or("a sandbox".into(), |id| printable(&format!("sandbox {id}")));
    let problem =
        |separator| problem.as_ref().map(|problem| format!("{separator}{problem}")).unwrap_or_default();
    let state = match phase {
        Phase::Off => return "no sandbox is selected. `/sbx on` selects one.".into(),
        Phase::Failed => return format!("there is no usable sandbox.{}\n{NEXT_STEPS}", problem(' ')),
        Phase::Waiting => format!("pi-sbx is waiting for {sandbox}"),
        Phase::Reconnecting => format!("pi-sbx is reconnecting to {sandbox}"),
        Phase::Initializing => format!("{sandbox} is still initializing"),
        Phase::Connecting | Phase::Ready => format!("pi-sbx is still connecting to {sandbox}"),
    };
    format!(
        "{state}. Try again shortly; the user can run tools on the host with `/sbx off`.{}",
        problem('\n')
    )
}
