//! `pi-sbx ls`.

use std::collections::HashSet;
use std::process::ExitCode;

use pi_sbx_base::text::printable;
use pi_sbx_kinds::{Discovery, Kinds, Sandbox};
use serde_json::json;

use crate::link::SharedFolder;
use crate::setup::name_from_environment;
use crate::stdout::print;

pub async fn run(kinds: &Kinds, all: bool, json: bool) -> ExitCode {
    let project = &kinds.context.project;
    let (mut rows, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for (kind, listing) in kinds.list_all().await {
        match listing {
            Ok(sandboxes) => {
                let others: Vec<_> = sandboxes
                    .iter()
                    .filter(|sandbox| all && !sandbox.is_candidate(project))
                    .cloned()
                    .collect();
                rows.extend(kinds.candidates(sandboxes).into_iter().chain(others));
            }
            Err(problem) if kinds.is_default(kind.id()) && kind.is_installed() => {
                eprintln!("pi-sbx: {problem}");
                code = ExitCode::FAILURE;
            }
            Err(problem) if all || kinds.is_default(kind.id()) => eprintln!("pi-sbx: {problem}"),
            Err(_) => {}
        }
    }
    // Some kinds cannot be listed, but the one that Pi would use belongs here.
    if let Ok(Some(id)) = kinds.named_or_default(name_from_environment().as_deref())
        && !kinds.is_default(id.kind)
        && rows.iter().all(|row| row.id != id)
    {
        match kinds.discover(Some(&id), false).await {
            Discovery::Found(sandbox) => rows.push(sandbox),
            Discovery::Absent(problem) | Discovery::Failed(problem) => eprintln!("pi-sbx: {problem}"),
        }
    }
    if json {
        let row = |sandbox: &Sandbox| {
            json!({
                "name": sandbox.id.to_string(),
                "kind": sandbox.id.kind,
                "status": sandbox.status,
                "candidate": sandbox.is_candidate(project),
                "mounts": SharedFolder::all(&sandbox.mounts),
            })
        };
        print(format_args!("{:#}", serde_json::Value::from_iter(rows.iter().map(row))));
    } else if rows.is_empty() {
        eprintln!(
            "No sandbox mounts {}. `pi-sbx doctor` says why.",
            printable(&project.cwd.to_string_lossy())
        );
    } else {
        table(&rows);
    }
    code
}

fn table(sandboxes: &[Sandbox]) {
    let header = ["NAME", "STATUS", "MOUNTS"].map(String::from);
    let cells = |sandbox: &Sandbox| {
        [sandbox.id.to_string(), sandbox.status.clone(), mounts(sandbox)].map(|cell| printable(&cell))
    };
    let rows: Vec<_> = [header].into_iter().chain(sandboxes.iter().map(cells)).collect();
    let [names, statuses] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for [name, status, mounts] in &rows {
        print(format_args!("{name:names$}  {status:statuses$}  {mounts}"));
    }
}

pub fn mounts(sandbox: &Sandbox) -> String {
    let mut listed: Vec<_> = sandbox
        .mounts
        .iter()
        .map(|mount| {
            format!("{}{}", mount.project_path.display(), if mount.writable { "" } else { " (read-only)" })
        })
        .collect();
    // A folder can be mounted more than once.
    let mut seen = HashSet::new();
    listed.retain(|text| seen.insert(text.clone()));
    if listed.is_empty() { "nothing".into() } else { listed.join(", ") }
}
