//! What a call asks for and what it gets back. Large text is in neither: it is the call's body.
//!
//! Numbers from the model are `f64`, because Pi passes on fractions and negatives.

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{Process, SandboxPath, limits};

/// The message with which `Forward` and `Listen` fail in a sandbox whose `localhost` leads nowhere.
pub const LOOPBACK_IS_DOWN: &str = "the sandbox's loopback interface is down";

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Request {
    pub tool: Tool,
    /// The tool's file or folder, absolute and lexically resolved. For bash, the working directory.
    pub path: SandboxPath,
    /// The path as the model wrote it, which some of Pi's messages repeat.
    pub given_path: String,
    /// How many bytes of body follow.
    pub body_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Tool {
    Read {
        offset: Option<f64>,
        limit: Option<f64>,
    },
    /// The body is the content.
    Write,
    /// The body is each edit's old text and then its new text, in order.
    Edit {
        edits: Vec<EditSpan>,
    },
    Grep {
        pattern: String,
        glob: Option<String>,
        ignore_case: bool,
        literal: bool,
        context: Option<f64>,
        limit: Option<f64>,
    },
    Find {
        pattern: String,
        limit: Option<f64>,
    },
    Ls,
    /// The body is the command.
    Bash {
        /// In seconds.
        timeout: Option<f64>,
        /// Set on top of the sandbox's login environment.
        variables: Vec<(String, String)>,
        output: BashOutput,
    },
    /// A TCP connection to this port of the sandbox's loopback. The two bodies are its two
    /// directions: they have no set length, and each ends with an empty chunk.
    #[serde(skip)]
    Forward {
        port: u16,
    },
    /// The request's body is its input, and ends with an empty chunk. Each chunk of the reply's starts with an
    /// [`OutputStream`](crate::OutputStream). It fails only if the program did not run.
    #[serde(skip)]
    Process(Process),
    /// Listens on this port of the sandbox's loopback until it is cancelled. An empty chunk says that it does.
    /// Each later one is the number of a connection, in eight little-endian bytes.
    #[serde(skip)]
    Listen {
        port: u16,
    },
    /// Takes such a connection. The bodies are those of `Forward`.
    #[serde(skip)]
    Accept {
        connection: u64,
    },
    /// `Bash`, for a command that the kernel keeps from changing files. Where it cannot, the command does not
    /// run, and the exit code is 1.
    #[serde(skip)]
    ReadOnlyBash {
        timeout: Option<f64>,
        variables: Vec<(String, String)>,
        output: BashOutput,
    },
}

impl Tool {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Read { .. } => "read",
            Self::Write => "write",
            Self::Edit { .. } => "edit",
            Self::Grep { .. } => "grep",
            Self::Find { .. } => "find",
            Self::Ls => "ls",
            Self::Bash { .. } | Self::ReadOnlyBash { .. } => "bash",
            Self::Forward { .. } => "forward",
            Self::Process(_) => "process",
            Self::Listen { .. } => "listen",
            Self::Accept { .. } => "accept",
        }
    }

    /// The first revision of the protocol that has it. A worker ends on a tool that it does not know.
    pub fn revision(&self) -> u32 {
        match self {
            Self::ReadOnlyBash { .. } => 2,
            Self::Process(_) | Self::Listen { .. } | Self::Accept { .. } => 1,
            _ => 0,
        }
    }

    /// Whether the request's body has no set length, and ends with an empty chunk.
    pub fn has_endless_body(&self) -> bool {
        matches!(self, Self::Forward { .. } | Self::Process(_) | Self::Accept { .. })
    }

    /// Whether the reply's body is passed on as it comes, and so may have no end.
    pub fn streams(&self) -> bool {
        self.has_endless_body()
            || matches!(
                self,
                Self::Bash { output: BashOutput::Stream, .. }
                    | Self::ReadOnlyBash { output: BashOutput::Stream, .. }
                    | Self::Listen { .. }
            )
    }

    /// The credit that the worker starts with.
    pub fn reply_window(&self) -> u32 {
        if self.streams() { limits::STREAM_WINDOW_CHUNKS } else { limits::WINDOW_CHUNKS }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct EditSpan {
    pub old_bytes: u32,
    pub new_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum BashOutput {
    /// For the model: throttled snapshots of the tail, then [`Reply::Ran`].
    Tail,
    /// For the user's `!`: every byte as the body, then [`Reply::Exited`].
    Stream,
}

/// How a call ended, and what its body means.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Reply {
    /// Pi's own tool would have thrown this. Make it with [`Reply::failed`].
    Failed { message: String },
    /// From read, write, grep and find. The body is the model's text, notices included.
    Text { truncation: Option<Truncation>, limit_reached: Option<f64>, lines_truncated: bool },
    /// From read. The body is the file.
    Image { mime_type: ImageType },
    /// From ls. The body has every entry in byte order: an [`EntryKind`], the name, a NUL.
    Listing,
    /// From edit. The body is the model's text, the display diff and the unified patch.
    Edited { text_bytes: u32, diff_bytes: u32, first_changed_line: Option<u32> },
    /// From bash. The body is the model's text, then the `output` of Pi's structured content.
    Ran {
        exit_code: i32,
        text_bytes: u32,
        state: OutputState,
        output_truncated: bool,
        wall_time_seconds: f64,
    },
    /// From a streamed command, a process, or a connection.
    Exited { exit_code: i32 },
}

impl Reply {
    /// A failure, cut to fit a frame.
    pub fn failed(message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(limits::MESSAGE_BYTES));
        Self::Failed { message }
    }

    /// A text with nothing cut from it.
    pub const WHOLE_TEXT: Self = Self::Text { truncation: None, limit_reached: None, lines_truncated: false };
}

/// Pi's `details.truncation`, less its constants. `content` is the text's first `output_bytes`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Truncation {
    pub truncated_by: TruncatedBy,
    pub total_lines: u64,
    pub total_bytes: u64,
    pub output_lines: u32,
    pub output_bytes: u32,
    pub last_line_partial: bool,
    pub first_line_exceeds_limit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum TruncatedBy {
    Lines,
    Bytes,
}

/// What was cut from a command's output so far, and where the whole of it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct OutputState {
    pub truncation: Option<Truncation>,
    pub saved: Option<SavedOutput>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum SavedOutput {
    Path(String),
    Error(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum ImageType {
    #[serde(rename = "image/jpeg")]
    Jpeg,
    #[serde(rename = "image/png")]
    Png,
    #[serde(rename = "image/gif")]
    Gif,
    #[serde(rename = "image/webp")]
    Webp,
    #[serde(rename = "image/bmp")]
    Bmp,
}

/// The first byte of an entry in a [`Reply::Listing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum EntryKind {
    Directory = b'd',
    Other = b'f',
    /// Pi cannot stat it: a dangling symlink, say. It is not shown, but it can trip the limit's notice.
    Unknown = b'?',
}
