//! A program that runs with exact arguments and streams of its own, as for `pi-sbx run`.

use bincode::{Decode, Encode};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Process {
    /// The first is looked for on `PATH`. With none, the sandbox's shell runs.
    pub arguments: Vec<Vec<u8>>,
    /// Set on top of the sandbox's login environment.
    pub variables: Vec<(String, String)>,
    /// With a size, its three streams are a new terminal of the sandbox.
    pub terminal: Option<WindowSize>,
    /// Stderr is then the pipe of stdout, which keeps their order.
    pub merges_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// The first byte of each chunk of a process's output. A chunk with no other says that a background job still
/// has the stream open, and that it is read no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[repr(u8)]
pub enum OutputStream {
    Stdout = 1,
    Stderr = 2,
}

impl OutputStream {
    /// A chunk's stream and its bytes.
    pub fn split(chunk: &[u8]) -> Option<(Self, &[u8])> {
        let (first, bytes) = chunk.split_first()?;
        Some(([Self::Stdout, Self::Stderr].into_iter().find(|each| *each as u8 == *first)?, bytes))
    }
}

/// It overtakes input that the process has not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ProcessControl {
    Signal(Signal),
    Resize(WindowSize),
    /// Nobody reads this stream any more, so the next write to it raises SIGPIPE.
    Close(OutputStream),
}

/// Signals travel by name, since a Mac numbers them differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Signal {
    Hangup,
    Interrupt,
    Quit,
    Terminate,
    User1,
    User2,
    Stop,
    Continue,
}
