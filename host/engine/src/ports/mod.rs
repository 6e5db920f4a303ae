//! TCP between the host's loopback and the sandbox's. Each connection is a call on the channel, so it works in every
//! kind of sandbox, and only the host can start one.

mod consent;
mod forward;
mod host;

use std::future::pending;
use std::io;
use std::net::IpAddr;

pub use forward::{ForwardError, Forwards};
pub use host::HostPorts;
use pi_sbx_protocol::{Call, CallEvent, Reply, Request, SandboxPath, Tool, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

/// The limit over all ports. The rest of the channel's calls are kept for tools.
const MAX_CONNECTIONS: usize = limits::CALLS / 2;
const RAISE_LOOPBACK: &str =
    "Run `ip link set lo up` there as root. external-sandbox-v86 does that if it is started with --proxy.";

fn request(tool: Tool) -> Request {
    Request { tool, path: SandboxPath::default(), given_path: String::new(), body_bytes: 0 }
}

/// Whether the address is in use. It binds without listening, so no client ever sees it, and no server is disturbed.
fn is_taken(address: IpAddr, port: u16) -> bool {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let bound = socket
        .and_then(|socket| socket.set_reuseaddr(true).and_then(|()| socket.bind((address, port).into())));
    bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

/// Copies in both directions. Returns the worker's message if the call failed before any answer came.
async fn copy(mut stream: TcpStream, mut call: Call, on_answer: impl Fn()) -> Option<String> {
    let (mut reader, mut writer) = stream.split();
    let upload = call.upload();
    let inward = async {
        let mut buffer = vec![0; limits::CHUNK_BYTES];
        loop {
            match reader.read(&mut buffer).await.ok()? {
                0 => break upload.end().await,
                bytes => upload.send(&buffer[..bytes]).await,
            }
        }
        pending().await
    };
    let outward = async {
        let mut answered = false;
        loop {
            match call.next().await? {
                CallEvent::Data(bytes) if bytes.is_empty() => writer.shutdown().await.ok()?,
                CallEvent::Data(bytes) => writer.write_all(&bytes).await.ok()?,
                CallEvent::Done(Reply::Failed { message }) if !answered => return Some(message),
                _ => return None,
            }
            answered = true;
            on_answer();
            call.grant(1);
        }
    };
    tokio::select! {
        failure = inward => failure,
        failure = outward => failure,
    }
}
