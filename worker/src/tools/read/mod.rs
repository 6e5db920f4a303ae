//! read: a range of a text's lines, or an image.

mod image;
mod lines;
mod names;
mod pieces;

use std::fmt::Write;
use std::path::Path;

use pi_sbx_protocol::{Answer, Reply, TruncatedBy};
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;

use super::refresh::CacheRefresher;
use super::{ToolError, files};
use crate::capacity::Limit;
use crate::js::{self, MAX_BYTES, MAX_LINES};
use lines::Scanner;

/// `typed` is `path` with the spaces that the model gave it.
pub fn run(
    path: &Path,
    typed: &Path,
    refresher: &CacheRefresher,
    given: &str,
    offset: Option<f64>,
    limit: Option<f64>,
    cancel: &CancellationToken,
) -> Result<Answer, ToolError> {
    let (path, path_at, metadata) = names::locate(path, refresher)
        .or_else(
            |cause| if typed == path { Err(cause) } else { names::locate(typed, refresher).or(Err(cause)) },
        )
        .map_err(|cause| ToolError::at(cause, "access", path))?;
    // The path that was found may be another spelling than the one that was checked.
    super::path_rules::check(&path, false)?;
    files::refuse_special(&path, &metadata)?;
    let file = files::retry(|| path_at.open(OFlags::RDONLY))
        .map_err(|cause| ToolError::at(cause, "access", &path))?;
    refresher.refresh_content(&file);
    let mut scanner = Scanner::start(&file, metadata.len(), cancel)?;
    if let Some(mime_type) = image::sniff(scanner.block()) {
        let start = scanner.block().to_vec();
        let body = files::read_rest((&file, &path), start, metadata.len(), Limit::image(), cancel)?;
        return Ok(Answer { reply: Reply::Image { mime_type }, body });
    }

    // Pi slices an array of lines: fractions are dropped, and a negative end counts from the back.
    let start = offset.map_or(0.0, |offset| (offset - 1.0).max(0.0));
    let mut end = limit.map_or(f64::INFINITY, |limit| start + limit);
    if end <= -1.0 {
        end = end.trunc() + scanner.select(0..0)?.1 as f64;
        scanner.rewind()?;
    }
    let (head, lines) = scanner.select(start as u64..end as u64)?;
    if start >= lines as f64 {
        return Err(ToolError::OffsetBeyondEnd { offset: offset.unwrap_or_default(), lines });
    }

    let first_line_bytes = head.first_line_bytes();
    let (mut text, truncation) = head.finish(MAX_LINES);
    let cap = js::size(MAX_BYTES as u64);
    let first = start + 1.0;
    let _ = match (&truncation, limit) {
        (Some(cut), _) if cut.first_line_exceeds_limit => {
            let (line, size) = (js::number(first.trunc()), js::size(first_line_bytes));
            write!(
                text,
                "[Line {line} is {size}, exceeds {cap} limit. Use bash: sed -n '{line}p' {given} | head -c {MAX_BYTES}]"
            )
        }
        (Some(cut), _) => {
            let last = first + f64::from(cut.output_lines) - 1.0;
            let [first, last, next] = [first, last, last + 1.0].map(js::number);
            let why = if cut.truncated_by == TruncatedBy::Bytes {
                format!(" ({cap} limit)")
            } else {
                String::new()
            };
            write!(text, "\n\n[Showing lines {first}-{last} of {lines}{why}. Use offset={next} to continue.]")
        }
        (None, Some(limit)) => {
            // Taking `start` away and adding it again rounds a fraction as Pi does.
            let reached = start + ((start + limit).min(lines as f64) - start);
            let [rest, next] = [lines as f64 - reached, reached + 1.0].map(js::number);
            match reached < lines as f64 {
                true => write!(text, "\n\n[{rest} more lines in file. Use offset={next} to continue.]"),
                false => Ok(()),
            }
        }
        (None, None) => Ok(()),
    };
    let reply = Reply::Text { truncation, limit_reached: None, lines_truncated: false };
    Ok(Answer { reply, body: text.into_bytes() })
}
