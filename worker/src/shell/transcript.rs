//! A command's output as the model gets it, in memory that does not grow with it.

use std::time::Duration;

use pi_sbx_protocol::{Answer, OutputState, Reply, SavedOutput, TruncatedBy};

use super::excerpt::Excerpt;
use super::output_store::OutputFile;
use super::tail::Tail;
use crate::js;

pub struct Transcript {
    tail: Tail,
    excerpt: Excerpt,
    saved: OutputFile,
    notes: String,
}

impl Transcript {
    pub fn new(saved: OutputFile) -> Self {
        Self { tail: Tail::default(), excerpt: Excerpt::default(), saved, notes: String::new() }
    }

    /// Adds to the model's text, but not to the output.
    pub fn note(&mut self, note: &str) {
        self.notes += &format!("\n\n[{note}]");
    }

    pub async fn push(&mut self, bytes: &[u8]) {
        self.tail.push(bytes, false);
        self.excerpt.push(bytes);
        self.saved.push(bytes).await;
    }

    /// Saves the output so far, if some of it is no longer shown.
    pub async fn save(&mut self) {
        if self.tail.is_cut() {
            self.saved.flush().await;
        }
    }

    pub fn snapshot(&self) -> (String, OutputState) {
        let (text, truncation) = self.tail.shown();
        (text.into(), OutputState { truncation, saved: self.saved.location() })
    }

    /// The result of a command that ran to its end.
    pub async fn into_answer(mut self, exit_code: i32, time: Duration) -> Answer {
        let (mut text, state) = self.close("(no output)").await;
        if exit_code != 0 {
            text += &format!("\n\nCommand exited with code {exit_code}");
        }
        let reply = Reply::Ran {
            exit_code,
            text_bytes: text.len() as u32,
            state,
            output_truncated: self.excerpt.is_cut(),
            wall_time_seconds: (time.as_secs_f64() * 10.0).round() / 10.0,
        };
        Answer { reply, body: (text + &self.excerpt.into_text()).into_bytes() }
    }

    /// The error for a command that was stopped.
    pub async fn into_failure(mut self, reason: String) -> String {
        let (text, _) = self.close("").await;
        if text.is_empty() { reason } else { format!("{text}\n\n{reason}") }
    }

    async fn close(&mut self, if_empty: &str) -> (String, OutputState) {
        self.tail.push(&[], true);
        self.save().await;
        self.saved.add_to_store().await;
        let (mut text, state) = self.snapshot();
        if text.is_empty() {
            text.push_str(if_empty);
        }
        text.extend(self.notice(&state));
        text.push_str(if text.is_empty() { self.notes.trim_start() } else { &self.notes });
        (text, state)
    }

    fn notice(&self, state: &OutputState) -> Option<String> {
        let cut = state.truncation.as_ref()?;
        let (first, last) = (cut.total_lines + 1 - u64::from(cut.output_lines), cut.total_lines);
        let shown = if cut.last_line_partial {
            let (part, whole) = (js::size(cut.output_bytes.into()), js::size(self.tail.open_line_bytes()));
            format!("last {part} of line {first} (line is {whole})")
        } else if cut.truncated_by == TruncatedBy::Lines {
            format!("lines {first}-{last} of {last}")
        } else {
            format!("lines {first}-{last} of {last} ({} limit)", js::size(js::MAX_BYTES as u64))
        };
        Some(match state.saved.as_ref()? {
            SavedOutput::Path(path) => format!("\n\n[Showing {shown}. Full output: {path}]"),
            SavedOutput::Error(why) => {
                format!("\n\n[Showing {shown}. Could not save the full output: {why}]")
            }
        })
    }
}
