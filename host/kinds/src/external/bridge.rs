//! Makes one byte stream of a session's processes.
//!
//! All input goes to the *anchor*: a shell that becomes the worker. A server caps the output of each process, so
//! the worker answers through a chain of *readers*, and asks for each with a line on the anchor's own output.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_protocol::{ReaderRequest, limits};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep, sleep_until};

use super::codex::{Codex, Event, Fault, ProcessId, Refusal, RequestId, WRITE_BYTES, unexpected};
use crate::shortage::KILLED;

/// The pause before a server is asked again for what it cannot do yet.
const RETRY_TIME: Duration = Duration::from_millis(100);
/// The protocol's limit. A server that answers keeps us at two or three.
const PENDING_REQUESTS: usize = 32;
const KEPT_STDERR_BYTES: usize = 4096;

/// What is known of why a stream has ended or stalled.
#[derive(Default)]
pub struct Account {
    pub stderr: Vec<u8>,
    pub was_killed: bool,
    pub fault: Option<Fault>,
}

/// A request that awaits its reply.
enum Awaited {
    Start(ProcessId),
    Write(ProcessId, Vec<u8>),
}

#[derive(PartialEq)]
enum Anchor {
    /// It is starting, is being written to, or takes no more input.
    Busy,
    Writable,
    Exited,
}

#[derive(PartialEq)]
enum Reader {
    /// There is none. The worker may have asked for one.
    Absent,
    Starting,
    /// Another client took the place that the last one left.
    Refused {
        until: Instant,
    },
    Running(ProcessId),
}

pub struct Bridge {
    codex: Codex,
    account: Rc<RefCell<Account>>,
    awaited: HashMap<RequestId, Awaited>,
    anchor_id: ProcessId,
    anchor: Anchor,
    /// The anchor's output since its last line feed.
    line: Vec<u8>,
    reader: Reader,
    wanted: Option<ReaderRequest>,
    /// Whether a reader has run. From then on, the anchor's output is no part of the stream.
    is_established: bool,
}

impl Bridge {
    pub async fn start(mut codex: Codex, account: Rc<RefCell<Account>>) -> Result<Self, Fault> {
        let (anchor_id, request) = codex.start(&["sh".into(), "-s".into()]).await?;
        Ok(Self {
            codex,
            account,
            awaited: [(request, Awaited::Start(anchor_id))].into(),
            anchor_id,
            anchor: Anchor::Busy,
            line: Vec::new(),
            reader: Reader::Absent,
            wanted: None,
            is_established: false,
        })
    }

    /// Carries `stream` until either end is done. The account is complete before the stream closes.
    pub async fn run(mut self, mut stream: DuplexStream) {
        if let Err(fault) = self.carry(&mut stream).await {
            self.account.borrow_mut().fault = Some(fault);
        }
        drop(stream);
        self.codex.close().await;
    }

    async fn carry(&mut self, stream: &mut DuplexStream) -> Result<(), Fault> {
        let mut input = vec![0; WRITE_BYTES];
        // The last reader may still have output when the anchor has gone.
        while self.anchor != Anchor::Exited || matches!(self.reader, Reader::Running(_)) {
            if let (Reader::Absent, Some(wanted)) = (&self.reader, &self.wanted) {
                let (process, request) = self.codex.start(&wanted.arguments()).await?;
                self.awaited.insert(request, Awaited::Start(process));
                self.reader = Reader::Starting;
            }
            let retry = if let Reader::Refused { until } = self.reader { Some(until) } else { None };
            tokio::select! {
                event = self.codex.next() => {
                    if stream.write_all(&self.take(event?).await?).await.is_err() {
                        break;
                    }
                }
                read = stream.read(&mut input), if self.anchor == Anchor::Writable => {
                    let Ok(bytes @ 1..) = read else { break };
                    self.anchor = Anchor::Busy;
                    self.write(self.anchor_id, input[..bytes].into()).await?;
                }
                () = async { sleep_until(retry.unwrap_or_else(Instant::now)).await }, if retry.is_some() => {
                    self.reader = Reader::Absent;
                }
            }
        }
        Ok(())
    }

