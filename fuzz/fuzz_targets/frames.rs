//! Both frame decoders. The first byte says how the rest is cut into reads.
#![no_main]

use bytes::BytesMut;
use pi_sbx_protocol::{Codec, Frame, FromWorker, ToWorker, encode};
use tokio_util::codec::Decoder;

/// The frames before the first error, encoded again: unlike frames, bytes with a NaN are equal.
fn decode<F: Frame>(wire: &[u8], read_bytes: usize) -> Vec<u8> {
    let (mut codec, mut unread, mut again) = (Codec::<F>::default(), BytesMut::new(), Vec::new());
    for read in wire.chunks(read_bytes) {
        unread.extend_from_slice(read);
        loop {
            match codec.decode(&mut unread) {
                Ok(Some(frame)) => encode(&frame, &mut again).expect("what was decoded fits a frame"),
                Ok(None) => break,
                Err(_) => return again,
            }
        }
    }
    assert_eq!(codec.decode_eof(&mut unread).is_ok(), unread.is_empty(), "half a frame is an error");
    again
}

fn check<F: Frame>(wire: &[u8], read_bytes: usize) {
    let frames = decode::<F>(wire, usize::MAX);
    assert_eq!(decode::<F>(wire, read_bytes), frames, "where reads end does not matter");
    assert_eq!(decode::<F>(&frames, usize::MAX), frames, "frames survive a round trip");
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&cut, rest)) = input.split_first() else { return };
    // Also with a right length in front, which chance seldom gives.
    let framed = [&(rest.len() as u32).to_le_bytes(), rest].concat();
    for wire in [rest, &framed] {
        check::<FromWorker>(wire, usize::from(cut) + 1);
        check::<ToWorker>(wire, usize::from(cut) + 1);
    }
});
