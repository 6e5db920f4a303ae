//! The exit statuses that are pi-sbx's own, and not a program's.

/// As for `docker run` and `env`. An unattended Pi uses it too.
pub const NOT_RUN: u8 = 125;
/// As for ssh.
pub const LOST: u8 = 255;
