//! The bytes of the frames and of the greeting. A change to them needs a new protocol version.

use std::fmt::Debug;

use bytes::BytesMut;
use futures_util::StreamExt;
use pi_sbx_protocol::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncWriteExt, duplex};
use tokio_util::codec::Decoder;

/// `payload` is in hex, without the length before it.
#[track_caller]
fn pin<F: Frame + PartialEq + Debug>(frame: F, payload: &str) {
    let digits = payload.replace(' ', "");
    let payload = (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap());
    let golden: Vec<_> = (digits.len() as u32 / 2).to_le_bytes().into_iter().chain(payload).collect();
    let mut wire = Vec::new();
    encode(&frame, &mut wire).unwrap();
    assert_eq!(wire, golden, "{frame:?}");
    assert_eq!(Codec::default().decode(&mut BytesMut::from(&golden[..])).unwrap(), Some(frame));
}

fn identity() -> WorkerIdentity {
    WorkerIdentity { pid: 7, start_time: 300, boot_id: "b".into() }
}

#[test]
fn frames_to_the_worker_keep_their_bytes() {
    assert_eq!(PROTOCOL_VERSION, 1);
    pin(ToWorker::Open(Open { retire: None }), "00 00");
    pin(ToWorker::Open(Open { retire: Some(identity()) }), "00 01 07 fb2c01 0162");
    pin(ToWorker::Data { id: 1, bytes: vec![0xff, 0] }, "02 01 02ff00");
    pin(ToWorker::Credit { id: 1, chunks: 2 }, "03 01 02");
    pin(ToWorker::Cancel { id: 1 << 32 }, "04 fd0000000001000000");
    pin(ToWorker::Ping, "05");
    pin(ToWorker::Close, "06");
    let size = WindowSize { rows: 24, columns: 80 };
    for (control, bytes) in [
        (ProcessControl::Signal(Signal::Hangup), "00 00"),
        (ProcessControl::Signal(Signal::User2), "00 05"),
        (ProcessControl::Resize(size), "01 1850"),
        (ProcessControl::Close(OutputStream::Stderr), "02 01"),
    ] {
        pin(ToWorker::Control { id: 1, control }, &format!("08 01 {bytes}"));
    }
    let process = Process {
        arguments: vec![vec![0xff]],
        variables: Vec::new(),
        terminal: Some(size),
        merges_output: false,
    };
    let bash = |output| Tool::Bash { timeout: None, variables: vec![("A".into(), "b".into())], output };
    let (pattern, glob) = (|| "p".into(), Some("g".into()));
    for (tool, bytes) in [
        (Tool::Read { offset: Some(2.0), limit: None }, "00 010000000000000040 00"),
        (Tool::Write, "01"),
        (Tool::Edit { edits: vec![EditSpan { old_bytes: 3, new_bytes: 4 }] }, "02 01 03 04"),
        (
            Tool::Grep {
                pattern: pattern(),
                glob,
                ignore_case: true,
                literal: false,
                context: None,
                limit: Some(2.0),
            },
            "03 0170 010167 01 00 00 010000000000000040",
        ),
        (Tool::Find { pattern: pattern(), limit: None }, "04 0170 00"),
        (Tool::Ls, "05"),
        (bash(BashOutput::Tail), "06 00 01 0141 0162 00"),
        (bash(BashOutput::Stream), "06 00 01 0141 0162 01"),
        (Tool::Forward { port: 3000 }, "07 fbb80b"),
        (Tool::Process(process), "08 01 01ff 00 01 1850 00"),
        (Tool::Listen { port: 80 }, "09 50"),
        (Tool::Accept { connection: 2 }, "0a 02"),
        (
            Tool::ReadOnlyBash { timeout: None, variables: Vec::new(), output: BashOutput::Stream },
            "0b 00 00 01",
        ),
    ] {
        let request = Request { tool, path: SandboxPath::new("/a"), given_path: "a".into(), body_bytes: 9 };
        pin(ToWorker::Call { id: 1, request }, &format!("01 01 {bytes} 022f61 0161 09"));
    }
}

