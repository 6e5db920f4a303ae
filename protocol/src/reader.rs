//! The worker's request for a reader, where a sandbox caps the output of each process.
//!
//! The worker then writes only these lines to its own standard output. For each, the controller starts
//! another process, whose standard output carries the next stretch of the channel.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReaderRequest {
    /// A process whose program is the worker's, even once that file has been removed.
    pub pid: u32,
    /// The name of an abstract socket, on which the worker waits.
    pub socket: u128,
    /// Good once. It goes on the reader's standard input, since every command can see arguments.
    pub token: u128,
}

impl ReaderRequest {
    const START: &str = "@@pi-sbx reader ";
    /// The length of [`Self::token_text`].
    pub const TOKEN_BYTES: usize = 32;

    /// Reads a line that `Display` wrote.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.strip_prefix(Self::START)?.split_whitespace();
        let pid = words.next()?.parse().ok()?;
        let mut number = || u128::from_str_radix(words.next()?, 16).ok();
        Some(Self { pid, socket: number()?, token: number()? })
    }

    /// The reader's command line.
    pub fn arguments(&self) -> [String; 3] {
        [format!("/proc/{}/exe", self.pid), "reader".into(), self.socket_name()]
    }

    pub fn socket_name(&self) -> String {
        format!("pi-sbx-{:032x}", self.socket)
    }

    pub fn token_text(&self) -> String {
        format!("{:032x}", self.token)
    }
}

/// A whole line, even after a banner that has no line feed.
impl fmt::Display for ReaderRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}{} {:x} {:x}", Self::START, self.pid, self.socket, self.token)
    }
}
