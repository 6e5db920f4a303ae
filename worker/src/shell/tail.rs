//! The end of a command's output as text, and the part of it that the model is shown.

use encoding_rs::{Decoder, UTF_8};
use memchr::{memchr_iter, memrchr};
use pi_sbx_protocol::{TruncatedBy, Truncation};

use crate::js::{self, MAX_BYTES, MAX_LINES};

/// Pi looks at all of an output up to this size, and at half as much of a longer one.
const WINDOW_BYTES: usize = 4 * MAX_BYTES;

pub struct Tail {
    decoder: Decoder,
    recent: String,
    total_bytes: u64,
    newlines: u64,
    open_line_bytes: u64,
}

impl Default for Tail {
    fn default() -> Self {
        let decoder = UTF_8.new_decoder_with_bom_removal();
        Self { decoder, recent: String::new(), total_bytes: 0, newlines: 0, open_line_bytes: 0 }
    }
}

impl Tail {
    /// Nothing may be pushed after the `last` bytes.
    pub fn push(&mut self, mut bytes: &[u8], last: bool) {
        if self.recent.len() > 2 * WINDOW_BYTES {
            self.recent.drain(..self.recent.floor_char_boundary(self.recent.len() - WINDOW_BYTES));
        }
        let start = self.recent.len();
        loop {
            self.recent.reserve(bytes.len() + 16);
            let (result, used, _) = self.decoder.decode_to_string(bytes, &mut self.recent, last);
            bytes = &bytes[used..];
            if result == encoding_rs::CoderResult::InputEmpty {
                break;
            }
        }
        let added = &self.recent.as_bytes()[start..];
        self.total_bytes += added.len() as u64;
        self.newlines += memchr_iter(b'\n', added).count() as u64;
        self.open_line_bytes = match memrchr(b'\n', added) {
            Some(newline) => (added.len() - newline - 1) as u64,
            None => self.open_line_bytes + added.len() as u64,
        };
    }

    pub fn is_cut(&self) -> bool {
        self.total_bytes > MAX_BYTES as u64 || self.total_lines() > MAX_LINES as u64
    }

    /// The size of the text after the last newline.
    pub fn open_line_bytes(&self) -> u64 {
        self.open_line_bytes
    }

    pub fn shown(&self) -> (&str, Option<Truncation>) {
        if !self.is_cut() {
            return (&self.recent, None);
        }
        let shown = fit(self.window());
        let truncation = Truncation {
            truncated_by: shown.cut_by,
            total_lines: self.total_lines(),
            total_bytes: self.total_bytes,
            output_lines: shown.lines as u32,
            output_bytes: shown.text.len() as u32,
            last_line_partial: shown.starts_inside_line,
            first_line_exceeds_limit: false,
        };
        (shown.text, Some(truncation))
    }

    fn total_lines(&self) -> u64 {
        self.newlines + u64::from(self.open_line_bytes > 0)
    }

    /// The window starts with a whole line, unless that would leave nothing to read.
    fn window(&self) -> &str {
        if self.total_bytes <= WINDOW_BYTES as u64 {
            return &self.recent;
        }
        let (before, window) = self.recent.split_at(last_bytes_start(&self.recent, WINDOW_BYTES / 2));
        match window.split_once('\n') {
            Some((_, lines)) if !before.ends_with('\n') && !is_blank(lines) => lines,
            _ => window,
        }
    }
}

struct Shown<'a> {
    text: &'a str,
    lines: usize,
    cut_by: TruncatedBy,
    starts_inside_line: bool,
}

/// The longest run of last lines within both limits.
fn fit(window: &str) -> Shown<'_> {
    let text = window.strip_suffix('\n').unwrap_or(window);
    let line_starts = memchr_iter(b'\n', text.as_bytes()).rev().map(|newline| newline + 1).chain([0]);
    let fitting = line_starts.take(MAX_LINES).take_while(|start| text.len() - start <= MAX_BYTES);
    let (lines, whole_lines_start) = fitting.fold((0, None), |(lines, _), start| (lines + 1, Some(start)));
    if whole_lines_start == Some(0) && window.len() <= MAX_BYTES {
        return Shown { text: window, lines, cut_by: TruncatedBy::Bytes, starts_inside_line: false };
    }

    // A line too long to fit is shown in part where the model would otherwise see only blanks.
    let starts_inside_line = whole_lines_start.is_none_or(|start| {
        let has_room = start > 0 && lines < MAX_LINES && text.len() - start + 1 < MAX_BYTES;
        has_room && is_blank(&text[start..]) && !text[..start - 1].rsplit('\n').take(1).all(is_blank)
    });
    let start =
        whole_lines_start.filter(|_| !starts_inside_line).unwrap_or(last_bytes_start(text, MAX_BYTES));
    let lines = lines + usize::from(starts_inside_line);
    let by_lines = lines == MAX_LINES || whole_lines_start == Some(0);
    let cut_by = if by_lines { TruncatedBy::Lines } else { TruncatedBy::Bytes };
    Shown { text: &text[start..], lines, cut_by, starts_inside_line }
}

fn last_bytes_start(text: &str, bytes: usize) -> usize {
    text.ceil_char_boundary(text.len().saturating_sub(bytes))
}

fn is_blank(text: &str) -> bool {
    text.chars().all(js::is_space)
}
