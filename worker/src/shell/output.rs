//! The destination of a running command's output. It keeps the shell from knowing the server.

use pi_sbx_protocol::OutputState;

pub trait OutputSink {
    /// Sends the next bytes of a streamed command, and waits for room. Returns false if no more are wanted.
    async fn send_bytes(&self, bytes: &[u8]) -> bool;

    /// Sends the end of the output so far, unless the receiver is behind. Returns whether it was sent.
    async fn try_send_snapshot(&self, make: impl FnOnce() -> (String, OutputState)) -> bool;
}
