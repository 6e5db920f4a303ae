//! A worker that breaks each rule, in memory and on a paused clock.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use pi_sbx_protocol::limits::{CALLS, CHUNK_BYTES, HEARTBEAT, RESULT_BYTES, WINDOW_CHUNKS};
use pi_sbx_protocol::*;
use tokio::io::{AsyncRead, AsyncWriteExt, DuplexStream, ReadBuf, duplex, sink};
use tokio::time::Instant;

const BASH: Tool = Tool::Bash { timeout: None, variables: Vec::new(), output: BashOutput::Tail };

fn request(tool: Tool) -> Request {
    Request { tool, path: SandboxPath::new("/"), given_path: String::new(), body_bytes: 0 }
}

fn open<R: AsyncRead>(reader: R) -> (Client, ClientIo<R>) {
    Client::open(Handshake::default().into_frames(reader), sink(), Open::default(), HEARTBEAT)
}

fn open_pipe() -> (Client, ClientIo<DuplexStream>, DuplexStream) {
    let (reader, worker) = duplex(4 * CHUNK_BYTES);
    let (client, session) = open(reader);
    (client, session, worker)
}

fn wire(frames: &[FromWorker]) -> Vec<u8> {
    let mut wire = Vec::new();
    frames.iter().for_each(|frame| encode(frame, &mut wire).unwrap());
    wire
}

fn data(bytes: usize) -> FromWorker {
    FromWorker::Data { id: 1, bytes: vec![b'x'; bytes] }
}

fn done(reply: Reply) -> FromWorker {
    FromWorker::Done { id: 1, reply }
}

fn snapshot(saved: Option<SavedOutput>) -> FromWorker {
    FromWorker::Snapshot { id: 1, text: Vec::new(), state: OutputState { truncation: None, saved } }
}

/// How the channel ends if these bytes answer call 1. That call must not succeed.
async fn loss(tool: Tool, bytes: &[u8]) -> Loss {
    let (client, mut session) = open(bytes);
    let call = client.call(request(tool)).unwrap();
    let loss = session.run().await;
    drop(session);
    assert_eq!(call.finish(&[]).await, None);
    assert_eq!(client.call(request(Tool::Ls)).err(), Some(Refusal::Closed));
    loss
}

async fn loss_before_ready(frames: &[FromWorker]) -> Loss {
    open(&wire(frames)[..]).1.ready(|| {}).await.unwrap_err()
}

macro_rules! assert_breach {
    ($loss:expr, $violation:pat) => {
        let loss = $loss.await;
        assert!(matches!(loss, Loss::Violation($violation)), "{loss:?}");
    };
}

#[tokio::test(start_paused = true)]
async fn lengths_of_gigabytes_are_refused_outside_and_inside_a_frame() {
    assert_breach!(loss(Tool::Ls, &[0xff; 4]), Violation::Frame(FrameError::TooLarge { .. }));
    let chunk_of_a_terabyte = [11, 0, 0, 0, 3, 1, 0xfd, 0, 0, 0, 0, 0, 1, 0, 0];
    assert_breach!(loss(Tool::Ls, &chunk_of_a_terabyte), Violation::Frame(FrameError::Malformed(_)));
}

#[tokio::test(start_paused = true)]
async fn unknown_empty_and_padded_frames_are_refused() {
    assert_breach!(loss(Tool::Ls, &[1, 0, 0, 0, 99]), Violation::Frame(FrameError::Malformed(_)));
    assert_breach!(loss(Tool::Ls, &[0; 4]), Violation::Frame(FrameError::Malformed(_)));
    assert_breach!(loss(Tool::Ls, &[2, 0, 0, 0, 7, 0]), Violation::Frame(FrameError::Trailing(1)));
}

#[tokio::test(start_paused = true)]
async fn frames_out_of_turn_are_refused() {
    let twice = [FromWorker::Initializing, FromWorker::Initializing];
    assert_breach!(loss_before_ready(&twice), Violation::OutOfTurn);
    assert_breach!(loss_before_ready(&[data(1)]), Violation::OutOfTurn);
    for frames in [&twice[..], &[FromWorker::Pong], &[data(0)], &[data(1), data(1)]] {
        assert_breach!(loss(Tool::Ls, &wire(frames)), Violation::OutOfTurn);
    }
}

#[tokio::test(start_paused = true)]
async fn unknown_and_repeated_ids_are_refused() {
    let unknown = wire(&[FromWorker::Done { id: 2, reply: Reply::Listing }]);
    assert_breach!(loss(Tool::Ls, &unknown), Violation::UnknownCall(2));
    let repeated = wire(&[done(Reply::Listing), done(Reply::Listing)]);
    let (client, mut session) = open(&repeated[..]);
    let _call = client.call(request(Tool::Ls)).unwrap();
    assert_breach!(session.run(), Violation::UnknownCall(1));
}

#[tokio::test(start_paused = true)]
async fn a_window_may_be_filled_but_not_overrun() {
    for frame in [data(CHUNK_BYTES), snapshot(None)] {
        let frames = vec![frame; WINDOW_CHUNKS as usize + 1];
        assert!(matches!(loss(BASH, &wire(&frames[1..])).await, Loss::Closed));
        assert_breach!(loss(BASH, &wire(&frames)), Violation::Overrun);
    }
}

