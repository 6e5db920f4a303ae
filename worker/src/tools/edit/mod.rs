//! edit: replaces texts in a file. [`apply`] is the whole of it but the reading and saving.
//!
//! Matching and the diff work on a *view* of the file: decoded, without a byte order mark, and with
//! line feeds for all line endings. The changes are then carried back to the file's own bytes.

mod align;
mod diff;
mod error;
mod fuzzy;
mod matching;
mod source;
mod tally;

use std::ops::Range;
use std::path::Path;

use pi_sbx_protocol::{Answer, EditSpan, Reply, limits};
use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::save::Target;
use super::{Finished, ToolError, files};
pub use diff::Diff;
pub use error::EditError;
use source::Source;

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

pub(super) fn run(
    path: &Path,
    given: &str,
    spans: &[EditSpan],
    body: &[u8],
    cancel: &CancellationToken,
) -> Result<Finished, ToolError> {
    let refuse = |error| ToolError::Edit { error, given: given.into(), edits: spans.len() };
    let edits = split(spans, body).ok_or(ToolError::Malformed("the edits do not fit their text"))?;
    if edits.is_empty() {
        return Err(refuse(EditError::NoEdits));
    }
    let target = Target::resolve(path)?;
    let file = files::persist(|| target.open(OFlags::RDWR)).map_err(|cause| {
        match rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK) {
            Err(denied) => ToolError::Uneditable { given: given.into(), error: denied.into() },
            Ok(()) if super::error::is(&cause, &[Errno::ISDIR]) => ToolError::during(cause, "read"),
            Ok(()) => ToolError::at(cause, "open", path),
        }
    })?;
    let size = target.found.as_ref().map_or(0, |metadata| metadata.len());
    let original = files::read_rest((&file, path), Vec::new(), size, limits::FILE_BYTES, cancel)?;
    let Edited { content, diff } = apply(&original, &edits, given, cancel).map_err(refuse)?;
    drop(original);
    let replaced = target.replace(file, &content, cancel)?;

    let text = format!("Successfully replaced {} block(s) in {given}.", edits.len());
    let reply = Reply::Edited {
        text_bytes: text.len() as u32,
        diff_bytes: diff.display.len() as u32,
        first_changed_line: diff.first_changed_line,
    };
    let body = [text, diff.display, diff.patch].concat().into_bytes();
    Ok(Finished { answer: Answer { reply, body }, replaced })
}

fn split<'a>(spans: &[EditSpan], body: &'a [u8]) -> Option<Vec<Edit<'a>>> {
    let mut rest = str::from_utf8(body).ok()?;
    let mut take = |bytes: u32| {
        let text;
        (text, rest) = rest.split_at_checked(bytes as usize)?;
        Some(text)
    };
    let edits =
        spans.iter().map(|span| Some(Edit { old: take(span.old_bytes)?, new: take(span.new_bytes)? }));
    edits.collect::<Option<_>>().filter(|_| rest.is_empty())
}
