//! Pi's forgiving form of a text: NFKC, plain quotes and dashes, and no space at a line's end.

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

use crate::js;

/// Normalises a text. The result has the same line feeds, and folding it again changes nothing.
pub fn fold(text: &str) -> Cow<'_, str> {
    if is_plain_ascii(text.as_bytes()) {
        return text.into();
    }
    let mut folded = String::new();
    let (mut copied, mut start) = (0, 0);
    for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
        let line = &text[start..end];
        let plain = fold_line(line);
        if plain.len() != line.len() || matches!(plain, Cow::Owned(_)) {
            folded.reserve(text.len() - copied);
            folded.push_str(&text[copied..start]);
            folded.push_str(&plain);
            copied = end;
        }
        start = end + 1;
    }
    if copied == 0 { text.into() } else { (folded + &text[copied..]).into() }
}

/// Whether folding would change nothing, as in most source files.
/// With no early exit, the compiler checks many bytes at a time.
fn is_plain_ascii(text: &[u8]) -> bool {
    let is_blank = |byte: u8| (byte <= b' ') & (byte != b'\n');
    let Some(&last) = text.last() else { return true };
    let pairs = text.iter().zip(&text[1..]);
    let trails =
        pairs.fold(is_blank(last), |trails, (&byte, &next)| trails | (is_blank(byte) & (next == b'\n')));
    !trails && text.is_ascii()
}

fn fold_line(line: &str) -> Cow<'_, str> {
    if line.is_ascii()
        || (is_nfkc_quick(line.chars()) == IsNormalized::Yes && line.chars().all(|c| plain(c) == c))
    {
        return line.trim_end_matches(js::is_space).into();
    }
    let mut folded: String = line.nfkc().map(plain).collect();
    folded.truncate(folded.trim_end_matches(js::is_space).len());
    folded.into()
}

/// The ASCII form of a quote or a dash. Unusual spaces need no entry: NFKC has made them plain.
fn plain(c: char) -> char {
    match c {
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        c => c,
    }
}
