//! Asks the watcher for changes, and leaves out those from a time in which nothing could run in the sandbox.

use std::cell::Cell;
use std::rc::Rc;

use pi_sbx_engine::Connection;
use pi_sbx_workspace::{Changes, Watcher};
use tokio::sync::Mutex;

pub struct Inspector {
    /// Locked for each inspection, so that a later one cannot take an earlier one's changes.
    watcher: Mutex<Watcher>,
    /// Whether nothing can have run since the last inspection began.
    is_quiet: Cell<bool>,
}

impl Inspector {
    pub fn new(watcher: Watcher) -> Rc<Self> {
        Rc::new(Self { watcher: watcher.into(), is_quiet: true.into() })
    }

    pub fn note_activity(&self) {
        self.is_quiet.set(false);
    }

    /// With `catches_up`, it first waits for the kind's slow checks.
    pub async fn changes(
        &self,
        connection: Option<Rc<Connection>>,
        ignore: Vec<String>,
        catches_up: bool,
    ) -> Changes {
        let watcher = self.watcher.lock().await;
        let (mut is_idle, mut checked) = (false, Vec::new());
        if let Some(connection) = connection {
            if catches_up {
                connection.running.catch_up().await;
            }
            connection.running.between_turns();
            (is_idle, checked) = (connection.running.is_idle(), connection.running.take_checked_writes());
        }
        let was_quiet = self.is_quiet.replace(is_idle);
        let changes = watcher.changes(ignore, checked).await;
        if was_quiet && self.is_quiet.get() {
            Changes { all: Vec::new(), loaded: Vec::new() }
        } else {
            changes
        }
    }
}
