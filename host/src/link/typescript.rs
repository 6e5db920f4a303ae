//! Keeps `extension/generated.ts` equal to the Rust types.

use std::fmt::Write;
use std::{env, fs};

use pi_sbx_protocol::*;
use ts_rs::{Config, TS};

use super::*;

const UPDATE: &str = "UPDATE_GENERATED=1 cargo test -p pi-sbx generated";

fn generate() -> String {
    let config = Config::new().with_large_int("number");
    let mut text = format!("// Made from the Rust types by `{UPDATE}`.\n\n");
    for (name, value) in [
        ("LINK_VERSION", LINK_VERSION as usize),
        ("HEADER_BYTES", limits::REQUEST_FRAME_BYTES),
        ("BODY_BYTES", limits::FILE_BYTES),
        ("CHUNK_BYTES", limits::CHUNK_BYTES),
        ("WINDOW_CHUNKS", limits::WINDOW_CHUNKS as usize),
        ("CALL_WAIT_MS", crate::machine::CALL_WAIT.as_millis() as usize),
    ] {
        writeln!(text, "export const {name} = {value};").unwrap();
    }
    macro_rules! declare {
        ($($name:ty),*) => { $(write!(text, "\nexport {}\n", <$name>::decl(&config)).unwrap();)* };
    }
    declare!(ToController, Selection, Tool, EditSpan, BashOutput);
    declare!(FromController, Phase, Level, ReadySandbox, SharedFolder, Offer);
    declare!(CommandName, UserAnswer, Briefing);
    declare!(Reply, Truncation, TruncatedBy, OutputState, SavedOutput, ImageType);
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

#[test]
fn the_generated_types_are_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../extension/generated.ts");
    if env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(path, generate()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generate(), "extension/generated.ts is stale; run {UPDATE}");
}
