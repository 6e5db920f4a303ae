//! Every limit on what crosses the channel, and on what a tool takes on. A worker in a small sandbox lowers
//! those on memory and on saved output.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// One frame to the worker. It holds a call's parameters, but not its body.
pub const REQUEST_FRAME_BYTES: usize = MIB;
/// One frame from the worker: a chunk or an error message, and a little more.
pub const REPLY_FRAME_BYTES: usize = 128 * KIB;
/// One piece of a body. It is the most that one call can put ahead of another in a single frame.
pub const CHUNK_BYTES: usize = 64 * KIB;
/// A failed call's message. A timed-out command's message holds 50 KB of its output.
pub const MESSAGE_BYTES: usize = 100 * KIB;
/// A path that the worker reports, or its reason for not saving output.
pub const LABEL_BYTES: usize = 4 * KIB;
/// What a shell or a sandbox's client may print before the worker's greeting.
pub const NOISE_BYTES: usize = MIB;
/// The output that one reader carries. An External Sandbox server ends a process at 16 MiB.
pub const READER_BYTES: u64 = 15 * MIB as u64;

/// Chunks that a call may have under way in each direction. The largest ordinary result, bash's
/// 1 MiB of structured output, fits, and so takes one round trip.
pub const WINDOW_CHUNKS: u32 = 20;
/// The same for output with no end, which would otherwise always be a full window ahead of others.
pub const STREAM_WINDOW_CHUNKS: u32 = 2;
/// Calls under way at once. With full windows and a stopped Pi the controller holds 320 MiB.
pub const CALLS: usize = 256;

/// A file that is edited, and a request's body: a write's content, an edit's texts, a command.
pub const FILE_BYTES: usize = 256 * MIB;
/// An image that is read. Pi shrinks it to a few megabytes afterwards.
pub const IMAGE_BYTES: usize = 64 * MIB;
/// The text that the model gets from one call: 50 KB, a notice, and a path that it repeats.
pub const TEXT_BYTES: usize = 128 * KIB;
/// Any result's body: an image, an edit's diff and patch, a folder's names.
pub const RESULT_BYTES: usize = IMAGE_BYTES;
/// The names in one listing. Pi sorts them all on its one thread, and tens of millions exhaust its heap.
pub const LISTED_NAMES: usize = 1_000_000;
/// An edit's diff, and its patch. Both fit in one result; past this they are cut, with a notice.
pub const DIFF_BYTES: usize = 30 * MIB;
/// What is read of one ignore file.
pub const IGNORE_FILE_BYTES: u64 = 16 * MIB as u64;
/// A search pattern or glob. Linux allows Pi no more in one argument to rg or fd.
pub const PATTERN_BYTES: usize = 128 * KIB;
/// A line that grep holds, with its context, in order to match it.
pub const SEARCH_LINE_BYTES: usize = 256 * MIB;
/// All the output of commands that one worker saves in the sandbox. One command may have half of it.
pub const ALL_SAVED_OUTPUT_BYTES: u64 = 2048 * MIB as u64;

/// How long, in all, the output of background jobs is waited for once their program has exited.
pub const LATE_OUTPUT_WAIT: Duration = Duration::from_secs(2);

/// Time between pings. Both ends count ticks, not wall time, so a sleeping laptop ends nothing.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Silent ticks after which the controller gives the worker up.
pub const CONTROLLER_PATIENCE_TICKS: u32 = 6;
/// Silent ticks after which the worker ends itself: a killed client may never close its stdin.
pub const WORKER_PATIENCE_TICKS: u32 = 36;
