//! The result of a file tool.

use std::fs::File;

use pi_sbx_protocol::{Answer, Reply};

pub struct Finished {
    pub answer: Answer,
    /// The file that a save replaced. Closing it frees its blocks, which can take as long as the
    /// save did, so the answer should go first.
    pub replaced: Option<File>,
}

impl From<Answer> for Finished {
    fn from(answer: Answer) -> Self {
        Self { answer, replaced: None }
    }
}

pub fn whole_text(text: impl Into<String>) -> Answer {
    Answer { reply: Reply::WHOLE_TEXT, body: text.into().into_bytes() }
}
