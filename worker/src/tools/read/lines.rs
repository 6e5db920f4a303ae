//! A pass over a file that decodes the wanted lines and only counts the others.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;

use encoding_rs::{CoderResult, Decoder, UTF_8};
use tokio_util::sync::CancellationToken;

use super::image::SNIFF_BYTES;
use super::pieces::Pieces;
use crate::js::MAX_LINES;
use crate::tools::head::{Head, count_line_feeds};
use crate::tools::{ToolError, check_cancelled, files};

/// The size of one read: large enough that calls are few, small enough to stay in the processor's cache.
pub const BLOCK_BYTES: usize = 256 * 1024;

pub struct Scanner<'a> {
    file: &'a File,
    cancel: &'a CancellationToken,
    buffer: Vec<u8>,
    filled: usize,
    size: u64,
    position: u64,
    ended: bool,
}

impl<'a> Scanner<'a> {
    /// Reads the first block, which is long enough to tell an image by.
    pub fn start(file: &'a File, size: u64, cancel: &'a CancellationToken) -> Result<Self, ToolError> {
        let buffer = vec![0; (size.min(BLOCK_BYTES as u64) as usize + 1).clamp(2 * SNIFF_BYTES, BLOCK_BYTES)];
        let mut scanner = Self { file, cancel, buffer, filled: 0, size, position: 0, ended: false };
        scanner.advance()?;
        Ok(scanner)
    }

    pub fn block(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    pub fn rewind(&mut self) -> Result<(), ToolError> {
        self.seek(0).and_then(|()| self.advance())
    }

    fn seek(&mut self, position: u64) -> Result<(), ToolError> {
        self.file.seek(SeekFrom::Start(position)).map_err(|cause| ToolError::during(cause, "read"))?;
        (self.position, self.ended) = (position, false);
        Ok(())
    }

    /// The wanted lines, counted from 0 and joined by line feeds, and the file's line feeds plus one.
    pub fn select(&mut self, wanted: Range<u64>) -> Result<(Head, u64), ToolError> {
        let mut text = LossyText::new();
        let mut line = 0;
        // A long selection leaves little to skip, so the file would be read twice.
        let is_short = wanted.end.saturating_sub(wanted.start) <= MAX_LINES as u64;
        let pieces =
            if is_short { Pieces::count(self.file, self.size, self.cancel) } else { Pieces::default() };
        while self.filled > 0 {
            let block = self.block();
            let last_line = line + count_line_feeds(block) as u64;
            if !wanted.is_empty() && wanted.start <= last_line && line < wanted.end {
                let feed_before =
                    |later: u64| memchr::memchr_iter(b'\n', block).nth((later - line - 1) as usize);
                let from =
                    if wanted.start > line { feed_before(wanted.start).map_or(0, |at| at + 1) } else { 0 };
                let to = if wanted.end <= last_line { feed_before(wanted.end) } else { None };
                text.push(&block[from..to.unwrap_or(block.len())], false);
            }
            line = last_line;
            while let Some((end, line_feeds)) = pieces.starting_at(self.position)
                && (line + line_feeds < wanted.start || wanted.end <= line)
            {
                line += line_feeds;
                self.seek(end)?;
            }
            self.advance()?;
        }
        text.push(&[], true);
        Ok((text.head, line + 1))
    }

    fn advance(&mut self) -> Result<(), ToolError> {
        check_cancelled(self.cancel)?;
        self.filled = 0;
        while !self.ended && self.filled < SNIFF_BYTES {
            let room = &mut self.buffer[self.filled..];
            let bytes =
                files::read_some(self.file, room).map_err(|cause| ToolError::during(cause, "read"))?;
            self.position += bytes as u64;
            // The size alone is not trusted, but it ends the chase of a log that keeps growing.
            self.ended = bytes == 0 || (bytes < room.len() && (1..=self.position).contains(&self.size));
            self.filled += bytes;
        }
        Ok(())
    }
}

/// Decodes across blocks, with U+FFFD for what is not UTF-8.
struct LossyText {
    decoder: Decoder,
    piece: String,
    head: Head,
}

impl LossyText {
    fn new() -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { decoder, piece: String::with_capacity(16 * 1024), head: Head::default() }
    }

    fn push(&mut self, mut bytes: &[u8], last: bool) {
        loop {
            self.piece.clear();
            let (outcome, used, _) = self.decoder.decode_to_string(bytes, &mut self.piece, last);
            self.head.push(&self.piece);
            bytes = &bytes[used..];
            if outcome == CoderResult::InputEmpty {
                return;
            }
        }
    }
}
