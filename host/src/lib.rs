//! The host controller of pi-sbx. It finds a sandbox, gets a worker into it, and relays Pi's tool
//! calls over one channel. It runs no tool itself.
//!
//! [`serve`] is the process that the extension starts: a little I/O around the pure
//! [`machine::Machine`]. Each kind of sandbox is a [`kinds::Kind`], and nothing above that trait
//! knows which one it has.

mod accept;
mod bootstrap;
pub mod commands;
mod connection;
mod host;
pub mod kinds;
mod link;
mod log;
mod machine;
mod mounts;
mod policy;
mod probe;
mod problem;
mod process;
mod repository;
mod search_path;
mod serve;
mod shortage;
mod trail;
mod user;
mod watch;
mod which;
mod workers;
mod workspace;
