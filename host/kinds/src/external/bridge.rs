//! Makes one byte stream of a session's processes.
//!
//! All input goes to the *anchor*: a shell that becomes the worker. A server caps the output of each process, so
//! the worker answers through a chain of *readers*, and asks for each with a line on the anchor's own output.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_protocol::{ReaderRequest, limits};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep_until};

use super::codex::{Codex, CodexError, Event, ProcessId, Refusal, RequestId, WRITE_BYTES, unexpected};
use crate::shortage::KILLED;

/// The pause before a server that is full is asked for a reader again.
const RETRY_TIME: Duration = Duration::from_millis(200);
const KEPT_STDERR_BYTES: usize = 4096;

/// What is known of why a stream has ended or stalled.
#[derive(Default)]
pub struct Account {
    pub stderr: Vec<u8>,
    pub was_killed: bool,
    /// The server's words, while it refuses to start a process.
    pub refusal: Option<String>,
    pub error: Option<CodexError>,
}

enum Reader {
    /// There is none. The worker may have asked for one.
    Absent,
    Starting(ProcessId, RequestId),
    /// Another client took the place that the last one left.
    Refused(Instant),
    Running(ProcessId),
}

pub struct Bridge {
    codex: Codex,
    account: Rc<RefCell<Account>>,
    anchor: ProcessId,
    /// The anchor's start, or the last write to it, until its reply.
    awaited: Option<RequestId>,
    is_anchor_started: bool,
    has_anchor_exited: bool,
    /// The anchor's output since its last line feed.
    line: Vec<u8>,
    reader: Reader,
    wanted: Option<ReaderRequest>,
    /// Whether a reader has run. From then on, the anchor's output is no part of the stream.
    is_established: bool,
}

impl Bridge {
    pub async fn start(mut codex: Codex, account: Rc<RefCell<Account>>) -> Result<Self, CodexError> {
        let (anchor, request) = codex.start(&["sh".into(), "-s".into()]).await?;
        Ok(Self {
            codex,
            account,
            anchor,
            awaited: Some(request),
            is_anchor_started: false,
            has_anchor_exited: false,
            line: Vec::new(),
            reader: Reader::Absent,
            wanted: None,
            is_established: false,
        })
    }

    /// Carries `stream` until either end is done. The account is complete before the stream closes.
    pub async fn run(mut self, mut stream: DuplexStream) {
        self.account.clone().borrow_mut().error = self.carry(&mut stream).await.err();
        drop(stream);
        self.codex.close().await;
    }

    async fn carry(&mut self, stream: &mut DuplexStream) -> Result<(), CodexError> {
        let mut input = vec![0; WRITE_BYTES];
        // The last reader may still have output when the anchor has gone.
        while !self.has_anchor_exited || matches!(self.reader, Reader::Running(_)) {
            if let (Reader::Absent, Some(wanted)) = (&self.reader, &self.wanted) {
                let (process, request) = self.codex.start(&wanted.arguments()).await?;
                self.reader = Reader::Starting(process, request);
            }
            let retry = if let Reader::Refused(at) = self.reader { Some(at) } else { None };
            tokio::select! {
                event = self.codex.next() => match self.take(event?).await? {
                    Some(output) if stream.write_all(&output).await.is_ok() => {}
                    _ => break,
                },
                read = stream.read(&mut input), if self.awaited.is_none() => match read {
                    Ok(bytes @ 1..) => self.awaited = Some(self.codex.write(self.anchor, &input[..bytes]).await?),
                    _ => break,
                },
                () = async { sleep_until(retry.unwrap_or_else(Instant::now)).await }, if retry.is_some() => {
                    self.reader = Reader::Absent;
                }
            }
        }
        Ok(())
    }

    /// Returns what the event adds to the stream, or `None` if the stream cannot go on.
    async fn take(&mut self, event: Event) -> Result<Option<Vec<u8>>, CodexError> {
        let is_reader = |process| matches!(self.reader, Reader::Running(reader) if reader == process);
        match event {
            Event::Stdout(process, bytes) if is_reader(process) => return Ok(Some(bytes)),
            Event::Stdout(process, bytes) if process == self.anchor => {
                return self.take_lines(&bytes).map(Some);
            }
            Event::Stdout(..) => return Err(unexpected("output came before its process had started")),
            Event::Stderr(bytes) => {
                let stderr = &mut self.account.borrow_mut().stderr;
                stderr.extend(bytes);
                stderr.drain(..stderr.len().saturating_sub(KEPT_STDERR_BYTES));
            }
            Event::Exited(process, code) => {
                self.account.borrow_mut().was_killed |= code == KILLED;
                match process == self.anchor {
                    true => self.has_anchor_exited = true,
                    false if code == 0 => self.reader = Reader::Absent,
                    // Bytes may be missing.
                    false => return Ok(None),
                }
            }
            Event::Reply(request, reply) => return Ok(self.take_reply(request, reply).await?.then(Vec::new)),
        }
        Ok(Some(Vec::new()))
    }

    /// Returns whether the stream can go on.
    async fn take_reply(
        &mut self,
        request: RequestId,
        reply: Result<Value, Refusal>,
    ) -> Result<bool, CodexError> {
        let reader = match self.reader {
            Reader::Starting(process, start) if start == request => Some(process),
            _ => None,
        };
        let is_start = reader.is_some() || !self.is_anchor_started;
        match (reply, reader) {
            (Err(refusal), _) if is_start && refusal.may_pass() => {
                self.account.borrow_mut().refusal = Some(refusal.message);
                self.reader = Reader::Refused(Instant::now() + RETRY_TIME);
                // The worker holds its output meanwhile, so nothing is lost.
                return Ok(self.is_established);
            }
            (Err(refusal), _) => return Err(unexpected(refusal.message)),
            (Ok(_), Some(process)) => {
                self.account.borrow_mut().refusal = None;
                (self.reader, self.is_established) = (Reader::Running(process), true);
                let token = self.wanted.take().map(|wanted| wanted.token_text()).unwrap_or_default();
                self.codex.write(process, token.as_bytes()).await?;
            }
            // After any other status, no more is written. The anchor's exit follows, and says more.
            (Ok(result), None)
                if self.awaited == Some(request) && (is_start || result["status"] == "accepted") =>
            {
                (self.awaited, self.is_anchor_started) = (None, true);
            }
            (Ok(_), None) => {}
        }
        Ok(true)
    }

    /// Takes the requests for readers out of the anchor's output, and returns the rest: the shell's own lines.
    fn take_lines(&mut self, bytes: &[u8]) -> Result<Vec<u8>, CodexError> {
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
