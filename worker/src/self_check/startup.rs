//! Checks the image's `sandbox-startup`, as far as its callers can see it.

use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::report::Check;
use crate::image::Image;
use crate::process::{Keepers, Program, RunError, Stdio};
use crate::server::{HELPER, STARTUP_VARIABLE};
use crate::shell::interpreter::memory_file;

/// How far a helper may overrun its timeout.
const SLACK: Duration = Duration::from_secs(5);
/// How many helpers run at once. If they blocked each other, this many would overrun the timeout.
const WAITERS: usize = 4;
const SECRET_NAMES: [&str; 5] = ["TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "KEY"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum StartupState {
    /// The hooks have not finished, or have not started
    Pending,
    /// Every hook has succeeded
    Succeeded,
    /// A hook has failed
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Succeeded,
    FailedEarly,
    SucceededLate,
    TimedOut,
    Overran,
}

impl Behaviour {
    fn describe(self) -> &'static str {
        match self {
            Self::Succeeded => "it exited 0 promptly",
            Self::FailedEarly => "it exited non-zero promptly",
            Self::SucceededLate => "it exited 0, but only at its timeout",
            Self::TimedOut => "it waited, and exited non-zero at its timeout",
            Self::Overran => "it ran on past its timeout",
        }
    }
}

pub async fn check(image: &Image, keepers: &Keepers, state: Option<StartupState>) -> Vec<Check> {
    if image.variable(STARTUP_VARIABLE).is_none() {
        let detail = format!("{STARTUP_VARIABLE} is not set, so the image is ready at once");
        return vec![match state {
            None => Check::passed("startup-helper", detail),
            Some(_) => Check::failed("startup-helper", detail, "set it with ENV, or drop --startup-state"),
        }];
    }
    let fix = "put an executable sandbox-startup on the image's PATH, or unset SBX_STARTUP_DIR";
    let Some(helper) = image.find_program(HELPER) else {
        return vec![Check::failed("startup-helper", format!("{HELPER} is not on PATH"), fix)];
    };
    let seconds = if matches!(state, None | Some(StartupState::Pending)) { 2 } else { 5 };
    let (alone, output) = match wait(image, keepers, &helper, seconds).await {
        Ok(seen) => seen,
        Err(error) => {
            return vec![Check::failed("startup-helper", format!("it could not be run: {error}"), fix)];
        }
    };
    let together = if alone == Behaviour::Overran {
        Check::not_checked("startup-waiters", "one waiter already overruns")
    } else {
        let waits = join_all((0..WAITERS).map(|_| wait(image, keepers, &helper, seconds))).await;
        judge_waiters(alone, waits.into_iter().map(|seen| seen.ok().map(|(behaviour, _)| behaviour)), state)
    };
    vec![
        Check::passed("startup-helper", helper.display().to_string()),
        judge_state(alone, state),
        judge_timeout(alone),
        together,
        judge_output(&output, image),
        Check::not_checked(
            "startup-stale",
            "only the helper knows its state: malformed or earlier-boot state must not be success",
        ),
        Check::not_checked("startup-hooks", "a caller cannot see whether `wait` runs hooks: it must not"),
    ]
}

async fn wait(
    image: &Image,
    keepers: &Keepers,
    helper: &Path,
    seconds: u64,
) -> Result<(Behaviour, Vec<u8>), RunError> {
    let mut printed = memory_file()?;
    let program = Program {
        path: None,
        arguments: vec![helper.into(), "wait".into(), "--timeout".into(), seconds.to_string().into()],
        environment: &image.environment,
        directory: image.helper_directory(),
        stdio: Stdio::Output(printed.try_clone()?.into()),
        attachment: None,
    };
    let started = Instant::now();
    let ended = tokio::time::timeout(Duration::from_secs(seconds) + SLACK, keepers.run(program)).await;
    // A helper that counts whole seconds may give up one early.
    let waited = started.elapsed() >= Duration::from_secs(seconds - 1);
    let behaviour = match (ended.ok().transpose()?.map(|status| status.code()), waited) {
        (None, _) => Behaviour::Overran,
        (Some(0), false) => Behaviour::Succeeded,
        (Some(0), true) => Behaviour::SucceededLate,
        (Some(_), false) => Behaviour::FailedEarly,
        (Some(_), true) => Behaviour::TimedOut,
    };
    let mut output = Vec::new();
    printed.rewind().and_then(|()| io::Read::take(printed, 1 << 20).read_to_end(&mut output))?;
    Ok((behaviour, output))
}

fn judge_state(seen: Behaviour, state: Option<StartupState>) -> Check {
    let (expected, fix) = match state {
        None => {
            let detail = format!("{}; --startup-state says whether that is right", seen.describe());
            return Check::not_checked("startup-state", detail);
        }
        Some(StartupState::Pending) => (
            Behaviour::TimedOut,
            "while hooks are pending or their state is missing, wait, and then exit non-zero",
        ),
        Some(StartupState::Succeeded) => (Behaviour::Succeeded, "exit 0 as soon as every hook has succeeded"),
        Some(StartupState::Failed) => (Behaviour::FailedEarly, "exit non-zero as soon as a hook has failed"),
    };
    if seen == expected {
        Check::passed("startup-state", seen.describe())
    } else {
        Check::failed("startup-state", seen.describe(), fix)
    }
}

fn judge_timeout(seen: Behaviour) -> Check {
    match seen {
        Behaviour::TimedOut => Check::passed("startup-timeout", seen.describe()),
        Behaviour::Overran => {
            Check::failed("startup-timeout", seen.describe(), "exit non-zero after --timeout seconds")
        }
        _ => Check::not_checked("startup-timeout", "it shows only while hooks are pending"),
    }
}

fn judge_waiters(
    alone: Behaviour,
    together: impl Iterator<Item = Option<Behaviour>>,
    state: Option<StartupState>,
) -> Check {
    let succeeded = |seen| matches!(seen, Behaviour::Succeeded | Behaviour::SucceededLate);
    let together: Vec<_> = together.collect();
    // With no stated state, hooks may have ended in between, and a loaded machine blurs the times.
    let agrees = |seen: Behaviour| match state {
        Some(_) => seen == alone,
        None => {
            seen != Behaviour::Overran && together[0].is_some_and(|first| succeeded(first) == succeeded(seen))
        }
    };
    if together.iter().all(|seen| seen.is_some_and(agrees)) {
        Check::passed("startup-waiters", format!("{WAITERS} at once got the same answer"))
    } else {
        let detail = format!("{WAITERS} at once did not each behave as one alone");
        Check::failed("startup-waiters", detail, "let `wait` only read the state, with no lock")
    }
}

/// The output itself is never repeated: a build's log may be public.
fn judge_output(output: &[u8], image: &Image) -> Check {
    let leaked = image.environment.iter().find(|(name, value)| {
        let name = name.to_string_lossy().to_uppercase();
        let is_secret = value.len() >= 8 && SECRET_NAMES.iter().any(|word| name.contains(word));
        is_secret && memchr::memmem::find(output, value.as_bytes()).is_some()
    });
    match leaked {
        Some((name, _)) => Check::failed(
            "startup-output",
            format!("it printed the value of {}", name.display()),
            "print neither variables nor the hooks' output",
        ),
        None if output.is_empty() => Check::passed("startup-output", "it printed nothing"),
        None => Check::not_checked(
            "startup-output",
            format!("it printed {} bytes, which must hold nothing private", output.len()),
        ),
    }
}
