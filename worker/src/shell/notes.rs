//! Notes that follow a command's output, where the model would otherwise be misled.

use super::profile::ProfileError;
use super::pump::MAX_DRAIN_TIME;

pub fn output_cut() -> String {
    format!(
        "A background job was still printing {} ms after the shell ended. It goes on, but its later output is \
         discarded; redirect it to a file, or `wait` for it.",
        MAX_DRAIN_TIME.as_millis()
    )
}

pub fn survivors(count: u32) -> String {
    format!("Could not end {count} of its processes. Another user's, as under sudo, go on running.")
}

pub fn profile_skipped(error: &ProfileError) -> String {
    format!(
        "Commands run without the login profile's variables: {error}. It runs again when a profile file changes."
    )
}
