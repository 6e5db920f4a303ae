//! Names with unusual spaces. Pi turns those into plain ones, and so cannot reach a file that has one.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::refresh::CacheRefresher;

fn is_unusual_space(c: char) -> bool {
    matches!(c, '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}')
}

/// The path to use in place of `path`, if there is one. A name stays as it is if it exists, and otherwise gets
/// plain spaces, as in Pi. With `creates`, a name that exists in neither form stays too.
pub fn respell(path: &Path, given: &str, creates: bool) -> Option<PathBuf> {
    if !given.contains(is_unusual_space) || is_present(path) {
        return None;
    }
    // The working directory's names are not the model's, and are right as they are.
    let plain = |name: &OsStr| -> OsString {
        match name.to_str().filter(|name| given.contains(name)) {
            Some(name) => name.replace(is_unusual_space, " ").into(),
            None => name.into(),
        }
    };
    let name_by_name = |folder: PathBuf, name: &OsStr| {
        let (exact, plain) = (folder.join(name), folder.join(plain(name)));
        if exact == plain || is_present(&exact) || creates && !is_present(&plain) { exact } else { plain }
    };
    let all_plain: PathBuf = path.iter().map(plain).collect();
    Some(if is_present(&all_plain) { all_plain } else { path.iter().fold(PathBuf::new(), name_by_name) })
}

/// Whether the name is taken, if only by a dangling symlink.
fn is_present(path: &Path) -> bool {
    CacheRefresher::of(path);
    path.symlink_metadata().is_ok()
}
