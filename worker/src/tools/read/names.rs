//! The other spellings that read tries: macOS names screenshots in ways that nobody types.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::tools::files;
use crate::tools::path_at::PathAt;
use crate::tools::refresh::CacheRefresher;

/// The first spelling that exists, or the error for the given one.
pub fn locate(path: &Path, refresher: &CacheRefresher) -> io::Result<(PathBuf, PathAt, Metadata)> {
    let look = |path: &Path| {
        let path_at = PathAt::of(path);
        files::retry(|| path_at.metadata()).map(|metadata| (path.to_owned(), path_at, metadata))
    };
    look(path).or_else(|cause| {
        let Some(typed) = path.to_str() else { return Err(cause) };
        let decomposed: String = typed.nfd().collect();
        let curl = |name: &str| name.replace('\'', "\u{2019}");
        let spellings = [narrow_before_meridiem(typed), decomposed.clone(), curl(typed), curl(&decomposed)];
        let others = spellings.iter().filter(|name| *name != typed).map(Path::new);
        others.inspect(|path| refresher.refresh_path(path)).find_map(|path| look(path).ok()).ok_or(cause)
    })
}

fn narrow_before_meridiem(name: &str) -> String {
    let is_meridiem = |at: usize| {
        name.get(at..at + 3)
            .is_some_and(|word| word.eq_ignore_ascii_case("am.") || word.eq_ignore_ascii_case("pm."))
    };
    name.char_indices().map(|(at, c)| if c == ' ' && is_meridiem(at + 1) { '\u{202f}' } else { c }).collect()
}
