//! The `output` of Pi's structured result: up to a mebibyte, or else both ends of it.

use std::collections::VecDeque;

use encoding_rs::UTF_8;

const HALF_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: u64,
}

impl Excerpt {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(HALF_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(HALF_BYTES);
        self.tail.drain(..excess);
        self.omitted += excess as u64;
    }

    pub fn is_cut(&self) -> bool {
        self.omitted > 0
    }

    pub fn into_text(mut self) -> String {
        if !self.is_cut() {
            self.head.extend(self.tail);
            return UTF_8.decode_with_bom_removal(&self.head).0.into_owned();
        }
        // A character that a cut divides is left out on both sides.
        let mut head = String::with_capacity(3 * HALF_BYTES + 16);
        let _ = UTF_8.new_decoder_with_bom_removal().decode_to_string(&self.head, &mut head, false);
        let tail = self.tail.make_contiguous();
        let divided = tail.iter().take_while(|byte| matches!(byte, 0x80..0xc0)).count();
        let tail = UTF_8.decode_with_bom_removal(&tail[divided..]).0;
        format!("{head}\n\n[... {} bytes omitted ...]\n\n{tail}", self.omitted)
    }
}
