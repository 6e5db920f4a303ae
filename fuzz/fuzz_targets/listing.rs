//! The parser of `sbx ls --json`.
#![no_main]

use pi_sbx_kinds::parse_sbx_listing;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Also inside a row, where chance seldom gets.
    let within = |start: &str, end: &str| [start.as_bytes(), input, end.as_bytes()].concat();
    let name = within(r#"[{"name":""#, r#""}]"#);
    let mounts = within(r#"[{"name":"a","workspaces":["/a"],"mounts":[""#, r#""]}]"#);
    for row in [input, &name, &mounts].into_iter().flat_map(parse_sbx_listing).flatten() {
        let is_plain = row.name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
        assert!(is_plain && !row.name.is_empty() && !row.name.starts_with('-'), "a name is a safe argument");
    }
});
