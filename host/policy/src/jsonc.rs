//! Reads a file of JSON with comments, as users save it, and says on which line each node is.

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use pi_sbx_base::Problem;
use pi_sbx_base::text::decode;

#[derive(Debug, PartialEq)]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

pub fn error(line: usize, cause: impl Into<String>) -> ParseError {
    ParseError { line, cause: cause.into() }
}

impl ParseError {
    /// `page` is the page of the docs that describes the file.
    pub fn in_file(self, name: &str, page: &str) -> Problem {
        invalid_file(format!("{name}:{}: {}", self.line, self.sentence()), page)
    }

    /// The cause, with its closing mark.
    pub fn sentence(&self) -> String {
        format!("{}{}", self.cause, if self.cause.ends_with('?') { "" } else { "." })
    }
}

pub fn invalid_file(what: String, page: &str) -> Problem {
    Problem::new(what, format!("Correct the file; {page} describes it.")).permanent()
}

pub struct Document {
    text: String,
    line_ends: Vec<usize>,
}

impl Document {
    pub fn new(bytes: &[u8]) -> Result<Self, ParseError> {
        let (text, has_errors) = decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some((valid, _)) = text.split_once(char::REPLACEMENT_CHARACTER).filter(|_| has_errors) {
            return Err(error(valid.split('\n').count(), "the text is not UTF-8"));
        }
        if text.trim().is_empty() {
            // A save that failed must not drop the denials unnoticed.
            return Err(error(1, "the file is empty; write {} for no rules"));
        }
        Ok(Self { line_ends: text.match_indices('\n').map(|(at, _)| at).collect(), text })
    }

    /// `None` if it has only comments.
    pub fn value(&self) -> Result<Option<Value<'_>>, ParseError> {
        let options = ParseOptions { allow_missing_commas: false, ..Default::default() };
        let parsed = parse_to_ast(&self.text, &CollectOptions::default(), &options).map_err(|syntax| {
            error(syntax.line_display(), format!("{} at column {}", syntax.kind(), syntax.column_display()))
        })?;
        Ok(parsed.value)
    }

    pub fn line(&self, node: &impl Ranged) -> usize {
        self.line_ends.partition_point(|at| *at < node.start()) + 1
    }
}
