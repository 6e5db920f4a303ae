//! The protocol between the pi-sbx controller and its worker. `docs/protocol.md` describes it.
//!
//! A worker greets with a [`Hello`] line. After it, [`ToWorker`] and [`FromWorker`] frames travel
//! through a [`Codec`]. [`Client`] is the controller's end, and distrusts the worker. This crate
//! handles bytes only: it opens no file and starts no process.
//!
//! ```
//! use bytes::BytesMut;
//! use pi_sbx_protocol::{Codec, ToWorker, encode};
//! use tokio_util::codec::Decoder;
//!
//! let mut wire = Vec::new();
//! encode(&ToWorker::Cancel { id: 7 }, &mut wire)?;
//! let frame = Codec::<ToWorker>::default().decode(&mut BytesMut::from(&wire[..]))?;
//! assert_eq!(frame, Some(ToWorker::Cancel { id: 7 }));
//! # Ok::<(), pi_sbx_protocol::FrameError>(())
//! ```
#![forbid(unsafe_code)]

mod client;
mod codec;
mod frame;
mod handshake;
pub mod limits;
mod outbox;
mod path;
pub mod path_rules;
mod process;
mod reader;
mod tool;

pub use client::{Answer, Call, CallEvent, Client, ClientIo, Loss, Refusal, Upload, Violation};
pub use codec::{Codec, Frame, FrameError, encode};
pub use frame::{CallId, FromWorker, Open, ToWorker, WorkerIdentity, WorkerInfo};
pub use handshake::{
    BUILD_VERSION, Handshake, HandshakeError, Hello, PROTOCOL_REVISION, PROTOCOL_VERSION, content_hash,
    version_text,
};
pub use outbox::Outbox;
pub use path::SandboxPath;
pub use process::{OutputStream, Process, ProcessControl, Signal, WindowSize};
pub use reader::ReaderRequest;
pub use tool::{
    BashOutput, EditSpan, EntryKind, ImageType, LOOPBACK_IS_DOWN, OutputState, Reply, Request, SavedOutput,
    Tool, TruncatedBy, Truncation,
};
