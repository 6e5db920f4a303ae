//! Plays Docker's `sbx` over bubblewrap: `version`, `ls --json`, `exec`, `policy` and `stop`.
//!
//! `tests/support/sbx.ts` describes sandboxes and faults in the folder that `SBX_STAND_IN_DIR` names.
//! The first exec of a sandbox starts a keeper as its process 1. Each exec hands the keeper three
//! pipes and relays them, so a guest never holds the client's stdio, and outlives a killed client.

mod cli;
mod keeper;
mod link;
mod policy;
mod relay;
mod sandbox;
mod state;

use std::{env, io, process};

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let outcome = if process::id() == 1 { keeper::run(&arguments[1]) } else { cli::run(&arguments) };
    process::exit(outcome.unwrap_or_else(|error: io::Error| {
        eprint!("{}", cli::lines(&format!("ERROR: {error}")));
        1
    }));
}
