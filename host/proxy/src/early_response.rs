//! Lets a response reach the client although its server has closed before reading the request, as for a 413.
//!
//! A peer that closes with bytes unread resets the connection. The next write to it fails, and would end the
//! exchange while the response is still waiting to be read.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::time::timeout;

use crate::tunnel::AnyStream;

/// How long a client may go on sending what nobody will read.
const LINGER_TIME: Duration = Duration::from_secs(2);

/// Ends a client's connection with no reset, so that the client can still read what it was sent.
pub async fn close_gently(mut client: AnyStream) {
    let closing = async {
        client.shutdown().await?;
        copy(&mut client, &mut sink()).await
    };
    timeout(LINGER_TIME, closing).await.ok();
}

/// For a while after a server's reset, drops what it no longer takes.
#[derive(Default)]
pub struct Grace(Option<Instant>);

impl Grace {
    /// The outcome of a write of so many bytes, as the writer should see it.
    pub fn apply(&mut self, written: io::Result<usize>, bytes: usize) -> io::Result<usize> {
        written.or_else(|error| {
            let is_reset = matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
            match is_reset && self.0.get_or_insert_with(Instant::now).elapsed() < LINGER_TIME {
                true => Ok(bytes),
                false => Err(error),
            }
        })
    }
}
