//! Lets a response reach the client although its server has closed before reading the request, as for a 413.
//!
//! A peer that closes with bytes unread resets the connection. The next write to it fails, and would end the
//! exchange while the response is still waiting to be read.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, copy, sink};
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

/// A server's stream, which for a while drops what the server no longer takes.
pub struct ToServer<S> {
    stream: S,
    reset_at: Option<Instant>,
}

impl<S> ToServer<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, reset_at: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ToServer<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ToServer<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices));
        let is_reset = written
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset));
        Poll::Ready(
            match is_reset && self.reset_at.get_or_insert_with(Instant::now).elapsed() < LINGER_TIME {
                true => Ok(slices.iter().map(|slice| slice.len()).sum()),
                false => written,
            },
        )
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
