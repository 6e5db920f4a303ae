//! The edit engine. The input is text to keep, an old text, a new text, and so on, split at `|`.
#![no_main]

#[path = "../../worker/src/tools/tests/edit_laws.rs"]
mod edit_laws;

use pi_sbx_worker::tools::edit::{Edit, apply};
use tokio_util::sync::CancellationToken;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parts: Vec<_> = input.split(|&byte| byte == b'|').collect();
    let texts: Vec<_> = parts.iter().map(|part| String::from_utf8_lossy(part)).collect();
    let edits: Vec<_> = texts.as_chunks().0.iter().map(|[_, old, new]| Edit { old, new }).collect();
    // With the old texts in it they match exactly. Without, they may match loosely.
    for kept in [2, 1] {
        let original: Vec<u8> =
            parts.chunks(3).flat_map(|three| three[..kept.min(three.len())].concat()).collect();
        edit_laws::check(&original, &edits);
    }
});
