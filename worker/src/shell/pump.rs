//! Carries a command's output from its pipe to the controller, and decides when it is over.

use std::time::Duration;

use pi_sbx_protocol::limits;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::output::OutputSink;
use super::transcript::Transcript;

const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(100);
/// The delay before the first snapshot. A command that is over by then needs none.
const FIRST_SNAPSHOT: Duration = Duration::from_millis(20);
/// After the shell's exit, Pi reads on until the output has been silent for this long.
const IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// A background job that never falls silent holds the call no longer than this.
pub const MAX_DRAIN_TIME: Duration = Duration::from_millis(500);
const FIRST_READ_BYTES: usize = 4 << 10;
const FLOOD_BYTES: usize = 256 << 10;

#[derive(PartialEq)]
pub enum Ending {
    /// Every writer has closed the pipe.
    Closed,
    LeftOpen,
    /// A background job was still printing.
    Cut,
}

pub struct Pump<'a, S> {
    pipe: &'a mut pipe::Receiver,
    sink: &'a S,
    /// `None` streams every byte instead.
    transcript: Option<&'a mut Transcript>,
    buffer: Vec<u8>,
    next_snapshot: Instant,
    has_new_output: bool,
}

/// The reading that goes on after the shell's exit.
struct Drain {
    /// The bytes that the pipe held at the exit. They are all read, however slowly the controller takes them.
    owed_bytes: u64,
    silent_at: Instant,
    ends_at: Instant,
}

impl<'a, S: OutputSink> Pump<'a, S> {
    pub fn new(pipe: &'a mut pipe::Receiver, sink: &'a S, transcript: Option<&'a mut Transcript>) -> Self {
        let (buffer, next_snapshot) = (Vec::with_capacity(FIRST_READ_BYTES), Instant::now() + FIRST_SNAPSHOT);
        Self { pipe, sink, transcript, buffer, next_snapshot, has_new_output: false }
    }

    pub async fn run(mut self, shell_ended: &CancellationToken) -> Ending {
        let mut drain: Option<Drain> = None;
        loop {
            let waiting = drain.as_ref().filter(|drain| drain.owed_bytes == 0);
            let (silent_at, ends_at) = waiting.map(|drain| (drain.silent_at, drain.ends_at)).unzip();
            self.buffer.clear();
            tokio::select! {
                biased;
                () = shell_ended.cancelled(), if drain.is_none() => {
                    let (owed_bytes, now) = (rustix::io::ioctl_fionread(&*self.pipe).unwrap_or(0), Instant::now());
                    drain = Some(Drain { owed_bytes, silent_at: now + IDLE_TIMEOUT, ends_at: now + MAX_DRAIN_TIME });
                }
                () = at(ends_at) => return Ending::Cut,
                () = at(self.has_new_output.then_some(self.next_snapshot)) => self.send_snapshot().await,
                read = self.pipe.read_buf(&mut self.buffer) => {
                    let Ok(bytes @ 1..) = read else { return Ending::Closed };
                    if !self.forward().await {
                        return Ending::LeftOpen;
                    }
                    if let Some(drain) = &mut drain {
                        drain.count(bytes as u64);
                    }
                }
                () = at(silent_at) => return Ending::LeftOpen,
            }
        }
    }

    async fn forward(&mut self) -> bool {
        match &mut self.transcript {
            Some(transcript) => {
                transcript.push(&self.buffer).await;
                self.has_new_output = true;
            }
            None if self.sink.send_bytes(&self.buffer).await => {}
            None => return false,
        }
        if self.buffer.len() == self.buffer.capacity() {
            self.grow_buffers();
        }
        // However loud this command is, other calls and a cancel get their turn after each read.
        tokio::task::yield_now().await;
        true
    }

    /// Most commands print little, so only those that print much get large buffers.
    fn grow_buffers(&mut self) {
        let bytes = if self.transcript.is_some() { FLOOD_BYTES } else { limits::CHUNK_BYTES };
        if self.buffer.capacity() < bytes {
            self.buffer = Vec::with_capacity(bytes);
            let pipe_bytes = if self.transcript.is_some() { 4 * bytes } else { bytes };
            rustix::pipe::fcntl_setpipe_size(&*self.pipe, pipe_bytes).ok();
        }
    }

    async fn send_snapshot(&mut self) {
        if let Some(transcript) = &mut self.transcript {
            transcript.save().await;
            self.has_new_output = !self.sink.try_send_snapshot(|| transcript.snapshot()).await;
        }
        self.next_snapshot = Instant::now() + SNAPSHOT_INTERVAL;
    }
}

impl Drain {
    fn count(&mut self, bytes: u64) {
        let now = Instant::now();
        self.silent_at = now + IDLE_TIMEOUT;
        if self.owed_bytes > 0 {
            self.owed_bytes = self.owed_bytes.saturating_sub(bytes);
            self.ends_at = now + MAX_DRAIN_TIME;
        }
    }
}

/// Waits for an instant, or for ever.
pub async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => std::future::pending().await,
    }
}
