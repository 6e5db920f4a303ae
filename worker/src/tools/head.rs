//! The start of a text, cut to whole lines as Pi cuts it, with a count of all the rest.

use pi_sbx_protocol::{TruncatedBy, Truncation};

use crate::js::MAX_BYTES;

#[derive(Default)]
pub struct Head {
    /// The whole text, or enough of it to be over the cap.
    kept: String,
    bytes: u64,
    line_feeds: u64,
    first_line_bytes: u64,
    ends_a_line: bool,
}

impl Head {
    pub fn push(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.kept.len() <= MAX_BYTES {
            self.kept.push_str(&text[..text.ceil_char_boundary(MAX_BYTES + 1 - self.kept.len())]);
        }
        if self.line_feeds == 0 {
            self.first_line_bytes += text.find('\n').unwrap_or(text.len()) as u64;
        }
        self.bytes += text.len() as u64;
        self.line_feeds += count_line_feeds(text.as_bytes()) as u64;
        self.ends_a_line = text.ends_with('\n');
    }

    pub fn first_line_bytes(&self) -> u64 {
        self.first_line_bytes
    }

    pub fn finish(mut self, max_lines: usize) -> (String, Option<Truncation>) {
        let total_lines = self.line_feeds + u64::from(self.bytes > 0 && !self.ends_a_line);
        if total_lines <= max_lines as u64 && self.bytes <= MAX_BYTES as u64 {
            return (self.kept, None);
        }
        let wanted = total_lines.min(max_lines as u64) as usize;
        let line_ends = memchr::memchr_iter(b'\n', self.kept.as_bytes()).chain([self.kept.len()]);
        let (lines, bytes) = line_ends
            .take(wanted)
            .take_while(|&end| end <= MAX_BYTES)
            .fold((0, 0), |(lines, _), end| (lines + 1, end));
        self.kept.truncate(bytes);
        let truncation = Truncation {
            truncated_by: if lines < wanted { TruncatedBy::Bytes } else { TruncatedBy::Lines },
            total_lines,
            total_bytes: self.bytes,
            output_lines: lines as u32,
            output_bytes: bytes as u32,
            last_line_partial: false,
            first_line_exceeds_limit: lines == 0,
        };
        (self.kept, Some(truncation))
    }
}

pub fn count_line_feeds(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}
