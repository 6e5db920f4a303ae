//! Why a command did not start, in Pi's words where Pi has them.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::interpreter::Interpreter;
use crate::process::RunError;

/// The longest timer that Node can set.
const MAX_TIMEOUT_MILLISECONDS: f64 = i32::MAX as f64;
const QUOTED_CHARACTERS: usize = 128;

pub fn checked_timeout(seconds: f64) -> Result<Duration, String> {
    if !seconds.is_finite() || seconds <= 0.0 {
        Err("Invalid timeout: must be a finite number of seconds".into())
    } else if seconds * 1000.0 > MAX_TIMEOUT_MILLISECONDS {
        Err(format!("Invalid timeout: maximum is {} seconds", MAX_TIMEOUT_MILLISECONDS / 1000.0))
    } else {
        Ok(Duration::from_secs_f64(seconds))
    }
}

/// Refuses a command with a NUL, since a shell would run only the part before it.
pub fn check_text(command: &[u8]) -> Result<(), String> {
    if !command.contains(&0) {
        return Ok(());
    }
    let start = String::from_utf8_lossy(&command[..command.len().min(4 * QUOTED_CHARACTERS)]);
    let mut quoted = quote(&start);
    if let Some((end, _)) = quoted.char_indices().nth(QUOTED_CHARACTERS) {
        quoted.replace_range(end.., "...");
    }
    Err(format!("The argument 'args[1]' must be a string without null bytes. Received {quoted}"))
}

/// Quotes a string as Node shows it on one line.
fn quote(text: &str) -> String {
    let mark = ['\'', '"', '`'].into_iter().find(|mark| !text.contains(*mark)).unwrap_or('\'');
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        c if c == mark || c == '\\' => format!("\\{c}"),
        c if c.is_control() => format!("\\x{:02X}", u32::from(c)),
        c => c.into(),
    };
    format!("{mark}{}{mark}", text.chars().map(escape).collect::<String>())
}

pub fn not_started(error: &RunError, interpreter: &Interpreter, directory: &Path) -> String {
    match error {
        RunError::Directory(_) if !directory.exists() => {
            format!(
                "Working directory does not exist: {}\nCannot execute bash commands.",
                directory.display()
            )
        }
        RunError::Spawn(error) if error.kind() == io::ErrorKind::NotFound && !interpreter.is_bash => {
            "The sandbox has neither bash nor sh. Install bash in its image.".into()
        }
        error => {
            format!("Could not start {} in {}: {error}", interpreter.path.display(), directory.display())
        }
    }
}
