//! Sends one call's output and result to the controller, as far as its flow-control credit allows.

use std::sync::Arc;

use pi_sbx_protocol::{Answer, CallId, FromWorker, Outbox, OutputState, Reply, limits};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::shell::OutputSink;

/// The message that Pi's file tools throw on an abort.
pub const ABORTED: &str = "Operation aborted";
const EDIT_WAS_MADE: &str = "The edit was made, but the call was aborted before its diff arrived.";

pub fn failure(message: impl Into<String>) -> Answer {
    Answer { reply: Reply::failed(message), body: Vec::new() }
}

pub struct Responder {
    pub id: CallId,
    pub outbox: Outbox<FromWorker>,
    pub credit: Arc<Semaphore>,
    pub cancel: CancellationToken,
}

impl Responder {
    /// Sends a chunk of the body. Returns false if the call is cancelled while it has no credit.
    pub async fn data(&self, bytes: &[u8]) -> bool {
        // Tokio's budget can hold back credit that is there, and a finished result beats a cancel.
        let credit = tokio::select! {
            biased;
            Ok(credit) = tokio::task::unconstrained(self.credit.acquire()) => credit,
            () = self.cancel.cancelled() => return false,
        };
        credit.forget();
        self.outbox.bulk(&FromWorker::Data { id: self.id, bytes: bytes.to_vec() }).await.is_ok()
    }

    /// Lets the controller send one more chunk.
    pub fn grant(&self) {
        self.outbox.control(&FromWorker::Credit { id: self.id, chunks: 1 }).ok();
    }

    pub async fn finish(self, Answer { mut reply, body }: Answer) {
        if body.len() > limits::RESULT_BYTES {
            reply =
                Reply::failed(format!("The result is over the limit of {} MiB.", limits::RESULT_BYTES >> 20));
        } else {
            for chunk in body.chunks(limits::CHUNK_BYTES) {
                if !self.data(chunk).await {
                    let is_edit = matches!(reply, Reply::Edited { .. });
                    reply = Reply::failed(if is_edit { EDIT_WAS_MADE } else { ABORTED });
                    break;
                }
            }
        }
        if let Err(error) = self.outbox.bulk(&FromWorker::Done { id: self.id, reply }).await {
            let reply = Reply::failed(format!("The result could not be sent: {error}"));
            self.outbox.bulk(&FromWorker::Done { id: self.id, reply }).await.ok();
        }
    }
}

impl OutputSink for Responder {
    async fn send_bytes(&self, bytes: &[u8]) -> bool {
        self.data(bytes).await
    }

    async fn try_send_snapshot(&self, make: impl FnOnce() -> (String, OutputState)) -> bool {
        let Ok(credit) = self.credit.try_acquire() else { return false };
        credit.forget();
        let (text, state) = make();
        self.outbox.bulk(&FromWorker::Snapshot { id: self.id, text: text.into_bytes(), state }).await.is_ok()
    }
}
