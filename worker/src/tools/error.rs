//! Why a tool fails, in the words that the model would get from Pi, Node, rg or fd.

use std::io;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::limits;
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::edit_error::EditError;
use crate::capacity::Limit;
use crate::js;

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("Operation aborted")]
    Aborted,
    #[error("{}", system_message(.error, .call, .path.as_deref()))]
    System { error: io::Error, call: &'static str, path: Option<PathBuf> },
    #[error("The argument 'path' must be a string, Uint8Array, or URL without null bytes. Received '{}'",
        .0.to_string_lossy().replace('\0', "\\x00"))]
    NulInPath(PathBuf),
    #[error("Path not found: {0}")]
    NotFound(PathBuf),
    #[error("Not a directory: {0}")]
    NotADirectory(PathBuf),
    #[error("Cannot read directory: {0}")]
    Unlistable(Box<ToolError>),
    #[error("Offset {} is beyond end of file ({lines} lines total)", js::number(*.offset))]
    OffsetBeyondEnd { offset: f64, lines: u64 },
    #[error("Could not edit file: {given}. Error code: {}.", describe(.error).0)]
    Uneditable { given: String, error: io::Error },
    #[error("{}", .error.message(.given, *.edits))]
    Edit { error: EditError, given: String, edits: usize },
    #[error("rg: {0}")]
    Grep(String),
    #[error("[fd error]: {0}")]
    Find(String),
    #[error("[fd error]: Search path '{0}' is not a directory.\n[fd error]: No valid search paths given.")]
    FindRoot(PathBuf),
    #[error("{path} is {kind}, not a regular file, and might never end. Use bash with a timeout.")]
    Special { path: PathBuf, kind: &'static str },
    #[error("{what} is over the limit of {limit}. Use bash instead.")]
    TooLarge { what: String, limit: Limit },
    #[error("{0} is over the limit of {limit} names. Use find or bash instead.", limit = limits::LISTED_NAMES)]
    TooManyNames(PathBuf),
    #[error("{cause}. The old content could not be put back either, so {path} may be damaged.")]
    Torn { cause: Box<ToolError>, path: PathBuf },
    #[error("{torn} The whole new content is in {copy}.")]
    TornWithCopy { torn: Box<ToolError>, copy: PathBuf },
    #[error("{0} kept changing while it was being edited, so nothing was saved. Try again once it is still.")]
    ChangedMeanwhile(PathBuf),
    #[error(
        "Another program replaced or removed {0} while it was being saved. Read it to see what it holds."
    )]
    ReplacedMeanwhile(PathBuf),
    #[error("The sandbox does not allow {} {path}: {reason}.", if *.writes { "writing" } else { "reading" })]
    Denied { path: PathBuf, writes: bool, reason: String },
    #[error("The request is malformed: {0}.")]
    Malformed(&'static str),
}

impl ToolError {
    /// A failed call on a path. `call` is the one that Pi would have failed in, not always ours.
    pub(super) fn at(error: impl Into<io::Error>, call: &'static str, path: &Path) -> Self {
        if path.as_os_str().as_encoded_bytes().contains(&0) {
            return Self::NulInPath(path.into());
        }
        Self::System { error: error.into(), call, path: Some(path.into()) }
    }

    /// A failed call on an open file, for which Node names no path.
    pub(super) fn during(error: impl Into<io::Error>, call: &'static str) -> Self {
        Self::System { error: error.into(), call, path: None }
    }

    pub(super) fn too_large(path: &Path, limit: Limit) -> Self {
        Self::TooLarge { what: path.display().to_string(), limit }
    }
}

pub(super) fn check_cancelled(cancel: &CancellationToken) -> Result<(), ToolError> {
    if cancel.is_cancelled() { Err(ToolError::Aborted) } else { Ok(()) }
}

/// Whether the error is one of these.
pub(super) fn is(error: &io::Error, codes: &[Errno]) -> bool {
    Errno::from_io_error(error).is_some_and(|code| codes.contains(&code))
}

fn system_message(error: &io::Error, call: &str, path: Option<&Path>) -> String {
    let (code, meaning) = describe(error);
    let path = path.map(|path| format!(" '{}'", path.display())).unwrap_or_default();
    format!("{code}: {meaning}, {call}{path}")
}

fn describe(error: &io::Error) -> (&'static str, String) {
    let (code, meaning) = match Errno::from_io_error(error) {
        Some(Errno::ACCESS) => ("EACCES", "permission denied"),
        Some(Errno::AGAIN) => ("EAGAIN", "resource temporarily unavailable"),
        Some(Errno::BUSY) => ("EBUSY", "resource busy or locked"),
        Some(Errno::DQUOT) => ("EDQUOT", "disk quota exceeded"),
        Some(Errno::EXIST) => ("EEXIST", "file already exists"),
        Some(Errno::FBIG) => ("EFBIG", "file too large"),
        Some(Errno::ILSEQ) => ("EILSEQ", "illegal byte sequence"),
        Some(Errno::INVAL) => ("EINVAL", "invalid argument"),
        Some(Errno::IO) => ("EIO", "i/o error"),
        Some(Errno::ISDIR) => ("EISDIR", "illegal operation on a directory"),
        Some(Errno::LOOP) => ("ELOOP", "too many symbolic links encountered"),
        Some(Errno::MFILE) => ("EMFILE", "too many open files"),
        Some(Errno::MLINK) => ("EMLINK", "too many links"),
        Some(Errno::NAMETOOLONG) => ("ENAMETOOLONG", "name too long"),
        Some(Errno::NFILE) => ("ENFILE", "file table overflow"),
        Some(Errno::NODEV) => ("ENODEV", "no such device"),
        Some(Errno::NOENT) => ("ENOENT", "no such file or directory"),
        Some(Errno::NOMEM) => ("ENOMEM", "not enough memory"),
        Some(Errno::NOSPC) => ("ENOSPC", "no space left on device"),
        Some(Errno::NOTDIR) => ("ENOTDIR", "not a directory"),
        Some(Errno::NOTSUP) => ("ENOTSUP", "operation not supported on socket"),
        Some(Errno::NXIO) => ("ENXIO", "no such device or address"),
        Some(Errno::PERM) => ("EPERM", "operation not permitted"),
        Some(Errno::ROFS) => ("EROFS", "read-only file system"),
        Some(Errno::SPIPE) => ("ESPIPE", "invalid seek"),
        Some(Errno::STALE) => ("ESTALE", "stale file handle"),
        Some(Errno::TXTBSY) => ("ETXTBSY", "text file is busy"),
        _ => return ("UNKNOWN", error.to_string()),
    };
    (code, meaning.into())
}
