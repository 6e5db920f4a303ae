//! TLS for the domains that get a secret: towards the client, and towards the real server.

mod authority;
mod certificates;
mod verifier;

use std::sync::Arc;

pub use authority::Authority;
pub use certificates::Certificates;
use rustls::crypto::CryptoProvider;
pub use verifier::connector;

/// What the proxy speaks on both sides. A client may also ask for HTTP/1.0.
const HTTP_1: &[u8] = b"http/1.1";

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but aws-lc would add minutes to each build from source"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
