//! What holds for every edit. The fuzz target includes this file too.

use super::{CancellationToken, Edit, apply};

/// Panics if a law is broken, and says whether the edit was made.
pub fn check(original: &[u8], edits: &[Edit]) -> bool {
    let Ok(edited) = apply(original, edits, "f", &CancellationToken::new()) else { return false };
    let bom = "\u{feff}".as_bytes();
    let bom = if original.starts_with(bom) { bom } else { b"" };
    assert!(edited.content.starts_with(bom), "the byte order mark is kept");

    if let Ok(before) = str::from_utf8(&original[bom.len()..]) {
        let after = str::from_utf8(&edited.content[bom.len()..]).expect("UTF-8 stays UTF-8");
        let [before, after] = [before, after].map(|text| text.replace("\r\n", "\n").replace('\r', "\n"));
        assert_eq!(patched(&before, &edited.diff.patch), after, "the patch tells what was done");
    } else if !edits.iter().any(|edit| edit.old.contains('\u{fffd}')) {
        let mut kept = edited.content.iter();
        let mut unknown = original.utf8_chunks().flat_map(|chunk| chunk.invalid());
        assert!(unknown.all(|byte| kept.any(|kept| kept == byte)), "unknown bytes are kept");
    }
    true
}

/// Applies a patch strictly: its context and its line numbers must be right.
fn patched(text: &str, patch: &str) -> String {
    let old: Vec<_> = text.split_inclusive('\n').collect();
    let mut new = Vec::new();
    let mut used = 0;
    let mut rows = patch.split_inclusive('\n').skip(2).peekable();
    while let Some(mut row) = rows.next() {
        if rows.next_if(|next| next.starts_with('\\')).is_some() {
            row = row.trim_end_matches('\n');
        }
        let (sign, line) = row.split_at(1);
        if sign == "@" {
            let numbers: Vec<usize> =
                line.split([' ', ',', '-']).filter_map(|word| word.parse().ok()).collect();
            let [old_start, new_start] = [0, 2].map(|at| numbers[at] - usize::from(numbers[at + 1] > 0));
            new.extend(&old[used..old_start]);
            assert_eq!(new.len(), new_start);
            used = old_start;
        }
        if matches!(sign, " " | "-") {
            assert_eq!(old[used], line);
            used += 1;
        }
        if matches!(sign, " " | "+") {
            new.push(line);
        }
    }
    [new.concat(), old[used..].concat()].concat()
}
