//! The contents of files, named by their hash.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::str::FromStr;

use bincode::{Decode, Encode};
use sha2::{Digest as _, Sha256};

const BUFFER_BYTES: u64 = 256 << 10;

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

/// Copies at most `size` bytes. Returns their digest and their number.
pub fn copy_and_hash(input: &mut dyn Read, size: u64, output: &mut dyn Write) -> io::Result<(Digest, u64)> {
    let mut input = BufReader::with_capacity(size.min(BUFFER_BYTES) as usize, input.take(size));
    let (mut hasher, mut copied) = (Sha256::new(), 0);
    while let chunk @ [_, ..] = input.fill_buf()? {
        hasher.update(chunk);
        output.write_all(chunk)?;
        let bytes = chunk.len();
        input.consume(bytes);
        copied += bytes as u64;
    }
    Ok((Digest(hasher.finalize().into()), copied))
}
