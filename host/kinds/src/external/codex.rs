//! A session on a server's `/codex` WebSocket: starting processes, writing to them, and what they do.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{SinkExt, StreamExt};
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use super::address::Address;

/// The most that the protocol allows in one message, and in one write.
const MESSAGE_BYTES: usize = 12 << 20;
pub const WRITE_BYTES: usize = 32 << 10;

/// Counted from 0, in the order of their start.
pub type ProcessId = u64;
pub type RequestId = u64;

/// Why a channel through a server cannot go on.
#[derive(Debug)]
pub enum Fault {
    /// The server has as many connections as it takes.
    Full,
    /// It would not start a process. With its own words.
    NoProcess(String),
    Closed,
    /// A reader could not start, or did not end by itself.
    ReaderLost(String),
    /// The server broke the protocol, or refused what it must take.
    Unexpected(String),
}

pub enum Event {
    /// The result, or the server's own words for an error.
    Reply(RequestId, Result<Value, Refusal>),
    Stdout(ProcessId, Vec<u8>),
    Stderr(Vec<u8>),
    Exited(ProcessId, i64),
}

#[derive(Debug, Deserialize)]
pub struct Refusal {
    code: i64,
    pub message: String,
}

impl Refusal {
    /// Whether a start may have failed for lack of room. The protocol has no code for that alone.
    pub fn may_pass(&self) -> bool {
        self.code == -32603
    }
}

#[derive(Deserialize)]
struct Envelope {
    id: Option<RequestId>,
    error: Option<Refusal>,
    result: Option<Value>,
    method: Option<String>,
    params: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Notification {
    process_id: String,
    seq: u64,
    stream: Option<String>,
    chunk: Option<String>,
    exit_code: Option<i64>,
}

pub struct Codex {
    socket: WebSocketStream<TcpStream>,
    last_request: RequestId,
    next_process: ProcessId,
    /// For each process that has not exited, the number of its last notification.
    sequences: HashMap<ProcessId, u64>,
}

impl Codex {
    pub async fn open(address: Address) -> Result<Self, Fault> {
        let stream = address.connect().await.map_err(|_| Fault::Closed)?;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MESSAGE_BYTES))
            .max_frame_size(Some(MESSAGE_BYTES))
            // Answers to pings would pile up there, if the server did not read.
            .max_write_buffer_size(1 << 20);
        let url = format!("ws://{}/codex", address.authority());
        let (socket, _) = client_async_with_config(url, stream, Some(config)).await?;
        let mut codex = Self { socket, last_request: 0, next_process: 0, sequences: HashMap::new() };
        codex.request("initialize", json!({ "clientName": "pi-sbx" })).await?;
        match codex.next().await? {
            Event::Reply(_, Ok(_)) => codex.send(json!({ "method": "initialized", "params": {} })).await?,
            Event::Reply(_, Err(refusal)) => return Err(Fault::Unexpected(refusal.message)),
            _ => unreachable!("no process has been started"),
        }
        Ok(codex)
    }

    /// Starts a program in `/`, with the guest's whole environment.
    pub async fn start(&mut self, arguments: &[String]) -> Result<(ProcessId, RequestId), Fault> {
        let process = self.next_process;
        self.next_process += 1;
        self.sequences.insert(process, 0);
        let parameters = json!({
            "processId": process.to_string(),
            "argv": arguments,
            "cwd": "file:///",
            "env": {},
            // The default would drop the placeholders for the keys that the server's proxy fills in.
            "envPolicy": { "inherit": "all", "exclude": [], "includeOnly": [], "ignoreDefaultExcludes": true },
            "tty": false,
            "pipeStdin": true,
        });
        Ok((process, self.request("process/start", parameters).await?))
    }

    /// For a process whose start was refused.
    pub fn forget(&mut self, process: ProcessId) {
        self.sequences.remove(&process);
    }

    /// The protocol promises no order among writes, so wait for one's reply before the next to that process.
    pub async fn write(&mut self, process: ProcessId, bytes: &[u8]) -> Result<RequestId, Fault> {
        let parameters = json!({
            "processId": process.to_string(),
            "writeId": self.last_request.to_string(),
            "chunk": BASE64_STANDARD.encode(bytes),
        });
        self.request("process/write", parameters).await
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Fault> {
        loop {
            let text = match self.socket.next().await.ok_or(Fault::Closed)?? {
                Message::Text(text) => text,
                Message::Close(_) => return Err(Fault::Closed),
                Message::Binary(_) => return Err(unexpected("a message is not text")),
                _ => continue,
            };
            let Envelope { id, error, result, method, params } =
                serde_json::from_str(&text).map_err(unexpected)?;
            let event = match (id, method.as_deref()) {
                (Some(id), None) => Some(Event::Reply(id, error.map_or(Ok(result.unwrap_or_default()), Err))),
                (None, Some("process/output" | "process/exited")) => {
                    Some(self.event(serde_json::from_value(params.unwrap_or_default()).map_err(unexpected)?)?)
                }
                (None, None) => {
                    return Err(unexpected(error.map_or("a message is empty".into(), |e| e.message)));
                }
                _ => None,
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// The server then kills the processes that still run.
    pub async fn close(mut self) {
        self.socket.close(None).await.ok();
    }

    fn event(&mut self, notification: Notification) -> Result<Event, Fault> {
        let Notification { process_id, seq, stream, chunk, exit_code } = notification;
        let process = process_id.parse().map_err(unexpected)?;
        let last =
            self.sequences.get_mut(&process).ok_or_else(|| unexpected("it spoke of an unknown process"))?;
        *last += 1;
        if seq != *last {
            return Err(unexpected("some of a process's output is missing or out of order"));
        }
        let bytes = chunk.map(|chunk| BASE64_STANDARD.decode(chunk)).transpose().map_err(unexpected)?;
        match (stream.as_deref(), bytes, exit_code) {
            (Some("stdout"), Some(bytes), _) => Ok(Event::Stdout(process, bytes)),
            (Some("stderr"), Some(bytes), _) => Ok(Event::Stderr(bytes)),
            (None, None, Some(code)) => {
                self.sequences.remove(&process);
                Ok(Event::Exited(process, code))
            }
            _ => Err(unexpected("a notification has neither output nor an exit code")),
        }
    }

    async fn request(&mut self, method: &str, parameters: Value) -> Result<RequestId, Fault> {
        self.last_request += 1;
        self.send(json!({ "id": self.last_request, "method": method, "params": parameters })).await?;
        Ok(self.last_request)
    }

    async fn send(&mut self, message: Value) -> Result<(), Fault> {
        Ok(self.socket.send(Message::text(message.to_string())).await?)
    }
}

pub fn unexpected(cause: impl ToString) -> Fault {
    Fault::Unexpected(cause.to_string())
}

impl From<tungstenite::Error> for Fault {
    fn from(error: tungstenite::Error) -> Self {
        use tungstenite::Error::{AlreadyClosed, ConnectionClosed, Http, Io, Protocol};
        use tungstenite::error::ProtocolError::{HandshakeIncomplete, ResetWithoutClosingHandshake};
        match error {
            Http(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => Self::Full,
            ConnectionClosed
            | AlreadyClosed
            | Io(_)
            | Protocol(HandshakeIncomplete | ResetWithoutClosingHandshake) => Self::Closed,
            other => unexpected(other),
        }
    }
}
