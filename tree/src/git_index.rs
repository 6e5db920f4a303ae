//! The paths in git's index. Git tracks them even if an ignore rule matches.

use std::ops::Range;

pub const MAX_BYTES: u64 = 64 << 20;
/// The times, the inode and the like, before an entry's hash.
const STAT_BYTES: usize = 40;
const LONG_NAME: usize = 0xfff;
const HAS_MORE_FLAGS: usize = 0x4000;

#[derive(Default)]
pub struct Tracked {
    bytes: Vec<u8>,
    /// In the index's order, which is sorted.
    names: Vec<Range<usize>>,
}

impl Tracked {
    /// Reads versions 2 to 4, with SHA-1 or SHA-256. Anything else tracks nothing.
    pub fn parse(index: &[u8]) -> Self {
        [20, 32].into_iter().find_map(|hash_bytes| Self::parse_with(index, hash_bytes)).unwrap_or_default()
    }

    fn parse_with(index: &[u8], hash_bytes: usize) -> Option<Self> {
        let number = |at: usize, bytes: usize| {
            Some(index.get(at..at + bytes)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
        };
        let version =
            number(4, 4).filter(|version| index.starts_with(b"DIRC") && (2..=4).contains(version))?;
        let (mut tracked, mut at, mut previous) = (Self::default(), 12, 0..0);
        for _ in 0..number(8, 4)? {
            let (entry, flags) = (at, number(at + STAT_BYTES + hash_bytes, 2)?);
            at += STAT_BYTES + hash_bytes + if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
            let start = tracked.bytes.len();
            if version == 4 {
                // The name is the previous one, less some bytes, and then the rest.
                let dropped = read_varint(index, &mut at)?;
                let kept = previous.len().checked_sub(dropped)?;
                tracked.bytes.extend_from_within(previous.start..previous.start + kept);
            }
            let rest = index.get(at..)?.split(|byte| *byte == 0).next()?;
            tracked.bytes.extend(rest);
            at += rest.len() + 1;
            if version < 4 {
                at = entry + (at - entry).next_multiple_of(8);
            }
            previous = start..tracked.bytes.len();
            if previous.len().min(LONG_NAME) != flags & LONG_NAME || previous.end as u64 > MAX_BYTES {
                return None;
            }
            tracked.names.push(previous.clone());
        }
        Some(tracked)
    }

    /// Whether the path is tracked, or is a folder with a tracked path in it.
    pub fn has(&self, path: &[u8]) -> bool {
        let first_from = |bound: &[u8]| {
            let at = self.names.partition_point(|name| self.bytes[name.clone()] < *bound);
            self.names.get(at).map_or(&[][..], |name| &self.bytes[name.clone()])
        };
        let prefix = [path, b"/"].concat();
        first_from(path) == path || first_from(&prefix).starts_with(&prefix)
    }
}

/// Git's own form, in which each further byte also adds one.
fn read_varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0;
    for byte in bytes.get(*at..)?.iter().take(3) {
        *at += 1;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = (number + 1) << 7;
    }
    None
}
