//! Frames on a byte stream: four bytes of little-endian length, then bincode.

use std::io;
use std::marker::PhantomData;

use bincode::error::DecodeError;
use bincode::{Decode, Encode, config};
use bytes::{Buf, BytesMut};
use tokio_util::codec::Decoder;

use crate::{FromWorker, ToWorker, limits};

const PREFIX_BYTES: usize = 4;
/// Bounds what a length inside a frame can make bincode allocate. Decoded, an edit's span is up to
/// four times its size on the wire.
const DECODED_BYTES: usize = 8 * limits::REQUEST_FRAME_BYTES;

/// The frames of one direction.
pub trait Frame: Encode + Decode<()> {
    const MAX_BYTES: usize;
}

impl Frame for ToWorker {
    const MAX_BYTES: usize = limits::REQUEST_FRAME_BYTES;
}

impl Frame for FromWorker {
    const MAX_BYTES: usize = limits::REPLY_FRAME_BYTES;
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {bytes} bytes is over the limit of {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("a frame could not be decoded ({0})")]
    Malformed(DecodeError),
    #[error("a frame has {0} bytes left over")]
    Trailing(usize),
    #[error("the stream ended inside a frame")]
    Cut,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Appends a frame to `wire`, or leaves `wire` as it was.
pub fn encode<F: Frame>(frame: &F, wire: &mut Vec<u8>) -> Result<(), FrameError> {
    let start = wire.len();
    wire.extend([0; PREFIX_BYTES]);
    let bytes = bincode::encode_into_std_write(frame, wire, config::standard()).map_err(io::Error::other)?;
    if bytes > F::MAX_BYTES {
        wire.truncate(start);
        return Err(FrameError::TooLarge { bytes, limit: F::MAX_BYTES });
    }
    wire[start..start + PREFIX_BYTES].copy_from_slice(&(bytes as u32).to_le_bytes());
    Ok(())
}

/// Decodes frames of type `F`, and checks each length before it makes room for it.
pub struct Codec<F>(PhantomData<fn() -> F>);

impl<F> Default for Codec<F> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<F: Frame> Decoder for Codec<F> {
    type Item = F;
    type Error = FrameError;

    fn decode(&mut self, wire: &mut BytesMut) -> Result<Option<F>, FrameError> {
        let Some(prefix) = wire.first_chunk() else { return Ok(None) };
        let bytes = u32::from_le_bytes(*prefix) as usize;
        if bytes > F::MAX_BYTES {
            return Err(FrameError::TooLarge { bytes, limit: F::MAX_BYTES });
        }
        let end = PREFIX_BYTES + bytes;
        if wire.len() < end {
            wire.reserve(end - wire.len());
            return Ok(None);
        }
        let bounded = config::standard().with_limit::<DECODED_BYTES>();
        let (frame, used) =
            bincode::decode_from_slice(&wire[PREFIX_BYTES..end], bounded).map_err(FrameError::Malformed)?;
        if used < bytes {
            return Err(FrameError::Trailing(bytes - used));
        }
        wire.advance(end);
        Ok(Some(frame))
    }

    fn decode_eof(&mut self, wire: &mut BytesMut) -> Result<Option<F>, FrameError> {
        match self.decode(wire)? {
            None if !wire.is_empty() => Err(FrameError::Cut),
            frame => Ok(frame),
        }
    }
}
