//! The subcommands of `/sbx` that the controller carries out. Most have a twin on the command line, with the same
//! arguments and the same text.

pub mod allow;
pub mod default;
mod forward;
pub mod history;
pub mod log;
mod offer;
mod parse;
pub mod policy;
pub mod revoke;
mod scene;
mod slash;
mod subject;
mod summary;

pub use parse::parse_quoted;
pub use scene::{Outcome, Scene};
pub use slash::run as run_slash;