#[test]
fn frames_from_the_worker_keep_their_bytes() {
    let [home, start_directory, executable] = ["/h", "/s", "/e"].map(SandboxPath::new);
    let cut = |truncated_by| Truncation {
        truncated_by,
        total_lines: 1,
        total_bytes: 2,
        output_lines: 3,
        output_bytes: 4,
        last_line_partial: true,
        first_line_exceeds_limit: false,
    };
    let state =
        OutputState { truncation: Some(cut(TruncatedBy::Bytes)), saved: Some(SavedOutput::Path("/".into())) };
    pin(FromWorker::Initializing, "00");
    pin(
        FromWorker::Ready(WorkerInfo { identity: identity(), home, start_directory, executable }),
        "01 07 fb2c01 0162 022f68 022f73 022f65",
    );
    pin(FromWorker::NotReady { reason: "r".into() }, "02 0172");
    pin(FromWorker::Data { id: 1, bytes: vec![0xff] }, "03 01 01ff");
    pin(
        FromWorker::Snapshot { id: 1, text: b"t".into(), state },
        "04 01 0174 01 01 01020304 01 00 01 00 012f",
    );
    pin(FromWorker::Credit { id: 1, chunks: 2 }, "05 01 02");
    pin(FromWorker::Pong, "07");
    let state = OutputState { truncation: None, saved: Some(SavedOutput::Error("e".into())) };
    for (reply, bytes) in [
        (Reply::failed("m"), "00 016d"),
        (
            Reply::Text {
                truncation: Some(cut(TruncatedBy::Lines)),
                limit_reached: None,
                lines_truncated: true,
            },
            "01 01 00 01020304 01 00 00 01",
        ),
        (Reply::Image { mime_type: ImageType::Jpeg }, "02 00"),
        (Reply::Image { mime_type: ImageType::Png }, "02 01"),
        (Reply::Image { mime_type: ImageType::Gif }, "02 02"),
        (Reply::Image { mime_type: ImageType::Webp }, "02 03"),
        (Reply::Image { mime_type: ImageType::Bmp }, "02 04"),
        (Reply::Listing, "03"),
        (Reply::Edited { text_bytes: 1, diff_bytes: 2, first_changed_line: Some(3) }, "04 01 02 0103"),
        (
            Reply::Ran { exit_code: 3, text_bytes: 1, state, output_truncated: true, wall_time_seconds: 2.0 },
            "05 06 01 00 01 01 0165 01 0000000000000040",
        ),
        (Reply::Exited { exit_code: -1 }, "06 01"),
    ] {
        pin(FromWorker::Done { id: 1, reply }, &format!("06 01 {bytes}"));
    }
}

fn any_frame() -> impl Strategy<Value = ToWorker> {
    prop_oneof![
        Just(ToWorker::Ping),
        (any::<u64>(), vec(any::<u8>(), 0..600)).prop_map(|(id, bytes)| ToWorker::Data { id, bytes }),
        any::<(u64, u32)>().prop_map(|(id, chunks)| ToWorker::Credit { id, chunks }),
        (any::<(u64, u32, String)>(), proptest::option::of(-1e9..1e9)).prop_map(
            |((id, body_bytes, text), limit)| {
                let (tool, path) = (Tool::Find { pattern: text.clone(), limit }, SandboxPath::new(&text));
                ToWorker::Call { id, request: Request { tool, path, given_path: text, body_bytes } }
            }
        ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn frames_survive_any_split(frames in vec(any_frame(), 0..8), piece_bytes in 1..700_usize) {
        let mut wire = Vec::new();
        frames.iter().for_each(|frame| encode(frame, &mut wire).unwrap());
        let (mut codec, mut unread, mut decoded) = (Codec::<ToWorker>::default(), BytesMut::new(), Vec::new());
        for piece in wire.chunks(piece_bytes) {
            unread.extend_from_slice(piece);
            decoded.extend(std::iter::from_fn(|| codec.decode(&mut unread).unwrap()));
        }
        prop_assert_eq!(decoded, frames);
        prop_assert!(unread.is_empty());
    }

    #[test]
    fn a_cut_frame_is_never_taken_for_a_whole_one(frame in any_frame(), cut in any::<prop::sample::Index>()) {
        let mut wire = Vec::new();
        encode(&frame, &mut wire).unwrap();
        let mut part = BytesMut::from(&wire[..=cut.index(wire.len() - 1)]);
        prop_assert!(matches!(Codec::<ToWorker>::default().decode_eof(&mut part), Err(FrameError::Cut)));
    }
}

#[tokio::test]
async fn the_greeting_is_found_amid_noise_however_it_is_split() {
    let hello = Hello { protocol: 1, build: "0.1.0".into(), revision: 0 };
    assert_eq!(Hello { revision: 2, ..hello.clone() }.to_string(), "@@pi-sbx hello 1 0.1.0 2\n");
    assert_eq!(Hello::parse("hello 1 0.2.0 2 later").map(|hello| hello.revision), Some(2));
    assert_eq!(hello.to_string(), "@@pi-sbx hello 1 0.1.0\n");
    let mut wire = [b"banner\r\n\xff@@pi-sb no newline@", hello.to_string().as_bytes()].concat();
    encode(&FromWorker::Pong, &mut wire).unwrap();
    for piece_bytes in 1..=wire.len() {
        let ((mut reader, mut writer), wire) = (duplex(piece_bytes), wire.clone());
        tokio::spawn(async move { writer.write_all(&wire).await });
        let mut handshake = Handshake::default();
        assert_eq!(Hello::parse(&handshake.next_line(&mut reader).await.unwrap()), Some(hello.clone()));
        assert_eq!(handshake.into_frames(reader).next().await.unwrap().unwrap(), FromWorker::Pong);
    }
}

#[tokio::test]
async fn without_a_greeting_the_noise_is_bounded_and_its_end_is_kept() {
    let mut handshake = Handshake::default();
    assert!(matches!(handshake.next_line(&mut &b"sh: not found\n"[..]).await, Err(HandshakeError::Closed)));
    assert_eq!(handshake.noise(), "sh: not found\n");
    assert!(matches!(handshake.next_line(&mut tokio::io::repeat(b'x')).await, Err(HandshakeError::TooNoisy)));
    assert_eq!(handshake.noise(), "x".repeat(2048));
}
