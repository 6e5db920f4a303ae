//! edit: replaces texts in a file. [`apply`] is the whole of it but the reading and saving.
//!
//! Matching and the diff work on a *view* of the file: decoded, without a byte order mark, and with
//! line feeds for all line endings. The changes are then carried back to the file's own bytes.

mod align;
mod call;
mod diff;
mod fuzzy;
mod matching;
mod occurrences;
mod source;

use std::ops::Range;

use tokio_util::sync::CancellationToken;

pub(super) use call::run;
pub use diff::Diff;
use source::Source;

pub use super::edit_error::EditError;

#[derive(Clone, Copy, Debug)]
pub struct Edit<'a> {
    pub old: &'a str,
    pub new: &'a str,
}

#[derive(Debug)]
pub struct Edited {
    pub content: Vec<u8>,
    pub diff: Diff,
}

/// A range of a text and what takes its place. Lists of them are sorted and do not overlap.
struct Replacement {
    range: Range<usize>,
    text: String,
}

/// Applies edits that all match the original. `name` heads the patch.
pub fn apply(
    original: &[u8],
    edits: &[Edit],
    name: &str,
    cancel: &CancellationToken,
) -> Result<Edited, EditError> {
    let source = Source::decode(original)?;
    let view = source.view();
    let replacements = matching::locate(&view, edits, cancel)?;
    let changed = replace(&view, 0..view.len(), &replacements);
    if changed == view {
        return Err(EditError::NoChange);
    }
    let diff = diff::describe(name, &view, &replacements, cancel)?;
    // By address: musl compares a byte at a time.
    let content = if std::ptr::eq(view.as_bytes(), original) {
        changed.into_bytes()
    } else {
        source.rewrite(&replacements)?
    };
    Ok(Edited { content, diff })
}

/// One part of a text, with the replacements that lie in it.
fn replace(text: &str, part: Range<usize>, replacements: &[Replacement]) -> String {
    let added: usize = replacements.iter().map(|replacement| replacement.text.len()).sum();
    let mut result = String::with_capacity(part.len() + added);
    let mut copied = part.start;
    for replacement in replacements {
        result.push_str(&text[copied..replacement.range.start]);
        result.push_str(&replacement.text);
        copied = replacement.range.end;
    }
    result.push_str(&text[copied..part.end]);
    result
}
