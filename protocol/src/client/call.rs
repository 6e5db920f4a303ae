//! One call, as its caller holds it.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use super::Client;
use crate::{CallId, OutputState, ProcessControl, Reply, ToWorker, limits};

#[derive(Debug, PartialEq)]
pub enum CallEvent {
    /// To be answered with [`Call::grant`] once it has been used, like a snapshot.
    Data(Vec<u8>),
    Snapshot {
        text: Vec<u8>,
        state: OutputState,
    },
    Done(Reply),
}

/// A finished call's reply with its whole body.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub reply: Reply,
    pub body: Vec<u8>,
}

/// A call under way. Dropping it cancels it.
pub struct Call {
    id: CallId,
    client: Client,
    events: mpsc::UnboundedReceiver<CallEvent>,
    credit: Arc<Semaphore>,
}

impl Call {
    pub(super) fn new(
        id: CallId,
        client: Client,
        events: mpsc::UnboundedReceiver<CallEvent>,
        credit: Arc<Semaphore>,
    ) -> Self {
        Self { id, client, events, credit }
    }

    /// `None` without a `Done` before it means that the channel was lost, and the call may have run.
    pub async fn next(&mut self) -> Option<CallEvent> {
        self.events.recv().await
    }

    /// Lets the worker send as many more chunks as have been used.
    pub fn grant(&self, chunks: u32) {
        if self.client.ledger().grant(self.id, chunks) {
            self.client.control(&ToWorker::Credit { id: self.id, chunks });
        }
    }

    pub fn cancel(&self) {
        if self.client.ledger().is_open(self.id) {
            self.client.control(&ToWorker::Cancel { id: self.id });
        }
    }

    pub fn control(&self, control: ProcessControl) {
        self.client.control(&ToWorker::Control { id: self.id, control });
    }

    pub fn upload(&self) -> Upload {
        Upload { id: self.id, client: self.client.clone(), credit: self.credit.clone() }
    }

    /// Sends the body and gathers the answer, for a caller that has no use for progress.
    pub async fn finish(mut self, body: &[u8]) -> Option<Answer> {
        self.upload().send(body).await;
        let mut body = Vec::new();
        loop {
            match self.next().await? {
                CallEvent::Data(bytes) => body.extend(bytes),
                CallEvent::Snapshot { .. } => {}
                CallEvent::Done(reply) => return Some(Answer { reply, body }),
            }
            self.grant(1);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Sends a call's body, as fast as the worker gives credit.
pub struct Upload {
    id: CallId,
    client: Client,
    credit: Arc<Semaphore>,
}

impl Upload {
    /// Returns early if the call has ended.
    pub async fn send(&self, bytes: &[u8]) {
        for chunk in bytes.chunks(limits::CHUNK_BYTES) {
            self.send_chunk(chunk).await;
        }
    }

    /// Ends a body that has no set length.
    pub async fn end(&self) {
        self.send_chunk(&[]).await;
    }

    async fn send_chunk(&self, chunk: &[u8]) {
        let Ok(permit) = self.credit.acquire().await else { return };
        permit.forget();
        let frame = ToWorker::Data { id: self.id, bytes: chunk.to_vec() };
        self.client.outbox.bulk(&frame).await.expect("a chunk is below the frame limit");
    }
}
