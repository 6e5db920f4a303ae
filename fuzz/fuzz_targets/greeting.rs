//! The text before the frames. The first byte says where it is cut into two reads.
#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use pi_sbx_protocol::{Handshake, Hello};
use tokio::io::AsyncReadExt;

fn lines(first: &[u8], second: &[u8]) -> Vec<String> {
    let (mut handshake, mut reader, mut lines) = (Handshake::default(), first.chain(second), Vec::new());
    let mut context = Context::from_waker(Waker::noop());
    while let Poll::Ready(Ok(line)) = pin!(handshake.next_line(&mut reader)).poll(&mut context) {
        lines.push(line);
    }
    assert!(handshake.noise().chars().count() <= 2048, "the noise that is kept is bounded");
    lines
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&cut, noise)) = input.split_first() else { return };
    let text = [noise, Hello::current().to_string().as_bytes()].concat();
    let (first, second) = text.split_at(usize::from(cut).min(text.len()));
    let whole = lines(&text, &[]);
    assert_eq!(lines(first, second), whole, "where reads end does not matter");
    let greetings: Vec<_> = whole.iter().map(|line| Hello::parse(line)).collect();
    if !String::from_utf8_lossy(noise).contains(Handshake::TOKEN) {
        assert_eq!(greetings, [Some(Hello::current())], "noise hides no greeting");
    }
});
