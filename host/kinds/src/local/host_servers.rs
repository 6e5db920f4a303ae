//! Explains a connection to `localhost` that was refused in the sandbox, and that a server of the host would have taken.

use std::fs;

use pi_sbx_base::Frontend;

use super::environment::OWN_HOSTS;

/// As C, Node and curl say it.
const REFUSALS: [&str; 3] = ["onnection refused", "ECONNREFUSED", "Failed to connect to"];
const BEFORE_PORT: [&str; 4] = [":", "port ", "port=", "/"];
const MAX_LINES: usize = 20;
/// In /proc/net/tcp.
const LISTENING: &str = "0A";

pub fn explain(output: &[u8], frontend: &dyn Frontend) -> Option<String> {
    let output = String::from_utf8_lossy(output);
    let has_any = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
    let lines = output.lines().filter(|line| has_any(line, &REFUSALS) && has_any(line, &OWN_HOSTS));
    let named: Vec<_> = lines.take(MAX_LINES).flat_map(ports_in).collect();
    let port = (!named.is_empty()).then(listening)?.into_iter().find(|port| named.contains(port))?;
    Some(format!(
        "localhost is the sandbox's own. The host has a server on port {port}; if you meant that one, the user can share it with `{}`.",
        frontend.command(&format!("allow localhost:{port}"))
    ))
}

fn ports_in(line: &str) -> impl Iterator<Item = u16> {
    let after = BEFORE_PORT.into_iter().flat_map(|start| line.split(start).skip(1));
    after.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

/// It only reads the kernel's tables, so no server sees a connection.
fn listening() -> Vec<u16> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|file| fs::read_to_string(file).unwrap_or_default());
    let port = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, LISTENING, ..] => u16::from_str_radix(address.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
