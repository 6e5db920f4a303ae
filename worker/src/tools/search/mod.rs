//! grep and find, as Pi gets them from rg and fd, but in the order of their paths.

pub mod find;
pub mod grep;
mod grep_output;
mod ignores;
mod long_line;
mod matches;
mod pattern;
mod schedule;
mod walk;

use pi_sbx_protocol::{Answer, Reply, limits};

use super::ToolError;
use super::head::Head;
use crate::capacity::Limit;
use crate::js;

/// Pi floors a limit, and takes one below 1 for 1.
fn whole_limit(limit: Option<f64>, default: f64) -> f64 {
    limit.unwrap_or(default).floor().max(1.0)
}

fn check_length(pattern: &str) -> Result<(), ToolError> {
    if pattern.len() > limits::PATTERN_BYTES {
        return Err(ToolError::TooLarge {
            what: "The pattern".into(),
            limit: Limit::fixed(limits::PATTERN_BYTES),
        });
    }
    Ok(())
}

fn without_leading_dots(glob: &str) -> &str {
    glob.trim_start_matches("./")
}

fn with_notices(text: impl Into<String>, notices: &[String]) -> String {
    let text = text.into();
    if notices.is_empty() { text } else { format!("{text}\n\n[{}]", notices.join(". ")) }
}

/// The rows of a result. Those past Pi's cap are only counted.
#[derive(Default)]
struct Rows {
    head: Head,
    count: u64,
}

/// What a result's notices tell, besides the cap on its size.
struct Notices {
    /// What the limit counts.
    unit: &'static str,
    limit_reached: Option<f64>,
    lines_truncated: bool,
    others: Vec<String>,
}

impl Rows {
    fn push(&mut self, row: &str) {
        if self.count > 0 {
            self.head.push("\n");
        }
        self.head.push(row);
        self.count += 1;
    }

    fn finish(self, Notices { unit, limit_reached, lines_truncated, others }: Notices) -> Answer {
        let (text, mut truncation) = self.head.finish(usize::MAX);
        let mut notices = Vec::new();
        if let Some(limit) = limit_reached {
            let [limit, double] = [limit, limit * 2.0].map(js::number);
            notices.push(format!(
                "{limit} {unit} limit reached. Use limit={double} for more, or refine pattern"
            ));
        }
        if let Some(truncation) = &mut truncation {
            truncation.total_lines = self.count;
            notices.push(format!("{} limit reached", js::size(js::MAX_BYTES as u64)));
        }
        if lines_truncated {
            let units = matches::LINE_UNITS;
            notices.push(format!("Some lines truncated to {units} chars. Use read tool to see full lines"));
        }
        notices.extend(others);
        let text = with_notices(text, &notices);
        Answer { reply: Reply::Text { truncation, limit_reached, lines_truncated }, body: text.into_bytes() }
    }
}
