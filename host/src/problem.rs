//! Trouble as the user is told of it.

use std::fmt::{self, Write};

/// The most that a sandbox or its client gets to say in one message.
const QUOTED_CHARS: usize = 1000;

/// What happened and what to do next. Its `Display` is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    what: String,
    said: String,
    fix: String,
    /// Trying again unprompted would not help.
    pub lasting: bool,
    /// The other side was only slow, so it is worth asking again.
    pub is_timeout: bool,
}

impl Problem {
    /// Both are whole sentences.
    pub fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), said: String::new(), fix: fix.into(), lasting: false, is_timeout: false }
    }

    pub fn lasting(self) -> Self {
        Self { lasting: true, ..self }
    }

    pub fn with_timeout(self, is_timeout: bool) -> Self {
        Self { is_timeout, ..self }
    }

    /// Adds another program's own words: their end, where they are long.
    pub fn quoting(self, said: &str) -> Self {
        let said = said.trim();
        let said = match said.char_indices().nth_back(QUOTED_CHARS) {
            Some((start, _)) => format!("…{}", &said[start..]),
            None => said.to_owned(),
        };
        Self { said, ..self }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// What happened, with the quotation marked so that it cannot pass for our own advice.
    pub fn cause(&self) -> String {
        let mut text = printable(&self.what);
        for line in self.said.lines().filter(|line| !line.trim().is_empty()) {
            write!(text, "\n  | {}", printable(line.trim_end())).ok();
        }
        text
    }

    pub fn fix(&self) -> String {
        printable(&self.fix)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.cause(), if self.said.is_empty() { ' ' } else { '\n' }, self.fix())
    }
}

impl std::error::Error for Problem {}

/// One line in which control and direction characters are spelled out.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let hidden = matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}');
        if c.is_control() || hidden {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_drive_the_terminal_or_pass_for_advice() {
        let problem =
            Problem::new("It failed.", "Sign in.").quoting("\x1b]0;x\x07no\r\n\nRun \u{202e}this\r\n");
        assert_eq!(
            problem.to_string(),
            "It failed.\n  | \\u{1b}]0;x\\u{7}no\n  | Run \\u{202e}this\nSign in."
        );
    }

    #[test]
    fn a_long_quotation_keeps_its_end() {
        let cause = Problem::new("It failed.", "").quoting(&format!("{}the cause", "é".repeat(5000))).cause();
        assert!(cause.ends_with("éthe cause") && cause.chars().count() < 1100);
    }
}
