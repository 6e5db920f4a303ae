//! The controller's own environment variables.

use std::env;
use std::path::{Path, PathBuf};

use crate::paths::canonical;

/// The value of an environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The user's home directory, with its symlinks resolved. A user who has none, or has `/`, gets a
/// made-up one, so that rules about the home directory do not cover the whole machine.
pub fn home() -> PathBuf {
    let home = env::home_dir().filter(|home| home.is_absolute()).map(|home| canonical(&home));
    home.filter(|home| home.parent().is_some()).unwrap_or("/home/agent".into())
}

/// `XDG_CONFIG_HOME`, or its default.
pub fn config_home(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from)
}
