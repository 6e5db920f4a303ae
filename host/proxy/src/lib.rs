//! An HTTP and CONNECT proxy that holds a sandbox to its network rules.
//!
//! - [`Proxy`] serves one client connection at a time, on any byte stream.
//! - [`Gate`] decides on each request, and asks the user where the rules do not say.
//! - [`Dialer`] resolves a name once, checks each address, and connects, also through the host's own proxy.
//!
//! It must not know any kind of sandbox, or how a client's stream reaches it, and it builds on macOS too.
#![forbid(unsafe_code)]

mod dialer;
mod gate;
mod http;
#[cfg(test)]
mod tests;

pub use dialer::Dialer;
pub use gate::Gate;
pub use http::{FindCall, Proxy};
