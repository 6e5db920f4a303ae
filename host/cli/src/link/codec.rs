//! The link's frames: two little-endian lengths of four bytes, a JSON header, and a raw body.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use pi_sbx_protocol::limits;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::codec::Decoder;

use super::messages::{FromController, ToController};

const PREFIX_BYTES: usize = 8;

pub struct LinkCodec;

impl Decoder for LinkCodec {
    type Item = (ToController, Bytes);
    type Error = io::Error;

    fn decode(&mut self, wire: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        let Some(mut prefix) = wire.get(..PREFIX_BYTES) else { return Ok(None) };
        let (header_bytes, body_bytes) = (prefix.get_u32_le() as usize, prefix.get_u32_le() as usize);
        if header_bytes > limits::REQUEST_FRAME_BYTES || body_bytes > limits::CHUNK_BYTES {
            return Err(io::Error::other(format!(
                "a frame of {header_bytes} + {body_bytes} bytes is too large"
            )));
        }
        let end = PREFIX_BYTES + header_bytes + body_bytes;
        if wire.len() < end {
            wire.reserve(end - wire.len());
            return Ok(None);
        }
        let message = serde_json::from_slice(&wire[PREFIX_BYTES..][..header_bytes])?;
        wire.advance(PREFIX_BYTES + header_bytes);
        Ok(Some((message, wire.split_to(body_bytes).freeze())))
    }
}

/// Frames to the extension. Sending never waits for Pi; credit bounds what can pile up.
#[derive(Clone)]
pub struct Output(mpsc::UnboundedSender<Vec<u8>>);

impl Output {
    /// The future does the writing, and must be polled.
    pub fn new(mut writer: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = io::Result<()>>) {
        let (frames, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let writing = async move {
            while let Some(mut batch) = queue.recv().await {
                while batch.len() < limits::CHUNK_BYTES
                    && let Ok(frame) = queue.try_recv()
                {
                    batch.extend_from_slice(&frame);
                }
                writer.write_all(&batch).await?;
            }
            Ok(())
        };
        (Self(frames), writing)
    }

    pub fn send(&self, message: &FromController) {
        self.send_with(message, &[]);
    }

    pub fn send_with(&self, message: &FromController, body: &[u8]) {
        let mut frame = Vec::with_capacity(256 + body.len());
        frame.extend([0; PREFIX_BYTES]);
        serde_json::to_writer(&mut frame, message).expect("these types are plain data");
        let header_bytes = frame.len() - PREFIX_BYTES;
        frame[..4].copy_from_slice(&(header_bytes as u32).to_le_bytes());
        frame[4..PREFIX_BYTES].copy_from_slice(&(body.len() as u32).to_le_bytes());
        frame.extend_from_slice(body);
        // This fails only when Pi has gone, and the controller is about to exit.
        self.0.send(frame).ok();
    }
}
