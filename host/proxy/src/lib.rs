//! An HTTP and CONNECT proxy that holds a sandbox to its network rules.
//!
//! - [`Proxy`] serves one client connection at a time, on a TCP stream that it is handed.
//! - [`Client`] is what a kind of sandbox can tell of the program behind such a stream.
//! - [`Gate`] decides on each request, and asks the user where the rules do not say.
//! - [`Dialer`] resolves a name once and connects, also through the host's own proxy.
//! - [`Secrets`] swaps placeholders for their values. For that it ends TLS, with an [`Authority`] of the session.
//!
//! It must not know any kind of sandbox, or how a client's stream reaches it.
#![forbid(unsafe_code)]

mod client;
mod commands;
mod dialer;
mod early_response;
mod gate;
mod headers;
mod http;
mod outbound;
mod proxy;
mod question;
mod reset;
mod secrets;
mod server;
#[cfg(test)]
mod tests;
mod tls;
mod tunnel;

pub use client::Client;
pub use dialer::Dialer;
pub use gate::Gate;
pub use proxy::{MAX_CONNECTIONS, Proxy};
pub use secrets::{RunCommand, Secrets};
pub use tls::{Authority, Certificates};
