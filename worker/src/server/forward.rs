//! One TCP connection between the host and the sandbox's loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use pi_sbx_protocol::{Answer, Reply, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::responder::{ABORTED, Responder, failure};
use crate::loopback;

pub async fn connect(port: u16) -> io::Result<TcpStream> {
    // A server on `localhost` may listen on either address. The last error is the one that is reported.
    let addresses: [SocketAddr; 2] = [(Ipv6Addr::LOCALHOST, port).into(), (Ipv4Addr::LOCALHOST, port).into()];
    TcpStream::connect(&addresses[..]).await.or_else(|error| loopback::require().and(Err(error)))
}

pub async fn run(
    stream: impl Future<Output = io::Result<TcpStream>>,
    chunks: mpsc::Receiver<Vec<u8>>,
    responder: &Responder,
) -> Answer {
    match responder.cancel.run_until_cancelled(async { relay(stream.await?, chunks, responder).await }).await
    {
        Some(Ok(())) => Answer { reply: Reply::Exited { exit_code: 0 }, body: Vec::new() },
        Some(Err(error)) => failure(error.to_string()),
        None => failure(ABORTED),
    }
}

/// Copies bytes both ways. In each direction an empty chunk is the end.
async fn relay(
    mut stream: TcpStream,
    mut chunks: mpsc::Receiver<Vec<u8>>,
    responder: &Responder,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut writer) = stream.split();
    let inward = async {
        // A server may answer and close without reading all. Its answer must still get out.
        while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty()) {
            writer.write_all(&chunk).await.ok();
            responder.grant();
        }
        writer.shutdown().await.ok();
        Ok(())
    };
    let outward = async {
        let mut buffer = vec![0; limits::CHUNK_BYTES];
        loop {
            let bytes = reader.read(&mut buffer).await?;
            if !responder.data(&buffer[..bytes]).await || bytes == 0 {
                return Ok(());
            }
        }
    };
    tokio::try_join!(inward, outward).map(drop)
}
