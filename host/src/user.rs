//! The controller's way to the person at Pi, and to the model.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::oneshot;

use crate::link::{FromController, Level, Output, RequestId, UserAnswer};

/// Until it is attached to Pi, nobody answers and notices go to stderr.
#[derive(Clone, Default)]
pub struct User(Rc<Shared>);

#[derive(Default)]
struct Shared {
    output: OnceCell<Output>,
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

    pub fn tell_model(&self, text: String) {
        self.send(&FromController::Note { text });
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
