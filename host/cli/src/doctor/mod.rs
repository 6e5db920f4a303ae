//! `pi-sbx doctor`: follows a session from this folder to a tool call, and reports each step.

mod probes;
mod report;

use std::mem;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use pi_sbx_base::Problem;
use pi_sbx_engine::{Cause, Connection, Event, Notice, Options, Phase, Selection, Session, Timings, checks};
use pi_sbx_kinds::{HOST_WORDS, Kinds, Sandbox};
use probes::Probes;
use report::{Report, Status, Stopped};

use crate::setup::{Setup, name_from_environment};
use crate::{ls, wording};

pub async fn run(Setup { kinds, timings, directory }: Setup, name: Option<String>, json: bool) -> ExitCode {
    // Host mode has nothing to check, so the doctor then looks at what `/sbx on` would find.
    let name = name.or_else(name_from_environment).filter(|name| !HOST_WORDS.contains(&name.as_str()));
    let mut report = Report::new(json);
    if check_tool(&mut report, &kinds, name.as_deref()).await.is_ok() {
        // The doctor looks once, where Pi would wait for a sandbox to appear.
        let timings = Timings { search: Duration::ZERO, ..timings };
        let mut session = Session::new(kinds.clone(), Options { timings, directory, ..Options::default() });
        session.select(1, Selection::Sandbox(name));
        check_session(&mut report, &kinds, &mut session).await.ok();
        session.close().await;
    }
    report.finish()
}

async fn check_tool(report: &mut Report, kinds: &Kinds, name: Option<&str>) -> Result<(), Stopped> {
    let wanted = report.require("name", kinds.named_or_default(name))?;
    let kind = kinds.searched_for(wanted.as_ref());
    for (name, outcome) in kind.check_tool().await {
        report.step(name, outcome)?;
    }
    for sandbox in report.require("candidates", kinds.list(kind).await)? {
        let verdict = if sandbox.is_candidate(&kinds.context.project) {
            "has this folder"
        } else {
            "does not have this folder"
        };
        let detail =
            format!("{} ({}) {verdict}: it mounts {}", sandbox.id, sandbox.status, ls::mounts(&sandbox));
        report.add(Status::Note, "candidate", &detail);
    }
    Ok(())
}

async fn check_session(report: &mut Report, kinds: &Kinds, session: &mut Session) -> Result<(), Stopped> {
    let connection = connect(report, kinds, session).await?;
    let probes = Probes { kinds, connection: &connection };
    let lost = tokio::select! {
        biased;
        problem = loss(session) => problem,
        () = probes.run(report) => return Ok(()),
    };
    report.require("connection", Err(lost))
}

/// Reports each step until the session is ready.
async fn connect(
    report: &mut Report,
    kinds: &Kinds,
    session: &mut Session,
) -> Result<Rc<Connection>, Stopped> {
    let (mut step, mut started, mut has_hooks) = ("selection", Instant::now(), false);
    let (mut found, mut is_slow) = (None::<Sandbox>, false);
    loop {
        match session.next_event().await {
            Event::Found(sandbox) => {
                report.add(Status::Passed, step, &sandbox.id.to_string());
                for finding in checks::exposures(kinds, &sandbox)
                    .iter()
                    .chain(&checks::unenforced_policy(kinds, &sandbox))
                {
                    report.add_finding(finding);
                }
                (step, started, found) = ("connection", Instant::now(), Some(sandbox));
            }
            Event::Greeted => {
                report.add(
                    Status::Passed,
                    step,
                    &format!("the worker greeted after {} ms", started.elapsed().as_millis()),
                );
                step = "readiness";
            }
            Event::Status { connection: Some(connection), .. } => {
                let detail = if has_hooks {
                    "the image's startup hooks succeeded"
                } else {
                    "there are no startup hooks to wait for"
                };
                report.add(Status::Passed, step, detail);
                return Ok(connection);
            }
            Event::Status { phase, .. } => has_hooks |= phase == Phase::Initializing,
            Event::Notice(Notice::Failed(cause)) => {
                let is_timeout = matches!(cause, Cause::StartTimedOut { .. });
                let problem = match found {
                    // The usual fix for a timeout is to run the doctor.
                    Some(sandbox) if is_timeout => {
                        wording::problem(cause).with_fix(kinds.of(&sandbox.id).advice(&sandbox, ""))
                    }
                    _ => wording::problem(cause),
                };
                return report.require(step, Err(problem));
            }
            Event::Uploaded { .. } if !mem::replace(&mut is_slow, true) => {
                report.add(Status::Note, step, "the link is slow, and the worker is being sent over it")
            }
            Event::Uploaded { .. } | Event::Notice(_) | Event::Call { .. } => {}
        }
    }
}

/// Returns if a ready session loses its connection.
async fn loss(session: &mut Session) -> Problem {
    loop {
        match session.next_event().await {
            Event::Notice(Notice::Reconnecting(problem)) => return problem,
            Event::Notice(Notice::Failed(cause)) => return wording::problem(cause),
            _ => {}
        }
    }
}
