//! Pi's tools, run inside the sandbox.
//!
//! [`serve`] answers one controller. It hands file tools to [`tools::run`] on threads of their own,
//! and runs commands through small keeper processes.

mod confined;
mod image;
pub mod js;
mod listen;
mod os;
mod process;
mod procfs;
mod self_check;
mod server;
mod shell;
pub mod tools;

pub use confined::confine;
pub use image::Image;
pub use listen::{ListenError, listen};
pub use self_check::{Report, StartupState, self_check};
pub use server::{Channel, ServeError, serve};