#[tokio::test(start_paused = true)]
async fn credit_for_nothing_is_refused() {
    for chunks in [0, 1, u32::MAX] {
        assert_breach!(
            loss(Tool::Write, &wire(&[FromWorker::Credit { id: 1, chunks }])),
            Violation::ExcessCredit
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_chunk_is_refused() {
    assert_breach!(loss(Tool::Ls, &wire(&[data(CHUNK_BYTES + 1)])), Violation::ChunkTooLarge(_));
}

#[tokio::test(start_paused = true)]
async fn an_endless_result_is_refused_at_the_limit() {
    let (client, mut session, mut worker) = open_pipe();
    let mut call = client.call(request(Tool::Ls)).unwrap();
    let flooding = tokio::spawn(async move {
        let (chunk, mut taken) = (wire(&[data(CHUNK_BYTES)]), 0);
        while worker.write_all(&chunk).await.is_ok() && call.next().await.is_some() {
            call.grant(1);
            taken += CHUNK_BYTES;
        }
        taken
    });
    assert_breach!(session.run(), Violation::ResultTooLarge);
    drop(session);
    assert_eq!(flooding.await.unwrap(), RESULT_BYTES);
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_refused_past_its_count_of_names() {
    let listing = |names: usize| {
        let chunk = |bytes: &[u8]| FromWorker::Data { id: 1, bytes: bytes.into() };
        wire(&vec![0; names].chunks(CHUNK_BYTES).map(chunk).collect::<Vec<_>>())
    };
    assert!(matches!(loss(Tool::Ls, &listing(limits::LISTED_NAMES)).await, Loss::Closed));
    assert_breach!(loss(Tool::Ls, &listing(limits::LISTED_NAMES + 1)), Violation::TooManyNames);
}

#[tokio::test(start_paused = true)]
async fn a_reply_must_fit_its_call_and_its_body() {
    let edited = Reply::Edited { text_bytes: 1, diff_bytes: u32::MAX, first_changed_line: None };
    for (tool, frames) in [
        (Tool::Write, vec![done(Reply::Listing)]),
        (Tool::Ls, vec![snapshot(None)]),
        (Tool::Edit { edits: vec![] }, vec![data(9), done(edited)]),
        (Tool::Write, vec![data(CHUNK_BYTES), data(CHUNK_BYTES), data(1), done(Reply::WHOLE_TEXT)]),
    ] {
        assert_breach!(loss(tool, &wire(&frames)), Violation::WrongReply);
    }
}

#[tokio::test(start_paused = true)]
async fn labels_must_be_short_plain_and_absolute() {
    for saved in [SavedOutput::Path("/\x1b]0;x\x07".into()), SavedOutput::Error("x".repeat(5000))] {
        assert_breach!(loss(BASH, &wire(&[snapshot(Some(saved))])), Violation::BadLabel);
    }
    assert_breach!(loss_before_ready(&[FromWorker::Ready(WorkerInfo::default())]), Violation::BadLabel);
}

#[tokio::test(start_paused = true)]
async fn half_a_frame_fails_the_call() {
    let bytes = wire(&[data(9), done(Reply::Listing)]);
    assert!(matches!(loss(Tool::Ls, &bytes[..bytes.len() - 1]).await, Loss::Cut));
}

#[tokio::test(start_paused = true)]
async fn silence_is_given_up_even_inside_a_frame() {
    let (_client, mut session, mut worker) = open_pipe();
    worker.write_all(&wire(&[data(9)])[..6]).await.unwrap();
    let started = Instant::now();
    // These are the documented defaults. The end-to-end tests set a shorter heartbeat.
    assert!(matches!(session.run().await, Loss::Silent(silence) if silence.as_secs() == 30));
    assert_eq!(started.elapsed().as_secs(), 35);
    assert_eq!((HEARTBEAT * limits::WORKER_PATIENCE_TICKS).as_secs(), 3 * 60);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_is_not_ready_says_why() {
    let loss = loss_before_ready(&[FromWorker::NotReady { reason: "why".into() }]).await;
    assert!(matches!(loss, Loss::NotReady(reason) if reason == "why"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_a_loss() {
    struct Broken;
    impl AsyncRead for Broken {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
        }
    }
    assert!(matches!(open(Broken).1.run().await, Loss::Io(_)));
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_the_limits_are_not_sent() {
    let (client, _session, _worker) = open_pipe();
    let long = Request { given_path: "x".repeat(limits::REQUEST_FRAME_BYTES), ..request(Tool::Ls) };
    assert_eq!(client.call(long).err(), Some(Refusal::ParametersTooLarge));
    let heavy = Request { body_bytes: u32::MAX, ..request(Tool::Write) };
    assert_eq!(client.call(heavy).err(), Some(Refusal::BodyTooLarge));
    let _open: Vec<_> = (0..CALLS).map(|_| client.call(request(Tool::Ls)).unwrap()).collect();
    assert_eq!(client.call(request(Tool::Ls)).err(), Some(Refusal::TooManyCalls));
}
