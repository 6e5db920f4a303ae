//! The other spellings that read tries: macOS names screenshots in ways that nobody types.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::tools::files;

/// The first spelling that exists, or the error for the given one.
pub fn locate(path: &Path) -> io::Result<(PathBuf, Metadata)> {
    let look = |path: &Path| fs::metadata(path).map(|metadata| (path.to_owned(), metadata));
    files::persist(|| look(path)).or_else(|cause| {
        let Some(typed) = path.to_str() else { return Err(cause) };
        let decomposed: String = typed.nfd().collect();
        let curl = |name: &str| name.replace('\'', "\u{2019}");
        let spellings = [narrow_before_meridiem(typed), decomposed.clone(), curl(typed), curl(&decomposed)];
        spellings.iter().filter(|name| *name != typed).find_map(|name| look(name.as_ref()).ok()).ok_or(cause)
    })
}

fn narrow_before_meridiem(name: &str) -> String {
    let is_meridiem = |at: usize| {
        name.get(at..at + 3)
            .is_some_and(|word| word.eq_ignore_ascii_case("am.") || word.eq_ignore_ascii_case("pm."))
    };
    name.char_indices().map(|(at, c)| if c == ' ' && is_meridiem(at + 1) { '\u{202f}' } else { c }).collect()
}
