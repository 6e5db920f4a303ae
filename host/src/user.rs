//! The controller's way to the person at Pi, and to the model.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tokio::sync::oneshot;

use crate::link::{FromController, Level, Output, RequestId, UserAnswer};

/// The sandbox can cause notes without end, and a suspended Pi takes none.
const MAX_UNREAD_NOTES: usize = 256;

/// Until it is attached to Pi, nobody answers and notices go to stderr.
#[derive(Clone, Default)]
pub struct User(Rc<Shared>);

#[derive(Default)]
struct Shared {
    output: OnceCell<Output>,
    warned: RefCell<HashSet<String>>,
    unread_notes: Cell<usize>,
    last_question: Cell<RequestId>,
    open: RefCell<HashMap<RequestId, oneshot::Sender<UserAnswer>>>,
}

impl User {
    pub fn attach(&self, output: Output) {
        self.0.output.set(output).ok();
    }

    pub fn warn(&self, text: String) {
        match self.0.output.get() {
            Some(output) => output.send(&FromController::Notice { level: Level::Warning, text }),
            None => eprintln!("pi-sbx: {text}"),
        }
    }

    /// For what a reconnection would otherwise repeat.
    pub fn warn_once(&self, text: String) {
        if self.0.warned.borrow_mut().insert(text.clone()) {
            self.warn(text);
        }
    }

    pub fn tell_model(&self, text: String, call: Option<RequestId>) {
        if self.0.unread_notes.get() < MAX_UNREAD_NOTES {
            self.0.unread_notes.update(|count| count + 1);
            self.send(&FromController::Note { text, call });
        }
    }

    /// Pi has spoken, so it is reading too.
    pub fn note_presence(&self) {
        self.0.unread_notes.set(0);
    }

    /// Dropping the future closes the dialog.
    pub async fn ask(&self, title: String, options: &[&str]) -> UserAnswer {
        if self.0.output.get().is_none() {
            return UserAnswer::Absent;
        }
        let question = self.0.last_question.get() + 1;
        self.0.last_question.set(question);
        let (sender, answer) = oneshot::channel();
        self.0.open.borrow_mut().insert(question, sender);
        let _withdrawal = Withdrawal { user: self, question };
        let options = options.iter().map(|&option| option.into()).collect();
        self.send(&FromController::Question { question, title, options });
        answer.await.unwrap_or(UserAnswer::Dismissed)
    }

    pub fn hear(&self, question: RequestId, answer: UserAnswer) {
        if let Some(asker) = self.0.open.borrow_mut().remove(&question) {
            asker.send(answer).ok();
        }
    }

    fn send(&self, message: &FromController) {
        if let Some(output) = self.0.output.get() {
            output.send(message);
        }
    }
}

struct Withdrawal<'a> {
    user: &'a User,
    question: RequestId,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if self.user.0.open.borrow_mut().remove(&self.question).is_some() {
            self.user.send(&FromController::Withdrawn { question: self.question });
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
        let user = User::default();
        user.attach(output);
        (0..10_000).for_each(|_| user.tell_model("refused".into(), None));
        user.note_presence();
        user.tell_model("refused".into(), None);
        drop(user);
        writing.await.unwrap();
        assert_eq!(String::from_utf8_lossy(&wire).matches("refused").count(), MAX_UNREAD_NOTES + 1);
    }
}
