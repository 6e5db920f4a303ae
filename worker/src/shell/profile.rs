//! Runs the login profile once, and records the environment variables that it exports.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::interpreter::{Interpreter, memory_file};
use crate::image::{Environment, Image};
use crate::os;
use crate::process::{Keepers, Program, RunError, Stdio};

/// A profile that takes longer is killed, and commands do without it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// This environment variable of the worker replaces the default, so that tests need not wait it out.
const TIMEOUT_VARIABLE: &str = "PI_SBX_PROFILE_TIMEOUT_MS";
const END: &str = "end-of-environment";

#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("the login shell could not be run: {0}")]
    Run(#[from] RunError),
    #[error("the profile did not finish within {} s", .0.as_secs_f32())]
    TimedOut(Duration),
    #[error("the profile ends the shell, with `exit` or `exec`, before a command could run")]
    Exited,
}

/// The variables that a login shell exports, without the effects of `BASH_ENV`. What the profile
/// prints goes to `noise`, or nowhere.
pub async fn capture(
    image: &Image,
    keepers: &Keepers,
    noise: Option<OwnedFd>,
) -> Result<Environment, ProfileError> {
    let interpreter = Interpreter::find(image);
    let fd = interpreter.spare_descriptor();
    // `env` shows exported functions too. The loop serves an image that lacks it.
    let (options, script) = if interpreter.is_bash {
        let list = r#"IFS=$'\n'; for _n in $(compgen -e); do printf '%s=%s\0' "$_n" "${!_n}"; done"#;
        // Privileged mode reads the profile, but not `BASH_ENV`.
        ("-lpc", format!("set +peu; {{ /usr/bin/env -0 || {{ {list}; }}; printf {END}; }} >&{fd}"))
    } else {
        ("-lc", format!("{{ {{ /usr/bin/env -0 || env -0; }} && printf {END}; }} >&{fd}"))
    };
    let mut listing = memory_file().map_err(RunError::from)?;
    let program = Program {
        path: None,
        arguments: vec![interpreter.path.into(), options.into(), script.into()],
        environment: &image.environment,
        directory: image.helper_directory(),
        stdio: Stdio::Output(noise.map_or_else(|| os::null().map(Into::into), Ok).map_err(RunError::from)?),
        attachment: Some((listing.as_fd(), fd)),
    };
    let limit = timeout(image.variable(TIMEOUT_VARIABLE));
    tokio::time::timeout(limit, keepers.run(program)).await.map_err(|_| ProfileError::TimedOut(limit))??;

    let mut bytes = Vec::new();
    listing.rewind().and_then(|()| listing.read_to_end(&mut bytes)).map_err(RunError::from)?;
    let entries = bytes.strip_suffix(END.as_bytes()).ok_or(ProfileError::Exited)?.split(|byte| *byte == 0);
    let variable = |entry: &[u8]| {
        let (name, value) = entry.split_at(memchr::memchr(b'=', entry)?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    Ok(entries.filter_map(variable).collect())
}

fn timeout(milliseconds: Option<&OsStr>) -> Duration {
    milliseconds.and_then(|text| text.to_str()?.parse().ok()).map_or(DEFAULT_TIMEOUT, Duration::from_millis)
}

/// Makes a login shell's variables fit for commands.
pub fn for_commands(mut environment: Environment, image: &Image) -> Environment {
    for of_that_shell in ["_", "PWD", "OLDPWD"] {
        environment.remove(OsStr::new(of_that_shell));
    }
    // Below level 2, bash under sshd reads `.bashrc` in place of `BASH_ENV`.
    let level = image.variable("SHLVL").filter(|level| *level != "0").unwrap_or("1".as_ref());
    environment.insert("SHLVL".into(), level.into());
    let path = environment.entry("PATH".into()).or_default();
    *path = restore_path(path, image.variable("PATH").unwrap_or_default());
    environment
}

/// Puts each dropped entry back ahead of those that it preceded in the image, so that an image's
/// own Python still beats the system's, and what the profile put first stays first.
fn restore_path(login: &OsStr, image: &OsStr) -> OsString {
    let mut entries = if login.is_empty() { Vec::new() } else { path_entries(login).collect() };
    let mut place = entries.len();
    for entry in path_entries(image).rev().filter(|entry| !entry.is_empty()) {
        match entries.iter().position(|kept| *kept == entry) {
            Some(found) => place = place.min(found),
            None => entries.insert(place, entry),
        }
    }
    entries.join(OsStr::new(":"))
}

pub fn path_entries(path: &OsStr) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.as_bytes().split(|byte| *byte == b':').map(OsStr::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_timeout_is_the_documented_one() {
        let message = ProfileError::TimedOut(timeout(None)).to_string();
        assert_eq!(message, "the profile did not finish within 10 s");
    }

    #[test]
    fn dropped_entries_return_to_their_rank() {
        for (login, image, expected) in [
            ("/nvm:/usr/bin:/bin", "/venv:/go:/usr/bin:/bin:/last", "/nvm:/venv:/go:/usr/bin:/bin:/last"),
            ("/bin:/usr/bin", "/venv:/usr/bin:/bin", "/venv:/bin:/usr/bin"),
            ("/other", "/a:/b", "/other:/a:/b"),
            ("", "/a::/b", "/a:/b"),
            ("/a:/b", "/b:/a", "/a:/b"),
        ] {
            assert_eq!(restore_path(login.as_ref(), image.as_ref()), expected);
        }
    }
}
