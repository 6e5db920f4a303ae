//! The contents of files, named by their hash.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use bincode::{Decode, Encode};
use sha2::{Digest as _, Sha256};

/// What [`read_chunks`] reads at once.
pub const BUFFER_BYTES: usize = 1 << 20;

/// A SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pairs = (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
        pairs
            .collect::<Option<Vec<_>>>()
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or("not a SHA-256")
    }
}

/// Where a scan puts the contents that it reads.
pub trait Sink: Sync {
    fn has(&self, digest: &Digest) -> bool;

    /// Takes at most `size` bytes. Returns their digest and their number.
    fn add(&self, content: &mut dyn Read, size: u64) -> io::Result<(Digest, u64)>;
}

/// Where a write gets its contents.
pub trait Source: Sync {
    fn copy(&self, digest: &Digest, output: &mut dyn Write) -> io::Result<()>;
}

/// A sink that keeps nothing.
pub struct HashOnly;

impl Sink for HashOnly {
    fn has(&self, _: &Digest) -> bool {
        true
    }

    fn add(&self, content: &mut dyn Read, size: u64) -> io::Result<(Digest, u64)> {
        copy_and_hash(content, size, &mut io::sink())
    }
}

/// Lends the thread's buffer, which musl would otherwise map and fault in for each file.
fn with_buffer<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut buffer =
        Some(BUFFER.take()).filter(|buffer| !buffer.is_empty()).unwrap_or_else(|| vec![0; BUFFER_BYTES]);
    let value = work(&mut buffer);
    BUFFER.set(buffer);
    value
}

/// Gives `take` the first `size` bytes, or all if there are fewer. Only the last chunk is short. Returns their number.
pub fn read_chunks(
    input: &mut dyn Read,
    size: u64,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    with_buffer(|buffer| {
        let (mut input, mut total) = (input.take(size), 0);
        loop {
            let mut filled = 0;
            while filled < buffer.len()
                && let bytes @ 1.. = input.read(&mut buffer[filled..])?
            {
                filled += bytes;
            }
            take(&buffer[..filled])?;
            total += filled as u64;
            if filled < buffer.len() {
                return Ok(total);
            }
        }
    })
}

/// Copies at most `size` bytes. Returns their digest and their number.
pub fn copy_and_hash(input: &mut dyn Read, size: u64, output: &mut dyn Write) -> io::Result<(Digest, u64)> {
    let mut hasher = Sha256::new();
    let copied = read_chunks(input, size, |chunk| {
        hasher.update(chunk);
        output.write_all(chunk)
    })?;
    Ok((Digest(hasher.finalize().into()), copied))
}
