//! A queue that runs writes and edits one at a time, in the order of their calls. All files share it,
//! because two paths can be one file, as with hard links or a case-insensitive mount.

use std::collections::BTreeSet;

use pi_sbx_protocol::CallId;
use tokio::sync::watch;

#[derive(Default)]
pub struct WriteQueue(watch::Sender<BTreeSet<CallId>>);

impl WriteQueue {
    pub fn join(&self, id: CallId) -> Ticket {
        self.0.send_modify(|waiting| _ = waiting.insert(id));
        Ticket { id, queue: self.0.clone() }
    }

    pub async fn wait_until_empty(&self) {
        self.0.subscribe().wait_for(BTreeSet::is_empty).await.ok();
    }
}

/// A position in the queue, given up when dropped.
pub struct Ticket {
    id: CallId,
    queue: watch::Sender<BTreeSet<CallId>>,
}

impl Ticket {
    pub async fn wait_until_first(&self) {
        self.queue.subscribe().wait_for(|waiting| waiting.first() == Some(&self.id)).await.ok();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.send_modify(|waiting| _ = waiting.remove(&self.id));
    }
}
