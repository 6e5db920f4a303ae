//! The link between the Pi extension and the controller.

mod agents;
mod codec;
mod convert;
mod messages;
#[cfg(test)]
mod typescript;

pub use agents::*;
pub use codec::{LinkCodec, Output};
pub use messages::*;
