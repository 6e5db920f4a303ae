//! `pi-sbx doctor`: walks from this folder to a tool call, by the same code that Pi's calls take.

mod probes;
mod report;

use std::cell::Cell;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Instant;

use probes::Probes;
use report::{Report, Status, Stopped};
use tokio::time::timeout;

use super::ls;
use crate::connection::{Connection, path_map};
use crate::host::{Host, variable};
use crate::kinds::{self, Discovery, Sandbox};
use crate::machine::{READINESS_TIME, timed_out};
use crate::problem::Problem;
use crate::which::{HOST_WORDS, Which};

pub async fn run(host: &Host, which: Option<String>, json: bool) -> Result<ExitCode, Problem> {
    let named = which.or_else(|| variable("PI_SBX_REQUIRED_SANDBOX")).or_else(|| variable("PI_SBX_SANDBOX"));
    let mut report = Report::new(json);
    if let Ok(sandbox) = choose(&mut report, host, named.as_deref()).await {
        connect(&mut report, host, &sandbox).await.ok();
    }
    Ok(report.finish())
}

async fn choose(report: &mut Report, host: &Host, named: Option<&str>) -> Result<Sandbox, Stopped> {
    // Host mode has nothing to check, so this looks at what `/sbx on` would find.
    let named = named.filter(|text| !HOST_WORDS.contains(text));
    let wanted = report.need("name", named.map(Which::parse).transpose())?;
    let kind = kinds::wanted_kind(wanted.as_ref());
    for (name, outcome) in kind.examine(host).await {
        report.step(name, outcome)?;
    }
    for sandbox in report.need("candidates", kind.list(host).await)? {
        let verdict =
            if sandbox.is_candidate(host) { "has this folder" } else { "does not have this folder" };
        let detail =
            format!("{} ({}) {verdict}: it mounts {}", sandbox.which, sandbox.status, ls::mounts(&sandbox));
        report.say(Status::Note, "candidate", &detail);
    }
    let sandbox = report.need(
        "selection",
        match kinds::discover(host, wanted.as_ref()).await {
            Discovery::Found(sandbox) => Ok(sandbox),
            Discovery::Absent(problem) | Discovery::Failed(problem) => Err(problem),
        },
    )?;
    report.say(Status::Passed, "selection", &sandbox.which.to_string());
    for (name, problem) in sandbox.exposures(host) {
        report.object(Status::Warning, name, &problem);
    }
    if let Some(problem) = sandbox.unenforced_policy(host) {
        report.object(Status::Warning, "policy", &problem);
    }
    Ok(sandbox)
}

async fn connect(report: &mut Report, host: &Host, sandbox: &Sandbox) -> Result<(), Stopped> {
    let (started, patience) = (Instant::now(), sandbox.start_time());
    let opened = timeout(patience, Connection::open(host, sandbox, None)).await;
    let too_slow =
        || timed_out(&sandbox.which, false, patience).with_fix(kinds::of(&sandbox.which).advice(sandbox, ""));
    let mut connection = report.need("connection", opened.unwrap_or_else(|_| Err(too_slow())))?;
    report.say(
        Status::Passed,
        "connection",
        &format!("the worker greeted after {} ms", started.elapsed().as_millis()),
    );
    let outcome = use_worker(report, host, sandbox, &mut connection).await;
    connection.close().await;
    outcome
}

async fn use_worker(
    report: &mut Report,
    host: &Host,
    sandbox: &Sandbox,
    connection: &mut Connection,
) -> Result<(), Stopped> {
    let has_hooks = Cell::new(false);
    let ready = timeout(READINESS_TIME, connection.ready(|| has_hooks.set(true))).await;
    let worker = report
        .need("readiness", ready.unwrap_or_else(|_| Err(timed_out(&sandbox.which, true, READINESS_TIME))))?;
    let detail = if has_hooks.get() {
        "the image's startup hooks succeeded"
    } else {
        "the image has no startup hooks"
    };
    report.say(Status::Passed, "readiness", detail);

    let probes =
        Probes { client: connection.client.clone(), paths: path_map(host, sandbox, &worker), worker };
    let lost = {
        let probing = pin!(async {
            probes.self_check(report, sandbox).await;
            probes.workspace(report, host, sandbox).await;
            probes.openings(report, sandbox).await;
            report.step("round trip", probes.round_trip().await).ok();
        });
        tokio::select! {
            () = probing => return Ok(()),
            problem = connection.run() => problem,
        }
    };
    report.need("connection", Err(lost))
}
