//! A file as it was saved, and the way from its view back to its bytes.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memmem, memrchr};

use super::{EditError, Replacement};

const BOM: &[u8] = "\u{feff}".as_bytes();
const UNKNOWN: char = char::REPLACEMENT_CHARACTER;

pub struct Source<'a> {
    bom: &'a [u8],
    bytes: &'a [u8],
    /// Borrowed if `bytes` is all UTF-8.
    text: Cow<'a, str>,
}

impl<'a> Source<'a> {
    pub fn decode(file: &'a [u8]) -> Result<Self, EditError> {
        if is_wide(file) {
            return Err(EditError::WideEncoding);
        }
        let (bom, bytes) = file.split_at(if file.starts_with(BOM) { BOM.len() } else { 0 });
        Ok(Self { bom, bytes, text: encoding_rs::UTF_8.decode_without_bom_handling(bytes).0 })
    }

    pub fn view(&self) -> Cow<'_, str> {
        to_line_feeds(&self.text)
    }

    /// The file with replacements of its view made, and every other byte as it was.
    pub fn rewrite(&self, replacements: &[Replacement]) -> Result<Vec<u8>, EditError> {
        let mut in_text = text_offsets(&self.text);
        let mut in_bytes = byte_offsets(self.bytes);
        let is_damaged = matches!(self.text, Cow::Owned(_));
        let is_legacy =
            is_damaged && self.bom.is_empty() && self.bytes.utf8_chunks().all(|c| c.valid().is_ascii());
        let mut file = self.bom.to_vec();
        let mut copied = 0;
        for Replacement { range, text } in replacements {
            let mut range = in_text(range.start)..in_text(range.end);
            let text = text.replace('\n', self.ending_at(range.start));
            let mut new = text.as_str();
            // What the old and new texts share is taken from the file, so its unknown bytes stay.
            let (before, after) =
                if is_damaged { shared_ends(&self.text[range.clone()], new) } else { (0, 0) };
            let start = in_bytes(range.start);
            range = range.start + before..range.end - after;
            new = &new[before..new.len() - after];
            let replaced: Range<usize> = in_bytes(range.start)..in_bytes(range.end);
            let end = in_bytes(range.end + after);
            if new.contains(UNKNOWN) && str::from_utf8(&self.bytes[replaced.clone()]).is_err() {
                return Err(EditError::WouldLoseBytes);
            }
            if is_legacy && !new.is_ascii() {
                return Err(EditError::WouldMixEncodings);
            }
            join(&mut file, &self.bytes[copied..start]);
            let parts = [&self.bytes[start..replaced.start], new.as_bytes(), &self.bytes[replaced.end..end]];
            join(&mut file, &parts.concat());
            copied = end;
        }
        join(&mut file, &self.bytes[copied..]);
        Ok(file)
    }

    /// The ending that new lines get: that of the line at `offset`, or else of the one before. A
    /// lone carriage return is an ending only in a file with no line feed.
    fn ending_at(&self, offset: usize) -> &'static str {
        let text = self.text.as_bytes();
        match memchr(b'\n', &text[offset..]).map(|at| offset + at).or_else(|| memrchr(b'\n', text)) {
            Some(feed) if text[..feed].ends_with(b"\r") => "\r\n",
            None if text.contains(&b'\r') => "\r",
            _ => "\n",
        }
    }
}

pub fn to_line_feeds(text: &str) -> Cow<'_, str> {
    if memchr(b'\r', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut view = String::with_capacity(text.len());
    let mut copied = 0;
    for at in memchr::memchr_iter(b'\r', text.as_bytes()) {
        view.push_str(&text[copied..at]);
        copied = at + 1;
        if !text[copied..].starts_with('\n') {
            view.push('\n');
        }
    }
    (view + &text[copied..]).into()
}

/// Appends, and keeps a carriage return and a line feed that were two line breaks from becoming one.
fn join(file: &mut Vec<u8>, part: &[u8]) {
    if file.ends_with(b"\r") && part.starts_with(b"\n") {
        file.push(b'\n');
    }
    file.extend_from_slice(part);
}

/// Maps rising offsets in the view to offsets in the text, where each CRLF is one byte longer.
fn text_offsets(text: &str) -> impl FnMut(usize) -> usize {
    let mut pairs = memmem::find_iter(text.as_bytes(), "\r\n").peekable();
    let mut passed = 0;
    move |offset| {
        while pairs.next_if(|&at| at < offset + passed).is_some() {
            passed += 1;
        }
        offset + passed
    }
}

/// Maps rising offsets in the text to offsets in the bytes that it was decoded from.
fn byte_offsets(bytes: &[u8]) -> impl FnMut(usize) -> usize {
    let mut chunks = bytes.utf8_chunks().peekable();
    let (mut text_at, mut bytes_at) = (0, 0);
    move |offset| {
        while let Some(chunk) = chunks.next_if(|chunk| text_at + chunk.valid().len() < offset) {
            text_at += chunk.valid().len() + UNKNOWN.len_utf8();
            bytes_at += chunk.valid().len() + chunk.invalid().len();
        }
        bytes_at + offset - text_at
    }
}

/// The lengths of the start and of the end that two texts share, without overlap.
fn shared_ends(old: &str, new: &str) -> (usize, usize) {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(old, new)| old == new).map(|(c, _)| c.len_utf8()).sum()
    }
    let before = shared(old.chars().zip(new.chars()));
    (before, shared(old[before..].chars().rev().zip(new[before..].chars().rev())))
}

/// UTF-16 or UTF-32, told by a byte order mark or by the zero in most characters of Latin text.
fn is_wide(file: &[u8]) -> bool {
    let units = file[..file.len().min(1024)].as_chunks::<2>().0;
    let mostly = |zero: usize| {
        let narrow = units.iter().filter(|unit| unit[zero] == 0 && unit[1 - zero] != 0).count();
        narrow >= 2 && narrow * 4 >= units.len() * 3
    };
    matches!(file, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 0, 0xfe, 0xff, ..]) || mostly(0) || mostly(1)
}
