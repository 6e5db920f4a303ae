//! `log`: the audit log's records of the project's last session.

use std::fmt::Write;

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_base::text::{is_invisible, printable, short_command};
use pi_sbx_policy::audit::{LoggedSession, MAX_TARGETS, read_last_session};
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::scene::Scene;

#[derive(Args)]
pub struct Arguments {
    /// Print the records as a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn run(scene: &Scene, Arguments { json }: Arguments) -> Result<String, Problem> {
    let context = scene.context();
    context.audit.flush();
    let (project, own) = (context.project.clone(), context.audit.session.clone());
    let reading = spawn_blocking(move || read_last_session(&project, Some(&own)));
    let LoggedSession { file, records, bad_lines } = reading.await.expect("reading does not panic")?;
    let file = printable(&file.to_string_lossy());
    if let [first, rest @ ..] = &bad_lines[..] {
        let more =
            if rest.is_empty() { String::new() } else { format!(", and so are {} later ones", rest.len()) };
        context.frontend.warn(format!("Line {first} of {file} is not a record, and is left out{more}."));
    }
    Ok(match records.first() {
        _ if json => safe_json(&records.into()),
        None => format!("{file} has no record of this project."),
        Some(first) => {
            format!("Session {}, from {file}. Times are in UTC.{}", text(&first["session"]), lines(&records))
        }
    })
}

/// JSON escapes only some of the characters that can drive a terminal.
pub fn safe_json(value: &Value) -> String {
    let mut safe = String::new();
    for c in format!("{value:#}").chars() {
        match is_invisible(c) && c != '\n' {
            true => _ = write!(safe, "\\u{:04x}", u32::from(c)),
            false => safe.push(c),
        }
    }
    safe
}

/// One line for each record. Repeats join the line of the first.
fn lines(records: &[Value]) -> String {
    let mut rows: Vec<(&Value, u64)> = Vec::new();
    for record in records {
        let is_same = |(first, count): &&mut (&Value, u64)| {
            *count > 0 && ["event", "decision", "name", "target"].iter().all(|key| first[key] == record[key])
        };
        match (record["count"].as_u64(), rows.iter_mut().rfind(is_same)) {
            (Some(more), Some((_, count))) => *count = count.saturating_add(more),
            (count, _) => rows.push((record, count.unwrap_or(0))),
        }
    }
    let line = |(record, count): (&Value, u64)| {
        let times = if count > 1 { format!(", {count} times") } else { String::new() };
        let reason = record.get("reason").map(|reason| format!(": {}", text(reason))).unwrap_or_default();
        format!("\n{:.19}  {}{times}{reason}", text(&record["time"]).replace('T', " "), describe(record))
    };
    rows.into_iter().map(line).collect()
}

fn describe(record: &Value) -> String {
    let field = |key: &str| text(&record[key]);
    let target = if record["target"].is_null() {
        format!("targets past the first {MAX_TARGETS}")
    } else {
        field("target")
    };
    match record["event"].as_str().unwrap_or_default() {
        "network" => format!("{} {target}", field("decision")),
        "secret" => format!("used {} for {target}", field("name")),
        "approval" => format!("approved {} ({})", field("subject"), field("duration")),
        "revocation" => format!("revoked {}", field("subject")),
        "warning" => format!("warning: {}", field("text")),
        "host-mode" => {
            format!("host mode {} ({})", if record["on"] == true { "on" } else { "off" }, field("source"))
        }
        "call" => {
            let input = &record["input"];
            let subject = ["command", "path"]
                .iter()
                .find_map(|key| input[key].as_str())
                .map_or(input.to_string(), Into::into);
            format!("host call ({}) {}: {}", field("decision"), field("tool"), short_command(&subject))
        }
        _ => text(record),
    }
}

fn text(value: &Value) -> String {
    printable(&value.as_str().map_or_else(|| value.to_string(), Into::into))
}
