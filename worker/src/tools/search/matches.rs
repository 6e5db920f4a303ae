//! The matching lines of one file, with their context.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use tokio_util::sync::CancellationToken;

use super::pattern::{Pattern, StoppableMatcher};
use crate::capacity::Limit;
use crate::tools::files;

/// Pi's cap on a shown line, in UTF-16 units.
pub const LINE_UNITS: usize = 500;
/// The size of a file's first read. Most source files fit, and so take one call.
const FIRST_READ_BYTES: usize = 16 * 1024;

pub struct Line {
    pub number: u64,
    pub is_match: bool,
    pub text: String,
    pub is_cut: bool,
}

/// How a file came to be searched, which decides what a NUL in it means.
#[derive(Clone, Copy)]
pub enum Origin {
    /// With the size, a short read that reaches it ends the file, and no empty one is needed.
    Walk {
        size: Option<u64>,
    },
    Named {
        size: u64,
    },
}

pub struct FileSearcher<'a> {
    matcher: StoppableMatcher<'a>,
    searcher: Searcher,
    first_read: Vec<u8>,
    stop: &'a CancellationToken,
}

impl<'a> FileSearcher<'a> {
    pub fn new(pattern: &'a Pattern, context: u64, stop: &'a CancellationToken) -> Self {
        let context = usize::try_from(context).unwrap_or(usize::MAX);
        let searcher = SearcherBuilder::new()
            .before_context(context)
            .after_context(context)
            .heap_limit(Some(Limit::search_line().bytes))
            .build();
        Self { matcher: pattern.matcher(stop), searcher, first_read: vec![0; FIRST_READ_BYTES], stop }
    }

    /// Gives `take` each line until it answers false.
    pub fn search(&mut self, file: &File, origin: Origin, take: impl FnMut(Line) -> bool) -> io::Result<()> {
        let bytes = files::read_some(file, &mut self.first_read)?;
        let has_bom =
            matches!(self.first_read[..bytes], [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0xef, 0xbb, 0xbf, ..]);
        self.searcher.set_binary_detection(match origin {
            Origin::Walk { .. } => BinaryDetection::quit(0),
            // rg maps a named file and leaves NULs alone. In one that it must read, they end lines.
            Origin::Named { size } if size > 0 && !has_bom => BinaryDetection::none(),
            Origin::Named { .. } => BinaryDetection::convert(0),
        });
        let left = if let Origin::Walk { size } = origin { size } else { None };
        let mut reader = Reader {
            file,
            first_read: &self.first_read,
            unread: 0..bytes,
            left,
            ended: false,
            stop: self.stop,
        };
        reader.count(bytes, FIRST_READ_BYTES);
        self.searcher.search_reader(&self.matcher, reader, Lines(take))
    }
}

/// Spares the call that the searcher would spend on a byte order mark. It still fills each buffer
/// as the file would, because rg's verdict on a binary file depends on where its reads end.
struct Reader<'a> {
    file: &'a File,
    first_read: &'a [u8],
    unread: Range<usize>,
    /// How many bytes the file has yet to give, if that is known.
    left: Option<u64>,
    ended: bool,
    stop: &'a CancellationToken,
}

impl Reader<'_> {
    fn count(&mut self, bytes: usize, room: usize) {
        self.left = self.left.and_then(|left| left.checked_sub(bytes as u64));
        self.ended = bytes == 0 || (bytes < room && self.left == Some(0));
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && !self.ended && self.stop.is_cancelled() {
            return Err(io::Error::other("stopped"));
        }
        let mut bytes = (&self.first_read[self.unread.clone()]).read(buffer)?;
        self.unread.start += bytes;
        if bytes < buffer.len() && !self.ended {
            let more = files::read_some(self.file, &mut buffer[bytes..])?;
            self.count(more, buffer.len() - bytes);
            bytes += more;
        }
        Ok(bytes)
    }
}

struct Lines<F>(F);

impl<F: FnMut(Line) -> bool> Sink for Lines<F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        Ok(self.0(Line::new(found.line_number(), true, found.bytes())))
    }

    fn context(&mut self, _: &Searcher, found: &SinkContext) -> io::Result<bool> {
        Ok(self.0(Line::new(found.line_number(), false, found.bytes())))
    }
}

impl Line {
    fn new(number: Option<u64>, is_match: bool, bytes: &[u8]) -> Self {
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        // No unit takes more than three bytes, so this is past the cap.
        let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * LINE_UNITS)]).into_owned();
        let mut units = 0;
        let cut = text.find(|c: char| {
            units += c.len_utf16();
            units > LINE_UNITS
        });
        if let Some(cut) = cut {
            text.replace_range(cut.., "... [truncated]");
        }
        Self { number: number.unwrap_or_default(), is_match, text, is_cut: cut.is_some() }
    }
}
