//! One writer and two queues, so that bulk never delays a cancel, a credit or a heartbeat.

use std::io;
use std::marker::PhantomData;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::{Frame, FrameError, encode, limits};

/// Waiters are served in turn, so a noisy call has at most this many frames ahead of a quiet one.
const BULK_FRAMES: usize = 4;

/// The sending end of a channel. Once the writer has ended, frames are dropped: whoever runs the
/// writer learns of that, and ends the calls.
pub struct Outbox<F> {
    control: mpsc::UnboundedSender<Vec<u8>>,
    bulk: mpsc::Sender<Vec<u8>>,
    frames: PhantomData<fn(F)>,
}

impl<F> Clone for Outbox<F> {
    fn clone(&self) -> Self {
        Self { control: self.control.clone(), bulk: self.bulk.clone(), frames: PhantomData }
    }
}

impl<F: Frame> Outbox<F> {
    /// The future is the writer. It ends on an error, or when every clone is gone and all is written.
    pub fn new<W: AsyncWrite + Unpin>(writer: W) -> (Self, impl Future<Output = io::Result<()>> + use<F, W>) {
        let (control, control_queue) = mpsc::unbounded_channel();
        let (bulk, bulk_queue) = mpsc::channel(BULK_FRAMES);
        (Self { control, bulk, frames: PhantomData }, write_queues(writer, control_queue, bulk_queue))
    }

    /// Sends ahead of all bulk, in order with other control frames.
    pub fn control(&self, frame: &F) -> Result<(), FrameError> {
        self.control.send(encoded(frame)?).ok();
        Ok(())
    }

    /// Sends in order with other bulk. A call's result goes here too, behind its own output.
    pub async fn bulk(&self, frame: &F) -> Result<(), FrameError> {
        self.bulk.send(encoded(frame)?).await.ok();
        Ok(())
    }
}

fn encoded<F: Frame>(frame: &F) -> Result<Vec<u8>, FrameError> {
    let mut wire = Vec::with_capacity(128);
    encode(frame, &mut wire)?;
    Ok(wire)
}

async fn write_queues(
    mut writer: impl AsyncWrite + Unpin,
    mut control: mpsc::UnboundedReceiver<Vec<u8>>,
    mut bulk: mpsc::Receiver<Vec<u8>>,
) -> io::Result<()> {
    loop {
        let mut batch = tokio::select! {
            biased;
            Some(frame) = control.recv() => frame,
            Some(frame) = bulk.recv() => frame,
            else => return writer.shutdown().await,
        };
        // A small call's frames leave in one write, and so wake each relay on their way once.
        while batch.len() < limits::CHUNK_BYTES
            && let Ok(frame) = control.try_recv().or_else(|_| bulk.try_recv())
        {
            batch.extend_from_slice(&frame);
        }
        writer.write_all(&batch).await?;
        writer.flush().await?;
    }
}