    /// Returns what the event adds to the stream.
    async fn take(&mut self, event: Event) -> Result<Vec<u8>, Fault> {
        match event {
            Event::Stdout(process, bytes) if self.reader == Reader::Running(process) => return Ok(bytes),
            Event::Stdout(process, bytes) if process == self.anchor_id => return self.take_lines(&bytes),
            Event::Stdout(..) => return Err(unexpected("output came before its process had started")),
            Event::Stderr(bytes) => {
                let stderr = &mut self.account.borrow_mut().stderr;
                stderr.extend(bytes);
                stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
            }
            Event::Exited(process, code) if process == self.anchor_id => {
                self.account.borrow_mut().was_killed = code == KILLED;
                self.anchor = Anchor::Exited;
            }
            Event::Exited(_, 0) => self.reader = Reader::Absent,
            // Bytes may be missing.
            Event::Exited(_, code) => return Err(Fault::ReaderLost(format!("it ended with status {code}"))),
            Event::Reply(request, reply) => match (self.awaited.remove(&request), reply) {
                (Some(Awaited::Start(process)), Ok(_)) => self.started(process).await?,
                (Some(Awaited::Start(process)), Err(refusal)) => self.refused(process, refusal)?,
                (Some(Awaited::Write(process, bytes)), Ok(result)) => {
                    self.written(process, bytes, result).await?
                }
                (Some(Awaited::Write(..)), Err(refusal)) => return Err(unexpected(refusal.message)),
                (None, _) => return Err(unexpected("a reply had no request")),
            },
        }
        Ok(Vec::new())
    }

    async fn started(&mut self, process: ProcessId) -> Result<(), Fault> {
        if process == self.anchor_id {
            self.anchor = Anchor::Writable;
            return Ok(());
        }
        self.account.borrow_mut().fault = None;
        (self.reader, self.is_established) = (Reader::Running(process), true);
        let token = self.wanted.take().map(|wanted| wanted.token_text()).unwrap_or_default();
        self.write(process, token.into()).await
    }

    fn refused(&mut self, process: ProcessId, refusal: Refusal) -> Result<(), Fault> {
        self.codex.forget(process);
        match refusal.may_pass() {
            // The worker holds its output meanwhile, so nothing is lost.
            true if self.is_established => {
                self.account.borrow_mut().fault = Some(Fault::NoProcess(refusal.message));
                self.reader = Reader::Refused { until: Instant::now() + RETRY_TIME };
                Ok(())
            }
            true => Err(Fault::NoProcess(refusal.message)),
            false if process == self.anchor_id => Err(unexpected(refusal.message)),
            false => Err(Fault::ReaderLost(refusal.message)),
        }
    }

    async fn written(&mut self, process: ProcessId, bytes: Vec<u8>, result: Value) -> Result<(), Fault> {
        match result["status"].as_str() {
            Some("accepted") if process == self.anchor_id && self.anchor == Anchor::Busy => {
                self.anchor = Anchor::Writable
            }
            Some("starting") => {
                sleep(RETRY_TIME).await;
                self.write(process, bytes).await?;
            }
            // After the last two, no more is written. The process's exit says more.
            Some("accepted" | "stdinClosed" | "unknownProcess") => {}
            _ => return Err(unexpected("a write has no known status")),
        }
        Ok(())
    }

    async fn write(&mut self, process: ProcessId, bytes: Vec<u8>) -> Result<(), Fault> {
        if self.awaited.len() >= PENDING_REQUESTS {
            return Err(unexpected("writes get no reply"));
        }
        let request = self.codex.write(process, &bytes).await?;
        self.awaited.insert(request, Awaited::Write(process, bytes));
        Ok(())
    }

    /// Takes the requests for readers out of the anchor's output, and returns the rest: the shell's own lines.
    fn take_lines(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Fault> {
        let mut rest = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() > limits::NOISE_BYTES {
                return Err(unexpected("a line of the shell's has no end"));
            }
            if piece.ends_with(b"\n") {
                match ReaderRequest::parse(&self.line) {
                    Some(request) => self.wanted = Some(request),
                    None if self.is_established => {}
                    None => rest.extend_from_slice(&self.line),
                }
                self.line.clear();
            }
        }
        Ok(rest)
    }
}
