//! Pi's tools, run inside the sandbox.

pub mod js;
pub mod tools;
