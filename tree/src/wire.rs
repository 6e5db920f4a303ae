//! The stream between the controller and `pi-sbx-worker copy`. `docs/protocol.md` describes it.

use std::io::{self, ErrorKind, Read, Write};

use bincode::config::standard;
use bincode::error::DecodeError;
use bincode::{Decode, Encode};

use crate::content::Digest;
use crate::manifest::{Entry, Manifest};
use crate::path::TreePath;
use crate::walk::{MAX_ENTRIES, ScanOptions, too_many, weight};

/// The limit on one item of an answer.
const ITEM_BYTES: usize = 64 << 10;
const MAX_TARGET_BYTES: usize = 4096;

/// Each is followed and answered as its comment says. Append, never reorder.
#[derive(Encode, Decode)]
pub enum Request {
    /// Answered by an [`Opened`].
    Open(Open),
    /// A delta to the basis follows. Answered by the token, as in [`Opened`], and the delta from the basis to the folder.
    Scan(ScanOptions),
    /// Answered for each by exactly that many bytes.
    Get(Vec<(TreePath, u64)>),
    /// Answered by a count and the digests that the sandbox lacks. Their contents follow, and then the answer `()`.
    Put(Vec<crate::Change>),
    /// Stores the token that `Open` will return. Answered by `()`.
    Mark(String),
    /// Removes the copy. Answered by `()`.
    Discard,
}

#[derive(Clone, Encode, Decode)]
pub struct Open {
    /// The folders that could hold this project's copies, the best first.
    pub homes: Vec<Vec<u8>>,
    pub id: String,
    /// The name of the project's folder.
    pub name: Vec<u8>,
    /// The ids of copies to remove.
    pub dropped: Vec<String>,
    /// Folders of the sandbox that may have the project's files already.
    pub donors: Vec<Vec<u8>>,
}

#[derive(Encode, Decode)]
pub struct Opened {
    /// An index into [`Open::homes`].
    pub home: u32,
    /// Empty if the copy was never completed there, or its folder has gone.
    pub token: String,
}

/// What stands in place of an answer.
#[derive(Encode, Decode)]
pub struct Refusal {
    pub is_over_limit: bool,
    pub message: String,
}

pub fn send(output: &mut impl Write, value: impl Encode) -> io::Result<()> {
    bincode::encode_into_std_write(value, output, standard()).map(drop).map_err(io::Error::other)
}

/// For the worker, which trusts the controller. `None` is the end of the stream.
pub fn receive_request(input: &mut impl Read) -> io::Result<Option<Request>> {
    match bincode::decode_from_std_read(input, standard()) {
        Err(DecodeError::Io { inner, .. }) if inner.kind() == ErrorKind::UnexpectedEof => Ok(None),
        request => request.map(Some).map_err(io::Error::other),
    }
}

pub fn receive<T: Decode<()>>(input: &mut impl Read) -> io::Result<T> {
    bincode::decode_from_std_read(input, standard().with_limit::<ITEM_BYTES>()).map_err(|error| match error {
        DecodeError::Io { inner, .. } => inner,
        DecodeError::Other(what) => violation(what),
        _ => violation("something that cannot be decoded"),
    })
}

pub fn send_answer<T: Encode>(output: &mut impl Write, answer: Result<T, &io::Error>) -> io::Result<()> {
    let refusal = |error: &io::Error| Refusal {
        is_over_limit: error.kind() == ErrorKind::QuotaExceeded && error.raw_os_error().is_none(),
        message: error.to_string(),
    };
    send(output, answer.map_err(refusal))
}

/// A refusal becomes an error. Its message is the sandbox's own.
pub fn receive_answer<T: Decode<()>>(input: &mut impl Read) -> io::Result<T> {
    receive::<Result<T, Refusal>>(input)?.map_err(|Refusal { is_over_limit, message }| {
        let kind = if is_over_limit { ErrorKind::QuotaExceeded } else { ErrorKind::Other };
        io::Error::new(kind, format!("{message:.500}"))
    })
}

pub fn send_delta(output: &mut impl Write, from: &Manifest, to: &Manifest) -> io::Result<()> {
    let changes = from.changes_to(to);
    send(output, changes.len() as u64)?;
    changes.into_iter().try_for_each(|change| send(output, (change.path, change.new)))
}

/// Returns the manifest that the delta leads to, or `None` for an empty delta. It checks that this is a tree
/// within the limits.
pub fn receive_delta(input: &mut impl Read, from: &Manifest) -> io::Result<Option<Manifest>> {
    let count: u64 = receive(input)?;
    if count == 0 {
        return Ok(None);
    }
    let (mut manifest, mut received) = (from.clone(), 0);
    for _ in 0..count {
        let (path, entry): (TreePath, Option<Entry>) = receive(input)?;
        received += weight(&path, entry.as_ref());
        if received > 3 * MAX_ENTRIES {
            return Err(violation("too many paths"));
        }
        manifest.set(&path, entry);
    }
    let mut total = 0;
    for (path, entry) in manifest.iter() {
        total += weight(path, Some(entry));
        let is_valid = match entry {
            Entry::Link(target) => (1..=MAX_TARGET_BYTES).contains(&target.len()) && !target.contains(&0),
            Entry::File { mode, .. } | Entry::Folder { mode } => *mode <= 0o7777,
            Entry::Special | Entry::Uncovered(_) => true,
        };
        if !is_valid
            || !path.parents().last().is_none_or(|parent| manifest.get(parent).is_some_and(Entry::is_folder))
        {
            return Err(violation("an entry that no folder can have"));
        }
    }
    if total > 2 * MAX_ENTRIES { Err(too_many()) } else { Ok(Some(manifest)) }
}

/// The digests that follow the first answer to a [`Request::Put`]. There are at most `limit`.
pub fn receive_digests(input: &mut impl Read, limit: usize) -> io::Result<Vec<Digest>> {
    let count: u64 = receive_answer(input)?;
    if count > limit as u64 {
        return Err(violation("a request for more files than it was offered"));
    }
    (0..count).map(|_| receive(input)).collect()
}

pub fn violation(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the sandbox sent {what}"))
}
