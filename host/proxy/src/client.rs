//! The program behind a connection, and the watch for its leaving.
//!
//! A client that has given up looks on the wire like one that has only finished sending, and still
//! waits for its answer. So the sandbox's kind is asked which it is.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::CallId;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::early_response::Grace;

/// Most connections end before the first check.
const FIRST_CHECK: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a server that has stopped reading may take to accept what a client sent before it left.
const DELIVERY_TIME: Duration = Duration::from_secs(30);

pub trait Client {
    /// The call whose command opened the connection. It is asked only for a request that the rules do not
    /// allow, or that fails.
    fn find_call(&self) -> LocalBoxFuture<'_, Option<CallId>>;

    /// Whether no process holds the client's end any more. The answer may be as old as `since`.
    fn has_left(&self, since: Instant) -> LocalBoxFuture<'_, bool>;
}

/// How a client's bytes are getting on to its server.
#[derive(Default)]
pub struct Delivery {
    has_progressed: AtomicBool,
    is_blocked: AtomicBool,
}

/// Returns once the client has left, and the server has what it sent.
pub async fn until_abandoned(client: &dyn Client, delivery: &Delivery) {
    let (mut interval, mut last_progress) = (FIRST_CHECK, Instant::now());
    loop {
        let since = Instant::now();
        sleep(interval).await;
        interval = CHECK_INTERVAL.min(interval * 2);
        let has_left = client.has_left(since).await;
        if delivery.has_progressed.swap(false, Ordering::Relaxed) {
            (interval, last_progress) = (if has_left { FIRST_CHECK } else { interval }, Instant::now());
        } else if has_left
            && (!delivery.is_blocked.load(Ordering::Relaxed) || last_progress.elapsed() > DELIVERY_TIME)
        {
            return;
        }
    }
}

/// A connection to a server, whose writes are recorded in a [`Delivery`].
pub struct WatchedStream {
    pub stream: TcpStream,
    pub delivery: Arc<Delivery>,
    pub grace: Grace,
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.delivery.is_blocked.store(written.is_pending(), Ordering::Relaxed);
        self.delivery.has_progressed.fetch_or(written.is_ready(), Ordering::Relaxed);
        written.map(|written| self.grace.apply(written, slices.iter().map(|slice| slice.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
