//! Counts a large file's lines on several threads, so that a read can skip what it does not show.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use pi_sbx_tree::parallel;
use tokio_util::sync::CancellationToken;

use super::lines::BLOCK_BYTES;
use crate::tools::head::count_line_feeds;

/// Below this size, starting threads costs more than they save.
const MIN_BYTES: u64 = 8 << 20;
const MAX_PIECES: u64 = 256;

/// The line feeds in each piece of a file. Pieces are whole blocks, and leave out the file's end.
#[derive(Default)]
pub struct Pieces {
    piece_bytes: u64,
    line_feeds: Vec<AtomicU64>,
}

impl Pieces {
    /// There are none if the file is small or shorter than `size`, or after an error, which the read then meets itself.
    pub fn count(file: &File, size: u64, cancel: &CancellationToken) -> Self {
        if size < MIN_BYTES {
            return Self::default();
        }
        let piece_bytes = (size / MAX_PIECES).next_multiple_of(BLOCK_BYTES as u64);
        let line_feeds: Vec<_> = (0..size / piece_bytes).map(|_| AtomicU64::new(0)).collect();
        let pieces: Vec<_> = (0..).zip(&line_feeds).collect();
        let count = |block: &mut Vec<u8>, &(index, total): &(u64, &AtomicU64)| {
            for offset in (index * piece_bytes..(index + 1) * piece_bytes).step_by(BLOCK_BYTES) {
                if cancel.is_cancelled() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                file.read_exact_at(block, offset)?;
                total.fetch_add(count_line_feeds(block) as u64, Ordering::Relaxed);
            }
            Ok(())
        };
        match parallel::for_each(&pieces, || vec![0; BLOCK_BYTES], count) {
            Ok(_) => Self { piece_bytes, line_feeds },
            Err(_) => Self::default(),
        }
    }

    /// The end and the line feeds of the piece that starts at this offset.
    pub fn starting_at(&self, offset: u64) -> Option<(u64, u64)> {
        let index =
            offset.checked_div(self.piece_bytes).filter(|_| offset.is_multiple_of(self.piece_bytes))?;
        let line_feeds = self.line_feeds.get(usize::try_from(index).ok()?)?;
        Some((offset + self.piece_bytes, line_feeds.load(Ordering::Relaxed)))
    }
}
