//! The user's settings that change a command's result, without their secrets. `docs/settings.md` is the manual.
//!
//! - [`import`] reads them, and returns [`Settings`]: files and variables for a sandbox, and what was left out.
//! - [`Host`] is all that it takes from this machine, and [`Access`] says what a sandbox has or could have written.
//! - Each module of `tools` has the list of one tool's keys that are known to be safe. No other key comes in.
//!
//! It only reads files, and runs no program. It must not know the policy, or any kind of sandbox.
#![forbid(unsafe_code)]

mod formats;
mod host;
mod importer;
mod keys;
mod secrets;
mod settings;
#[cfg(test)]
mod tests;
mod tools;

pub use host::{Access, Denial, Host};
pub use settings::{Loss, Report, Settings};
pub use tools::import;
