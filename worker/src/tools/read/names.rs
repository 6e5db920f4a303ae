//! The other spellings that read tries: macOS names screenshots in ways that nobody types.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use crate::tools::files;
use crate::tools::place::Place;
use crate::tools::view::View;

/// The first spelling that exists, or the error for the given one.
pub fn locate(path: &Path, view: &View) -> io::Result<(PathBuf, Place, Metadata)> {
    let look = |path: &Path| {
        let place = Place::of(path);
        files::persist(|| place.metadata()).map(|metadata| (path.to_owned(), place, metadata))
    };
    look(path).or_else(|cause| {
        let Some(typed) = path.to_str() else { return Err(cause) };
        let decomposed: String = typed.nfd().collect();
        let curl = |name: &str| name.replace('\'', "\u{2019}");
        let spellings = [narrow_before_meridiem(typed), decomposed.clone(), curl(typed), curl(&decomposed)];
        let others = spellings.iter().filter(|name| *name != typed).map(Path::new);
        others.inspect(|path| view.refresh_path(path)).find_map(|path| look(path).ok()).ok_or(cause)
    })
}

fn narrow_before_meridiem(name: &str) -> String {
    let is_meridiem = |at: usize| {
        name.get(at..at + 3)
            .is_some_and(|word| word.eq_ignore_ascii_case("am.") || word.eq_ignore_ascii_case("pm."))
    };
    name.char_indices().map(|(at, c)| if c == ' ' && is_meridiem(at + 1) { '\u{202f}' } else { c }).collect()
}
