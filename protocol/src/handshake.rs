//! The text that comes before the frames. Its form never changes, because bincode does not
//! describe itself and so cannot report a mismatch.

use std::{fmt, io};

use bytes::{Buf, BytesMut};
use memchr::{memchr, memmem};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::codec::FramedRead;

use crate::{Codec, FromWorker, limits};

/// Raised with any change to the frames' bytes or meaning.
pub const PROTOCOL_VERSION: u32 = 1;
/// Raised with each frame or tool that is added to that version.
pub const PROTOCOL_REVISION: u32 = 2;
pub const BUILD_VERSION: &str = env!("CARGO_PKG_VERSION");

const KEPT_NOISE_BYTES: usize = 2048;

/// What follows the program's name in `--version`. The bootstrap script matches on it.
pub fn version_text() -> String {
    format!("{BUILD_VERSION} (protocol {PROTOCOL_VERSION})")
}

/// Names a worker binary by its content. It finds damage, not malice: the sandbox can run whatever
/// it likes in a worker's place, and is distrusted for that reason.
pub fn content_hash(binary: &[u8]) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(binary))
}

/// The worker's greeting. Its `Display` is the whole line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub protocol: u32,
    pub build: String,
    /// Revision 0 is left out of the line.
    pub revision: u32,
}

impl Hello {
    pub fn current() -> Self {
        Self { protocol: PROTOCOL_VERSION, build: BUILD_VERSION.into(), revision: PROTOCOL_REVISION }
    }

    /// Reads a line that [`Handshake::next_line`] returned.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("hello ")?.split(' ');
        let (protocol, build) = (words.next()?.parse().ok()?, words.next()?.into());
        Some(Self { protocol, build, revision: words.next().and_then(|word| word.parse().ok()).unwrap_or(0) })
    }
}

impl fmt::Display for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = if self.revision == 0 { String::new() } else { format!(" {}", self.revision) };
        writeln!(f, "{}hello {} {}{revision}", Handshake::TOKEN, self.protocol, self.build)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("the channel closed before the worker greeted")]
    Closed,
    #[error("over {} bytes of other output came before the worker's greeting", limits::NOISE_BYTES)]
    TooNoisy,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A channel before its frames: lines that start with a token, amid the noise of banners.
#[derive(Default)]
pub struct Handshake {
    unread: BytesMut,
    noise: Vec<u8>,
    received: usize,
}

impl Handshake {
    pub const TOKEN: &str = "@@pi-sbx ";

    /// The rest of the next line that has the token.
    pub async fn next_line(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Result<String, HandshakeError> {
        loop {
            if let Some(line) = self.take_line() {
                return Ok(line);
            }
            if self.received > limits::NOISE_BYTES {
                return Err(HandshakeError::TooNoisy);
            }
            self.unread.reserve(4096);
            match reader.read_buf(&mut self.unread).await? {
                0 => return Err(HandshakeError::Closed),
                bytes => self.received += bytes,
            }
        }
    }

    /// The end of what was skipped, for an error message. It is not safe to print as it is.
    pub fn noise(&self) -> String {
        let all = [&self.noise[..], &self.unread[..]].concat();
        String::from_utf8_lossy(&all[all.len().saturating_sub(KEPT_NOISE_BYTES)..]).into_owned()
    }

    /// Goes on to frames, with whatever was read past the greeting.
    pub fn into_frames<R: AsyncRead>(self, reader: R) -> FramedRead<R, Codec<FromWorker>> {
        let mut frames = FramedRead::with_capacity(reader, Codec::default(), limits::CHUNK_BYTES);
        frames.read_buffer_mut().extend_from_slice(&self.unread);
        frames
    }

    fn take_line(&mut self) -> Option<String> {
        let token = memmem::find(&self.unread, Self::TOKEN.as_bytes());
        // The last few bytes may be the start of a token.
        self.skip(token.unwrap_or(self.unread.len().saturating_sub(Self::TOKEN.len())));
        token?;
        let end = memchr(b'\n', &self.unread)?;
        let line = self.unread.split_to(end + 1);
        Some(String::from_utf8_lossy(&line[Self::TOKEN.len()..]).trim_end().to_owned())
    }

    fn skip(&mut self, bytes: usize) {
        self.noise.extend_from_slice(&self.unread[..bytes]);
        self.noise.drain(..self.noise.len().saturating_sub(KEPT_NOISE_BYTES));
        self.unread.advance(bytes);
    }
}
