//! Pi as the library's front end: warnings, notes and questions go over the link.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{Answer, CallId, Frontend};
use tokio::sync::oneshot;

use crate::link::{FromController, Level, Output, RequestId};
use crate::wording::SLASH_COMMAND;

/// The limit on notes in the link. The sandbox can cause them without end, and a suspended Pi reads none.
const MAX_UNREAD_NOTES: usize = 256;

pub struct PiFrontend {
    output: Output,
    warned: RefCell<HashSet<String>>,
    unread_notes: Cell<usize>,
    last_question: Cell<RequestId>,
    open_questions: RefCell<HashMap<RequestId, oneshot::Sender<Answer<usize>>>>,
}

impl PiFrontend {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            warned: RefCell::default(),
            unread_notes: Cell::new(0),
            last_question: Cell::new(0),
            open_questions: RefCell::default(),
        }
    }

    /// Warns, unless the same warning has been given. A reconnection would otherwise repeat it.
    pub fn warn_once(&self, text: String) {
        if self.warned.borrow_mut().insert(text.clone()) {
            self.warn(text);
        }
    }

    /// Call it for each message from Pi, which shows that Pi is running and reads the link.
    pub fn mark_notes_read(&self) {
        self.unread_notes.set(0);
    }

    async fn question(&self, title: String, message: Option<String>, options: Vec<String>) -> Answer<usize> {
        self.last_question.update(|question| question + 1);
        let question = self.last_question.get();
        let (sender, answer) = oneshot::channel();
        self.open_questions.borrow_mut().insert(question, sender);
        let _withdrawal = WithdrawOnDrop { frontend: self, question };
        self.output.send(&FromController::Question { question, title, message, options });
        answer.await.unwrap_or(Answer::Dismissed)
    }

    pub fn on_answer(&self, question: RequestId, answer: Answer<usize>) {
        if let Some(asker) = self.open_questions.borrow_mut().remove(&question) {
            asker.send(answer).ok();
        }
    }
}

impl Frontend for PiFrontend {
    fn warn(&self, text: String) {
        self.output.send(&FromController::Notice { level: Level::Warning, text });
    }

    fn inform(&self, text: String) {
        self.output.send(&FromController::Notice { level: Level::Info, text });
    }

    fn tell_model_later(&self, text: String) {
        self.output.send(&FromController::News { text });
    }

    fn tell_model(&self, text: String, call: Option<CallId>) {
        if self.unread_notes.get() < MAX_UNREAD_NOTES {
            self.unread_notes.update(|count| count + 1);
            self.output.send(&FromController::Note { text, call });
        }
    }

    fn suggest_allowing(&self, call: CallId, arguments: String) {
        self.output.send(&FromController::NotAllowed { call, arguments });
    }

    fn ask(&self, title: String, options: Vec<String>) -> LocalBoxFuture<'_, Answer<usize>> {
        Box::pin(self.question(title, None, options))
    }

    fn confirm(&self, title: String, message: String) -> LocalBoxFuture<'_, Answer<bool>> {
        Box::pin(async { self.question(title, Some(message), Vec::new()).await.map(|index| index == 1) })
    }

    fn command(&self, words: &str) -> String {
        format!("{SLASH_COMMAND} {words}")
    }
}

struct WithdrawOnDrop<'a> {
    frontend: &'a PiFrontend,
    question: RequestId,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        if self.frontend.open_questions.borrow_mut().remove(&self.question).is_some() {
            self.frontend.output.send(&FromController::Withdrawn { question: self.question });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn notes_do_not_pile_up_for_a_silent_pi() {
        let mut wire = Vec::new();
        let (output, writing) = Output::new(&mut wire);
        let frontend = PiFrontend::new(output);
        (0..10_000).for_each(|_| frontend.tell_model("refused".into(), None));
        frontend.mark_notes_read();
        frontend.tell_model("refused".into(), None);
        drop(frontend);
        writing.await.unwrap();
        assert_eq!(String::from_utf8_lossy(&wire).matches("refused").count(), MAX_UNREAD_NOTES + 1);
    }
}
