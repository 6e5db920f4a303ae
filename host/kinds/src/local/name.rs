//! The built-in sandbox's name, which is reserved on every system.

use crate::kind::Nameless;

pub const ID: &str = "local";
pub const NAMELESS: Nameless = Nameless { description: "The built-in sandbox", platform: "linux" };

pub fn check(name: &str) -> Result<(), String> {
    if name.is_empty() { Ok(()) } else { Err("there is only one built-in sandbox".into()) }
}
