//! Keeps `extension/generated.ts` equal to the Rust types.

use std::fmt::Write;
use std::{env, fs};

use pi_sbx_engine::Timings;
use pi_sbx_kinds::HOST_WORDS;
use pi_sbx_protocol::*;
use serde_json::json;
use ts_rs::{Config, TS};

use super::agents::*;
use super::messages::*;
use crate::location::Location;
use crate::setup::Setup;

const UPDATE: &str = "UPDATE_GENERATED=1 cargo test --workspace generated";

fn generate() -> String {
    let config = Config::new().with_large_int("number");
    let mut text = format!("// Made from the Rust types by `{UPDATE}`.\n\n");
    for (name, value) in [
        ("LINK_VERSION", LINK_VERSION as usize),
        ("HEADER_BYTES", limits::REQUEST_FRAME_BYTES),
        ("BODY_BYTES", limits::FILE_BYTES),
        ("CHUNK_BYTES", limits::CHUNK_BYTES),
        ("WINDOW_CHUNKS", limits::WINDOW_CHUNKS as usize),
        ("NOT_RUN_STATUS", crate::exit_status::NOT_RUN.into()),
        ("MAX_SUBAGENTS", pi_sbx_policy::agents::MAX_SUBAGENTS as usize),
        ("CALL_WAIT_MS", Timings::default().call_wait.as_millis() as usize),
    ] {
        writeln!(text, "export const {name} = {value};").unwrap();
    }
    writeln!(text, "export const HOST_WORDS: string[] = {};", json!(HOST_WORDS)).unwrap();
    let kinds = Setup::unattended(Location::default()).unwrap().kinds;
    let nameless = kinds.iter().filter_map(|kind| {
        let nameless = kind.nameless()?;
        Some(json!({ "name": kind.id(), "description": nameless.description, "platform": nameless.platform }))
    });
    let row = "{ name: string, description: string, platform: string }";
    writeln!(text, "export const NAMELESS_KINDS: {row}[] = {};", serde_json::Value::from_iter(nameless))
        .unwrap();
    macro_rules! declare {
        ($($name:ty),*) => { $(write!(text, "\nexport {}\n", <$name>::decl(&config)).unwrap();)* };
    }
    declare!(ToController, Selection, Tool, EditSpan, BashOutput);
    declare!(FromController, Phase, Level, ReadySandbox, ReadyCopy, CopySwitch, SharedFolder, Offer);
    declare!(SandboxName, Capabilities, FailureKind, CommandName, UserAnswer, Briefing);
    declare!(AgentInfo, AgentCall, CallTarget, Verdict, Remember);
    declare!(Reply, Truncation, TruncatedBy, OutputState, SavedOutput, ImageType);
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

#[test]
fn the_generated_types_are_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../extension/generated.ts");
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(path, generate()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generate(), "extension/generated.ts is stale; run {UPDATE}");
}
