//! Writes and edits take turns in the order of their calls. One queue serves all files, because two
//! names can be one file in ways that no look at them would show.

use std::collections::BTreeSet;

use pi_sbx_protocol::CallId;
use tokio::sync::watch;

#[derive(Default)]
pub struct Turns(watch::Sender<BTreeSet<CallId>>);

impl Turns {
    pub fn join(&self, id: CallId) -> Turn {
        self.0.send_modify(|waiting| _ = waiting.insert(id));
        Turn { id, queue: self.0.clone() }
    }

    pub async fn all_over(&self) {
        self.0.subscribe().wait_for(BTreeSet::is_empty).await.ok();
    }
}

/// A place in the queue, given up when dropped.
pub struct Turn {
    id: CallId,
    queue: watch::Sender<BTreeSet<CallId>>,
}

impl Turn {
    pub async fn come(&self) {
        self.queue.subscribe().wait_for(|waiting| waiting.first() == Some(&self.id)).await.ok();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.queue.send_modify(|waiting| _ = waiting.remove(&self.id));
    }
}
