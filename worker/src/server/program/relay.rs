//! Carries a running program's streams and signals.

use std::time::Duration;

use pi_sbx_protocol::{OutputStream, ProcessControl, Signal, limits};
use rustix::process::{self as system, Pid, kill_process, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::streams::Streams;
use crate::process::{ExitStatus, Running};
use crate::server::responder::Responder;

/// How much more of a stream is read after the exit, while a background job keeps it open.
#[derive(Clone, Copy)]
struct Allowance {
    /// Only the wait for output counts, so that a slow reader loses none.
    wait: Duration,
    bytes: usize,
    is_cut_reported: bool,
}

/// The job may be a filter that the program wrote to, as in `exec > >(sort)`.
const FOR_PIPES: Allowance =
    Allowance { wait: limits::LATE_OUTPUT_WAIT, bytes: usize::MAX, is_cut_reported: true };
/// The user has left the shell, and wants their terminal back.
const FOR_TERMINAL: Allowance =
    Allowance { wait: Duration::from_millis(100), bytes: 2 << 20, is_cut_reported: false };

/// What the controller sends for a process.
pub struct Incoming {
    pub chunks: mpsc::Receiver<Vec<u8>>,
    pub controls: mpsc::UnboundedReceiver<ProcessControl>,
}

pub async fn relay(
    pid: Pid,
    mut running: Running<'_>,
    Streams { input, stdout, stderr, mut window }: Streams,
    Incoming { chunks, mut controls }: Incoming,
    responder: &Responder,
) -> ExitStatus {
    let allowance = if window.is_some() { FOR_TERMINAL } else { FOR_PIPES };
    let [exited, drained, stdout_closed, stderr_closed] = [(); 4].map(|()| CancellationToken::new());
    let close =
        |stream| if stream == OutputStream::Stdout { stdout_closed.cancel() } else { stderr_closed.cancel() };
    let supervising = async {
        let status = loop {
            match tokio::select! { exit = running.exit() => break exit, Some(control) = controls.recv() => control }
            {
                ProcessControl::Signal(signal) => send(pid, signal),
                ProcessControl::Resize(size) => window.iter().for_each(|window| window.resize(size)),
                ProcessControl::Close(stream) => close(stream),
            }
        };
        window.take();
        exited.cancel();
        while let Some(Some(control)) = drained.run_until_cancelled(controls.recv()).await {
            match control {
                ProcessControl::Signal(Signal::Stop | Signal::Continue) | ProcessControl::Resize(_) => {}
                ProcessControl::Signal(_) => {
                    [OutputStream::Stdout, OutputStream::Stderr].into_iter().for_each(close)
                }
                ProcessControl::Close(stream) => close(stream),
            }
        }
        // A program whose keeper is lost has been killed.
        status.unwrap_or(ExitStatus::Signal(libc::SIGKILL))
    };
    let draining = async {
        let copy = |source, stream| copy_output(source, stream, &exited, allowance, responder);
        tokio::join!(
            stdout_closed.run_until_cancelled(copy(Some(stdout), OutputStream::Stdout)),
            stderr_closed.run_until_cancelled(copy(stderr, OutputStream::Stderr)),
        );
        drained.cancel();
    };
    let (status, ..) =
        tokio::join!(supervising, draining, exited.run_until_cancelled(copy_input(chunks, input, responder)));
    running.release(None).await;
    status
}

fn send(pid: Pid, signal: Signal) {
    match signal {
        // A terminal sends these to the whole job. The others are meant for one process.
        Signal::Hangup => kill_process_group(pid, system::Signal::HUP),
        Signal::Interrupt => kill_process_group(pid, system::Signal::INT),
        Signal::Quit => kill_process_group(pid, system::Signal::QUIT),
        // The kernel drops SIGTSTP for a group that no shell controls.
        Signal::Stop => kill_process_group(pid, system::Signal::STOP),
        Signal::Continue => kill_process_group(pid, system::Signal::CONT),
        Signal::Terminate => kill_process(pid, system::Signal::TERM),
        Signal::User1 => kill_process(pid, system::Signal::USR1),
        Signal::User2 => kill_process(pid, system::Signal::USR2),
    }
    .ok();
}

/// An empty chunk is the end. A program that closes its input gives no more credit, so no more is taken for it.
async fn copy_input(mut chunks: mpsc::Receiver<Vec<u8>>, mut input: pipe::Sender, responder: &Responder) {
    while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.is_empty())
        && input.write_all(&chunk).await.is_ok()
    {
        responder.grant();
    }
}

async fn copy_output(
    source: Option<pipe::Receiver>,
    stream: OutputStream,
    exited: &CancellationToken,
    mut left: Allowance,
    responder: &Responder,
) {
    let Some(mut source) = source else { return };
    let mut buffer = vec![stream as u8; limits::CHUNK_BYTES];
    while left.bytes > 0 {
        let read = match exited.run_until_cancelled(source.read(&mut buffer[1..])).await {
            Some(read) => read,
            None => {
                let since = Instant::now();
                let Ok(read) = timeout(left.wait, source.read(&mut buffer[1..])).await else { break };
                left.wait = left.wait.saturating_sub(since.elapsed());
                read.inspect(|bytes| left.bytes = left.bytes.saturating_sub(*bytes))
            }
        };
        match read {
            Ok(bytes @ 1..) if responder.data(&buffer[..=bytes]).await => {}
            _ => return,
        }
    }
    if left.is_cut_reported {
        responder.data(&buffer[..1]).await;
    }
}
