//! Walks all that the policy's globs reach, for the matches of which no event has told.
//!
//! That takes seconds in a large project. So it follows a turn in the background, and is waited for only
//! where events can be missing.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;

use super::reporter::Reporter;
use super::upkeep::{Calls, Upkeep};

pub struct Walker {
    upkeep: Rc<RefCell<Upkeep>>,
    calls: Rc<Calls>,
    reporter: Rc<Reporter>,
    /// Whether a call has run since the last walk began.
    has_had_calls: Cell<bool>,
    due: Notify,
    walking: Mutex<()>,
}

impl Walker {
    pub fn new(upkeep: Rc<RefCell<Upkeep>>, calls: Rc<Calls>, reporter: Rc<Reporter>) -> Rc<Self> {
        let (has_had_calls, due, walking) = Default::default();
        Rc::new(Self { upkeep, calls, reporter, has_had_calls, due, walking })
    }

    pub fn note_call(&self) {
        self.has_had_calls.set(true);
    }

    pub fn start_if_due(&self) {
        if self.has_had_calls.get() && self.upkeep.borrow().denied.has_globs() {
            self.due.notify_one();
        }
    }

    pub async fn run(self: Rc<Self>) {
        loop {
            self.due.notified().await;
            self.walk_if_due(false).await;
        }
    }

    pub async fn catch_up(&self) {
        let (has_unwatched, has_remote) = {
            let denied = &self.upkeep.borrow().denied;
            (denied.has_unwatched, denied.has_remote)
        };
        if has_unwatched || has_remote {
            // With no watch, the host's own work is unseen too.
            self.walk_if_due(has_unwatched).await;
        }
    }

    async fn walk_if_due(&self, is_due: bool) {
        let _walking = self.walking.lock().await;
        let had_calls = self.has_had_calls.replace(!self.calls.borrow().is_empty());
        if !(is_due || had_calls) {
            return;
        }
        let was_active = had_calls || !self.upkeep.borrow().was_idle;
        let scanner = self.upkeep.borrow().denied.scanner.clone();
        let scanning = spawn_blocking(move || scanner.everywhere(&mut |_, _| {}));
        let matches = scanning.await.expect("scanning does not panic");

        let is_late = was_active || self.has_had_calls.get();
        let (upkeep, is_busy) = (&mut *self.upkeep.borrow_mut(), !self.calls.borrow().is_empty());
        // Events first, since they tell the host's work from a command's. The next call reports any trouble.
        upkeep.check(is_busy).ok();
        if let Err(problem) = matches.and_then(|matches| upkeep.take_in(matches, is_late)) {
            self.reporter.warn_of_failed_walk(&problem);
        }
        upkeep.check(is_busy).ok();
        self.reporter.warn_of_late_matches(upkeep);
    }
}
