//! An HTTP and CONNECT proxy that holds a sandbox to its network rules.
//!
//! - [`Proxy`] serves one client connection at a time, on any byte stream.
//! - [`Client`] is what a kind of sandbox can tell of the program behind such a stream.
//! - [`Gate`] decides on each request, and asks the user where the rules do not say.
//! - [`Dialer`] resolves a name once and connects, also through the host's own proxy.
//!
//! It must not know any kind of sandbox, or how a client's stream reaches it, and it builds on macOS too.
#![forbid(unsafe_code)]

mod client;
mod commands;
mod dialer;
mod gate;
mod http;
mod question;
mod server;
#[cfg(test)]
mod tests;

pub use client::Client;
pub use dialer::Dialer;
pub use gate::Gate;
pub use http::{MAX_CONNECTIONS, Proxy};
