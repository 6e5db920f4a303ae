//! Paths that cannot lead out of their folder.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bincode::de::Decoder;
use bincode::error::DecodeError;
use bincode::{Decode, Encode};

const MAX_BYTES: usize = 4096;
/// Each level takes a descriptor.
pub(crate) const MAX_DEPTH: usize = 100;

/// A relative path with no `.`, `..` or empty name. It sorts after its parent. The default is the root.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode)]
pub struct TreePath(Arc<[u8]>);

impl TreePath {
    /// `None` if the bytes are not such a path, or are the root.
    pub fn new(bytes: impl AsRef<[u8]>) -> Option<Self> {
        let bytes = bytes.as_ref();
        let mut names = bytes.split(|byte| *byte == b'/');
        let has_plain_names = names.by_ref().take(MAX_DEPTH).all(|name| !matches!(name, b"" | b"." | b".."));
        let is_valid =
            has_plain_names && names.next().is_none() && bytes.len() <= MAX_BYTES && !bytes.contains(&0);
        is_valid.then(|| Self(bytes.into()))
    }

    /// The part of `path` below `root`.
    pub fn below(root: &Path, path: &Path) -> Option<Self> {
        let rest = path.strip_prefix(root).ok()?.as_os_str();
        if rest.is_empty() { Some(Self::default()) } else { Self::new(rest.as_bytes()) }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/').filter(|name| !name.is_empty())
    }

    pub fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(self.name().len() + 1)].into())
    }

    /// The folders above it without the root, the outermost first.
    pub fn parents(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.0.len()).filter(|at| self.0[*at] == b'/').map(|at| &self.0[..at])
    }

    pub fn join(&self, rest: impl AsRef<[u8]>) -> Option<Self> {
        if self.is_root() { Self::new(rest) } else { Self::new([&self.0, &b"/"[..], rest.as_ref()].concat()) }
    }

    /// Where a relative path leads from this folder, if it stays in the root. No file is looked at.
    pub fn resolve(&self, relative: &[u8]) -> Option<Self> {
        let mut path = (!relative.starts_with(b"/")).then(|| self.clone())?;
        for name in relative.split(|byte| *byte == b'/') {
            path = match name {
                b"" | b"." => path,
                b".." => (!path.is_root()).then(|| path.parent())?,
                name => path.join(name)?,
            };
        }
        Some(path)
    }

    /// What follows `folder`, if this is it or lies in it.
    pub fn after(&self, folder: &Self) -> Option<&[u8]> {
        match self.0.strip_prefix(&*folder.0)? {
            rest if rest.is_empty() || folder.is_root() => Some(rest),
            rest => rest.strip_prefix(b"/"),
        }
    }

    pub fn is_within(&self, folder: &Self) -> bool {
        self.after(folder).is_some()
    }

    /// The bytes with which every path in this folder starts.
    pub(crate) fn prefix(&self) -> Vec<u8> {
        if self.is_root() { Vec::new() } else { [&self.0, &b"/"[..]].concat() }
    }
}

impl Borrow<[u8]> for TreePath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl<Context> Decode<Context> for TreePath {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::new(Vec::<u8>::decode(decoder)?).ok_or(DecodeError::Other("a path that is not allowed"))
    }
}

bincode::impl_borrow_decode!(TreePath);

/// Bytes that are not UTF-8 are shown as `\xff`. Control characters are still there.
impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .utf8_chunks()
            .try_for_each(|chunk| write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
    }
}

impl fmt::Debug for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}
