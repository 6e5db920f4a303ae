//! What a connection carries once it has left the proxy's own HTTP.

use std::io;
use std::time::Duration;

use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy,
    copy_bidirectional_with_sizes, split,
};
use tokio::time::sleep;

use crate::secrets::Masker;

const BUFFER_BYTES: usize = 64 << 10;
/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;
/// How long the end of a WebSocket's message is held back for looking like the start of a value.
const MAX_HOLD: Duration = Duration::from_millis(200);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type AnyStream = Box<dyn Stream>;

#[derive(PartialEq)]
pub enum Protocol {
    Tls,
    /// Node tunnels plain HTTP too.
    Http,
    Other,
}

/// Looks at a tunnel's first bytes, and leaves them in place.
pub async fn sniff(client: &mut BufReader<impl Stream>, server: &mut BufReader<impl Stream>) -> Protocol {
    let first = tokio::select! {
        biased;
        first = client.fill_buf() => first.unwrap_or_default(),
        _ = server.fill_buf() => &[],
    };
    let method = first.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    match first.split_at(method) {
        ([], [TLS_RECORD, ..]) => Protocol::Tls,
        ([_, ..], [b' ', b'/', ..]) => Protocol::Http,
        _ => Protocol::Other,
    }
}

pub async fn copy_both_ways(mut client: impl Stream, mut server: impl Stream) {
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await.ok();
}

/// The same, with what the server sends masked.
pub async fn copy_masked(client: impl Stream, server: impl Stream, mut masker: Masker) {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (split(client), split(server));
    let outward = async {
        copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let inward = async {
        let (mut buffer, mut is_open) = (vec![0; BUFFER_BYTES], true);
        while is_open {
            let released = tokio::select! {
                read = from_server.read(&mut buffer) => match read {
                    Ok(bytes @ 1..) => masker.push(&buffer[..bytes]),
                    _ => {
                        is_open = false;
                        masker.flush()
                    }
                },
                () = sleep(MAX_HOLD), if masker.is_holding() => masker.flush(),
            };
            to_client.write_all(&released).await?;
            to_client.flush().await?;
        }
        to_client.shutdown().await
    };
    let _: io::Result<_> = tokio::try_join!(outward, inward);
}
