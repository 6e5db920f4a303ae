//! An edit from its request to its answer: reading the file, and saving it.

use std::fs::File;
use std::path::Path;

use pi_sbx_protocol::{Answer, EditSpan, Reply};
use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::{Diff, Edit, EditError, Edited, apply};
use crate::capacity::Limit;
use crate::tools::refresh::CacheRefresher;
use crate::tools::save::{Original, SaveTarget};
use crate::tools::{Finished, ToolError, error, files};

/// How often an edit starts over because another program saved the file first.
const RESTARTS: u32 = 2;

pub(in crate::tools) fn run(
    path: &Path,
    refresher: &CacheRefresher,
    given: &str,
    spans: &[EditSpan],
    body: &[u8],
    cancel: &CancellationToken,
) -> Result<Finished, ToolError> {
    let edits = split(spans, body).ok_or(ToolError::Malformed("the edits do not fit their text"))?;
    if edits.is_empty() {
        return Err(ToolError::Edit { error: EditError::NoEdits, given: given.into(), edits: 0 });
    }
    let mut restarts = 0;
    let (diff, replaced) = loop {
        match edit_file(path, refresher, given, &edits, cancel) {
            Err(ToolError::ChangedMeanwhile(_)) if restarts < RESTARTS => restarts += 1,
            outcome => break outcome?,
        }
        refresher.refresh_path(path);
    };

    let text = format!("Successfully replaced {} block(s) in {given}.", edits.len());
    let reply = Reply::Edited {
        text_bytes: text.len() as u32,
        diff_bytes: diff.display.len() as u32,
        first_changed_line: diff.first_changed_line,
    };
    let body = [text, diff.display, diff.patch].concat().into_bytes();
    Ok(Finished { answer: Answer { reply, body }, replaced })
}

fn edit_file(
    path: &Path,
    refresher: &CacheRefresher,
    given: &str,
    edits: &[Edit],
    cancel: &CancellationToken,
) -> Result<(Diff, Option<File>), ToolError> {
    let target = SaveTarget::resolve(path, refresher)?;
    let original = files::retry(|| target.open(OFlags::RDWR)).map_err(|cause| {
        match rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK) {
            Err(denied) => ToolError::Uneditable { given: given.into(), error: denied.into() },
            Ok(()) if error::is(&cause, &[Errno::ISDIR]) => ToolError::during(cause, "read"),
            Ok(()) => ToolError::at(cause, "open", path),
        }
    })?;
    let size = original.metadata.len();
    let old = files::read_rest((&original.file, path), Vec::new(), size, Limit::file(), cancel)?;
    let Edited { content, diff } = apply(&old, edits, given, cancel).map_err(|error| ToolError::Edit {
        error,
        given: given.into(),
        edits: edits.len(),
    })?;
    drop(old);
    Ok((diff, target.replace(Original { is_read: true, ..original }, &content, cancel)?))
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
