//! grep's result: its rows, where the limit cuts them off, and what could not be searched.

use std::io;

use pi_sbx_protocol::{Answer, limits};

use super::matches::Line;
use super::{Notices, Rows, with_notices};
use crate::capacity::Limit;
use crate::tools::{ToolError, whole_text};

/// Counts matches against the limit. The last match within it keeps the context after it, and it
/// takes one more match to show that the limit cut anything off.
#[derive(Clone, Copy)]
pub struct Quota {
    limit: f64,
    context: u64,
    matches: u64,
    /// Where that context ends, while its file is being searched.
    last_line: u64,
}

impl Quota {
    pub fn new(limit: f64, context: u64) -> Self {
        Self { limit, context, matches: 0, last_line: 0 }
    }

    /// Counts a line, and gives the mark that it is shown with, if it is shown.
    pub fn admit(&mut self, line: &Line) -> Option<char> {
        let is_spent = self.matches as f64 >= self.limit;
        self.matches += u64::from(line.is_match);
        if is_spent {
            return (line.number <= self.last_line).then_some('-');
        }
        self.last_line = line.number + self.context;
        Some(if line.is_match { ':' } else { '-' })
    }

    pub fn wants_after(&self, line: &Line) -> bool {
        !self.is_exceeded() || line.number < self.last_line
    }

    fn is_exceeded(&self) -> bool {
        self.matches as f64 > self.limit
    }
}

pub struct GrepOutput {
    quota: Quota,
    rows: Rows,
    file: String,
    lines_truncated: bool,
    /// The first of them, as many as a message holds.
    failures: Vec<String>,
    failure_bytes: usize,
    failure_count: u64,
}

impl GrepOutput {
    pub fn new(quota: Quota) -> Self {
        let (rows, file, failures) = Default::default();
        Self { quota, rows, file, lines_truncated: false, failures, failure_bytes: 0, failure_count: 0 }
    }

    pub fn begin_file(&mut self, label: &str) {
        label.clone_into(&mut self.file);
        self.quota.last_line = 0;
    }

    /// Takes a line of the current file, and says whether the next one matters.
    pub fn take(&mut self, line: Line) -> bool {
        if let Some(mark) = self.quota.admit(&line) {
            self.rows.push(&format!("{}{mark}{}{mark} {}", self.file, line.number, line.text));
            self.lines_truncated |= line.is_cut;
        }
        self.quota.wants_after(&line)
    }

    pub fn is_full(&self) -> bool {
        self.quota.is_exceeded()
    }

    pub fn fail(&mut self, path: &str, cause: &io::Error) {
        self.failure_count += 1;
        if self.failure_bytes < limits::MESSAGE_BYTES {
            // The searcher's only error of its own is a full buffer.
            let failure = match cause.raw_os_error() {
                Some(_) => format!("{path}: {cause}"),
                None => {
                    format!("{path}: a line with its context is over the limit of {}", Limit::search_line())
                }
            };
            self.failure_bytes += failure.len();
            self.failures.push(failure);
        }
    }

    /// `ignores_notice` is about ignore files that were not applied.
    pub fn finish(self, ignores_notice: Option<String>) -> Result<Answer, ToolError> {
        let mut others = Vec::from_iter(ignores_notice);
        if self.quota.matches == 0 {
            return match self.failures.is_empty() {
                true => Ok(whole_text(with_notices("No matches found", &others))),
                false => Err(ToolError::Grep(with_notices(self.failures.join("\nrg: "), &others))),
            };
        }
        let limit_reached = self.is_full().then_some(self.quota.limit);
        // A result that the limit cut is known to be partial already.
        let failure =
            self.failures.first().filter(|_| limit_reached.is_none()).map(|first| match self.failure_count {
                1 => format!("Could not search {first}"),
                count => format!("Could not search {count} paths, such as {first}"),
            });
        others.extend(failure);
        Ok(self.rows.finish(Notices {
            unit: "matches",
            limit_reached,
            lines_truncated: self.lines_truncated,
            others,
        }))
    }
}
