//! Pi's tools, run inside the sandbox.
//!
//! [`serve`] answers one controller. It hands file tools to [`tools::run`] on threads of their own,
//! and runs commands through small keeper processes.

mod image;
pub mod js;
mod os;
mod process;
mod procfs;
mod server;
mod shell;
pub mod tools;

pub use image::Image;
pub use server::{Channel, ServeError, serve};
