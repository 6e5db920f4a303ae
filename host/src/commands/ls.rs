//! `pi-sbx ls`.

use std::process::ExitCode;

use serde_json::json;

use super::print;
use crate::host::{Host, variable};
use crate::kinds::{self, DEFAULT_KIND, Discovery, Sandbox};
use crate::link::SharedFolder;
use crate::problem::{Problem, printable};
use crate::which::Which;

pub async fn run(host: &Host, all: bool, json: bool) -> Result<ExitCode, Problem> {
    let (mut rows, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for (kind, listing) in kinds::list_all(host).await {
        match listing {
            Ok(sandboxes) => {
                let others: Vec<_> =
                    sandboxes.iter().filter(|sandbox| all && !sandbox.is_candidate(host)).cloned().collect();
                rows.extend(kinds::candidates(host, sandboxes).into_iter().chain(others));
            }
            Err(problem) if kind.id() == DEFAULT_KIND && kind.is_installed(host) => {
                eprintln!("pi-sbx: {problem}");
                code = ExitCode::FAILURE;
            }
            Err(problem) if all || kind.id() == DEFAULT_KIND => eprintln!("pi-sbx: {problem}"),
            Err(_) => {}
        }
    }
    // Some kinds cannot be listed, but the one that Pi would use belongs here.
    if let Some(named) = variable("PI_SBX_REQUIRED_SANDBOX").or_else(|| variable("PI_SBX_SANDBOX"))
        && let Ok(which) = Which::parse(&named)
        && which.kind != DEFAULT_KIND
        && rows.iter().all(|row| row.which != which)
    {
        match kinds::discover(host, Some(&which)).await {
            Discovery::Found(sandbox) => rows.push(sandbox),
            Discovery::Absent(problem) | Discovery::Failed(problem) => eprintln!("pi-sbx: {problem}"),
        }
    }
    if json {
        let row = |sandbox: &Sandbox| {
            json!({
                "name": sandbox.which.to_string(),
                "kind": sandbox.which.kind,
                "status": sandbox.status,
                "candidate": sandbox.is_candidate(host),
                "mounts": SharedFolder::all(&sandbox.mounts),
            })
        };
        print(format_args!("{:#}", serde_json::Value::from_iter(rows.iter().map(row))));
    } else if rows.is_empty() {
        eprintln!("No sandbox mounts {}. `pi-sbx doctor` says why.", printable(&host.cwd.to_string_lossy()));
    } else {
        table(&rows);
    }
    Ok(code)
}

fn table(sandboxes: &[Sandbox]) {
    let header = ["NAME", "STATUS", "MOUNTS"].map(String::from);
    let cells = |sandbox: &Sandbox| {
        [sandbox.which.to_string(), sandbox.status.clone(), mounts(sandbox)].map(|cell| printable(&cell))
    };
    let rows: Vec<_> = [header].into_iter().chain(sandboxes.iter().map(cells)).collect();
    let [names, statuses] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for [name, status, mounts] in &rows {
        print(format_args!("{name:names$}  {status:statuses$}  {mounts}"));
    }
}

pub(super) fn mounts(sandbox: &Sandbox) -> String {
    let listed: Vec<_> = sandbox
        .mounts
        .iter()
        .map(|mount| format!("{}{}", mount.host.display(), if mount.writable { "" } else { " (read-only)" }))
        .collect();
    if listed.is_empty() { "nothing".into() } else { listed.join(", ") }
}
