//! An open channel into an sbx sandbox. It decides when to ask sbx what it has refused, which takes two of its commands.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::CallId;
use pi_sbx_base::text::short_command;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::cli::Cli;
use super::refusals::{Occasion, Refusals, has_sign};
use crate::running::{Alarm, Diagnostics, EndedCall, Running};

/// What a failed command shows when a proxy has refused it, and it does not print the response.
const HINTS: [&str; 3] = ["://", "403", "Forbidden"];

pub struct RunningSbx {
    client: Box<dyn Running>,
    refusals: Rc<Mutex<Refusals>>,
    commands: RefCell<HashMap<CallId, String>>,
    /// Whether a command has had a URL since the last look.
    may_have_used_network: Cell<bool>,
    looking: RefCell<JoinSet<()>>,
}

impl RunningSbx {
    pub fn new(cli: &Rc<Cli>, sandbox: &str, client: Box<dyn Running>) -> Self {
        let refusals = Rc::new(Mutex::new(Refusals::new(cli.clone(), sandbox.into())));
        let (commands, may_have_used_network, looking) = Default::default();
        Self { client, refusals, commands, may_have_used_network, looking }
    }
}

impl Running for RunningSbx {
    fn on_command(&self, call: CallId, text: &str) {
        self.commands.borrow_mut().insert(call, text.into());
    }

    fn after_call<'a>(&'a self, call: EndedCall<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(text) = self.commands.borrow_mut().remove(&call.id) else { return };
            let output = String::from_utf8_lossy(call.output);
            let has_url = text.contains("://");
            if has_sign(&output)
                || call.has_failed && (has_url || HINTS.iter().any(|hint| output.contains(hint)))
            {
                self.may_have_used_network.set(false);
                let occasion = Occasion { call: call.id, command: &short_command(&text), output: &output };
                self.refusals.lock().await.look(Some(occasion)).await;
            } else if has_url || output.contains("://") {
                self.may_have_used_network.set(true);
            }
        })
    }

    /// Nothing waits for this look. It finds what was reached, and refusals that no command showed.
    fn between_turns(&self) {
        let (mut looking, refusals) = (self.looking.borrow_mut(), self.refusals.clone());
        while looking.try_join_next().is_some() {}
        if looking.is_empty() && self.may_have_used_network.take() {
            looking.spawn_local(async move { refusals.lock().await.look(None).await });
        }
    }

    fn alarm(&self, is_starting: bool) -> LocalBoxFuture<'_, Alarm> {
        self.client.alarm(is_starting)
    }

    fn diagnostics(&self) -> LocalBoxFuture<'_, Diagnostics> {
        self.client.diagnostics()
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        self.client.close()
    }
}
