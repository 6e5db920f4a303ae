//! An error as the user is told of it.

use std::fmt::{self, Write};

use crate::text::printable;

/// The most of another program's output that one message quotes.
const MAX_QUOTED_CHARS: usize = 1000;

/// What happened and what to do next. Its `Display` is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    what: String,
    quotation: String,
    fix: String,
    /// Trying again would not help until the user has done something.
    pub is_permanent: bool,
    /// The other side was only slow, so it is worth asking again.
    pub is_timeout: bool,
}

impl Problem {
    /// Both texts are whole sentences.
    pub fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            quotation: String::new(),
            fix: fix.into(),
            is_permanent: false,
            is_timeout: false,
        }
    }

    pub fn permanent(self) -> Self {
        Self { is_permanent: true, ..self }
    }

    pub fn with_timeout(self, is_timeout: bool) -> Self {
        Self { is_timeout, ..self }
    }

    /// Adds another program's output, or the end of it if it is long.
    pub fn quoting(self, output: &str) -> Self {
        let output = output.trim();
        let quotation = match output.char_indices().nth_back(MAX_QUOTED_CHARS) {
            Some((start, _)) => format!("…{}", &output[start..]),
            None => output.to_owned(),
        };
        Self { quotation, ..self }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// What happened, without the quotation.
    pub fn summary(&self) -> String {
        printable(&self.what)
    }

    /// What happened, with the quotation marked so that it cannot pass for our own advice.
    pub fn cause(&self) -> String {
        let mut text = self.summary();
        for line in self.quotation.lines().filter(|line| !line.trim().is_empty()) {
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
        write!(f, "{}{}{}", self.cause(), if self.quotation.is_empty() { ' ' } else { '\n' }, self.fix())
    }
}

impl std::error::Error for Problem {}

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
