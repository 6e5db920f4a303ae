//! The worker: the program that runs Pi's tools inside a sandbox, for a controller on the host.
//!
//! - [`serve`] answers one controller over a [`ControllerChannel`], and [`listen`] does that for each
//!   client of a Unix socket.
//! - [`lend_output`] is a reader: a process that carries a part of that channel, where output is capped.
//! - [`Image`] holds the environment variables and directories that the worker was started with.
//! - [`tools::run`] runs one file tool, and blocks. A command runs under a keeper process, which can
//!   end its whole process tree.
//! - [`confine`] applies the built-in sandbox's rules before any call.
//! - [`exec_read_only`] starts a command of a read-only agent.
//! - [`serve_copy`] keeps a private copy of the project, in a process of its own.
//! - [`tunnel`] leads ssh through that sandbox's proxy.
//! - [`self_check`] tells an image's author whether the image will work.
//!
//! The worker must not know the host's paths, the policy files, the user's approvals or which kind of
//! sandbox it is in, beyond the rules that [`confine`] is given. It only answers, and can ask the host
//! for nothing. Inside the crate, `tools` and `shell` must not know `server`, and `process` knows none
//! of the three.

mod allocator;
mod capacity;
mod confined;
mod copy;
mod image;
pub mod js;
mod listen;
mod loopback;
mod os;
mod process;
mod procfs;
mod read_only;
mod self_check;
mod server;
mod shell;
pub mod tools;
mod tunnel;

pub use confined::confine;
pub use copy::serve_copy;
pub use image::Image;
pub use listen::{ListenError, listen};
pub use read_only::exec_read_only;
pub use self_check::{SelfCheckReport, StartupState, self_check};
pub use server::{ControllerChannel, ServeError, lend_output, serve};
pub use tunnel::tunnel;
