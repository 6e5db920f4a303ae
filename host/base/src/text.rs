//! Reads text, and makes it safe for a terminal, a shell or a command line.

use std::borrow::Cow;

/// The characters that are shown of a long command's start, and of its end.
const SHOWN_CHARACTERS: usize = 100;

/// UTF-8, or what a byte order mark names. Also returns whether any bytes were invalid, and so are now U+FFFD.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (text, has_errors)
}

/// Whether a character can drive a terminal, reorder a line or hide in it.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// The text on one line, with control, zero-width and bidirectional characters escaped.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_invisible(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// A command on one short line. The end is kept too, since Pi's settings can put a prefix before each.
pub fn short_command(text: &str) -> String {
    let text = text.trim();
    let start = text.char_indices().nth(SHOWN_CHARACTERS).map(|(at, _)| at);
    let end = text.char_indices().nth_back(SHOWN_CHARACTERS - 1).map(|(at, _)| at);
    match start.zip(end).filter(|(start, end)| start < end) {
        Some((start, end)) => format!("{} […] {}", printable(&text[..start]), printable(&text[end..])),
        None => printable(text),
    }
}

/// The text quoted as one word of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Whether a name has only ASCII letters, digits and `punctuation`, and cannot be taken for an option.
pub fn is_plain_name(name: &str, punctuation: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// The names with commas between them. Those past `limit` are counted.
pub fn listed(names: &[String], limit: usize) -> String {
    match names.split_at_checked(limit) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
