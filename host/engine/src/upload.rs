//! The worker on its way into a sandbox.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use pi_sbx_base::Problem;
use pi_sbx_kinds::{Architecture, SandboxId, Shortage};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use zlib_rs::{DeflateConfig, ReturnCode, compress_bound, compress_slice};

/// Higher levels take longer, and save only a few hundredths.
const LEVEL: i32 = 4;
/// Pieces of this size are compressed side by side. gzip reads one after another as a single file.
const MEMBER_BYTES: usize = 1 << 20;
/// In zlib's terms: the largest window, in a gzip stream.
const GZIP_WINDOW: i32 = 15 + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UploadProgress {
    /// The sandbox is taking it, and has no figure to give.
    Alive,
    Percent(u8),
    /// All has arrived, and the worker is to start.
    Done,
}

/// The sandbox reports what it has stored, since a client such as ssh takes megabytes before it has sent any.
pub struct Upload {
    sent_bytes: u64,
    stored_bytes: u64,
    /// When the first upload of this connection began.
    since: Instant,
}

impl Upload {
    /// Also returns what to send: a line with the length, and then that many bytes.
    pub async fn begin(
        architecture: Architecture,
        compress: bool,
        earlier: Option<Self>,
    ) -> Result<(Self, Bytes), Problem> {
        let worker = Bytes::from(architecture.worker()?);
        let since = earlier.map_or_else(Instant::now, |earlier| earlier.since);
        let body = if compress { gzip(worker).await } else { worker.into() };
        let upload = Self { sent_bytes: body.len() as u64, stored_bytes: 0, since };
        Ok((upload, [format!("{}\n", body.len()).as_bytes(), &body].concat().into()))
    }

    /// Takes the size of the sandbox's file. The same size again is no progress.
    pub fn advance(&mut self, size: &str) -> Option<UploadProgress> {
        let stored = size.trim().parse::<u64>().ok()?;
        (self.stored_bytes < stored && stored <= self.sent_bytes).then(|| {
            self.stored_bytes = stored;
            UploadProgress::Percent((stored * 100 / self.sent_bytes) as u8)
        })
    }

    pub fn check_time(&self, id: &SandboxId, limit: Duration) -> Result<(), Problem> {
        if self.since.elapsed() <= limit {
            return Ok(());
        }
        let what = format!(
            "Sending the worker to {id} has taken over {} s, which is the limit.",
            limit.as_secs_f32()
        );
        Err(Problem::new(what, Shortage::Folder.general_fix()).permanent())
    }
}

pub fn stalled(id: &SandboxId, silence: Duration) -> Problem {
    Problem::new(
        format!(
            "Sending the worker to {id} has stalled: nothing more arrived for {} s.",
            silence.as_secs_f32()
        ),
        "Check the link to the sandbox.",
    )
}

async fn gzip(bytes: Bytes) -> Vec<u8> {
    let pieces = bytes.chunks(MEMBER_BYTES).map(|piece| bytes.slice_ref(piece));
    let members = try_join_all(pieces.map(|piece| spawn_blocking(move || gzip_member(&piece)))).await;
    members.expect("compressing does not panic").concat()
}

fn gzip_member(bytes: &[u8]) -> Vec<u8> {
    // The bound is for zlib's header, which is shorter.
    let mut packed = vec![0; compress_bound(bytes.len()) + 32];
    let config = DeflateConfig { window_bits: GZIP_WINDOW, ..DeflateConfig::new(LEVEL) };
    let (written, code) = compress_slice(&mut packed, bytes, config);
    assert_eq!(code, ReturnCode::Ok);
    written.to_vec()
}
