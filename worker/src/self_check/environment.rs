//! Checks of the environment that commands run in: the shell, the folders and the login profile.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use super::report::Check;
use super::scratch_in;
use crate::image::Image;
use crate::loopback;
use crate::process::Keepers;
use crate::procfs::Process;
use crate::shell::interpreter::{Interpreter, memory_file};
use crate::shell::profile::{capture, path_entries};

const SLOW_PROFILE: Duration = Duration::from_secs(1);

pub fn system(image: &Image) -> Vec<Check> {
    let interpreter = Interpreter::find(image);
    let shell = if interpreter.is_bash {
        Check::passed("shell", interpreter.path.display().to_string())
    } else {
        Check::failed("shell", "there is no bash, so the model's commands would run in sh", "install bash")
    };
    let (home, temporary) = (image.home.display(), image.temporary_directory.display());
    let home = match scratch_in(&image.home) {
        Ok(_) => Check::passed("home", format!("{home} is writable")),
        Err(error) => Check::warning(
            "home",
            format!("{home} cannot be written ({})", error.kind()),
            "set HOME to a folder that this user owns; many programs keep caches there",
        ),
    };
    let temporary = match scratch_in(&image.temporary_directory) {
        Ok(_) => Check::passed("temporary-folder", format!("{temporary} is writable")),
        Err(error) => Check::failed(
            "temporary-folder",
            format!("{temporary} cannot be written ({}), so long output would be lost", error.kind()),
            "make it with mode 1777, or set TMPDIR to a writable folder",
        ),
    };
    let proc = match Process::find(rustix::process::getpid()) {
        Some(_) => Check::passed("proc", "/proc shows this sandbox's processes"),
        None => Check::failed(
            "proc",
            "/proc is missing, so an abort reaches only a command's group",
            "mount /proc",
        ),
    };
    let loopback = loopback::require().err().map(|error| {
        let detail = format!("{error}, so commands have no localhost and no port can be forwarded");
        Check::warning("loopback", detail, "run `ip link set lo up` there as root")
    });
    [shell, home, temporary, proc].into_iter().chain(loopback).collect()
}

pub async fn profile(image: &Image, keepers: &Keepers) -> Vec<Check> {
    let (started, mut noise_bytes) = (Instant::now(), 0);
    let captured = async {
        let noise = memory_file()?;
        let environment = capture(image, keepers, Some(noise.try_clone()?.into())).await?;
        noise_bytes = noise.metadata()?.len();
        Ok::<_, Box<dyn std::error::Error>>(environment)
    };
    let environment = match captured.await {
        Ok(environment) => environment,
        Err(error) => {
            let detail = format!("{error}; commands would get none of its variables");
            let failure =
                Check::failed("profile", detail, "make `bash -lc true </dev/null` finish, and run `true`");
            let rest = ["profile-time", "profile-noise", "profile-path"];
            let rest = rest.map(|name| Check::not_checked(name, "the profile did not finish"));
            return [failure].into_iter().chain(rest).collect();
        }
    };

    let time = started.elapsed();
    let took = format!("it takes {} ms, once for each connection", time.as_millis());
    let time = if time < SLOW_PROFILE {
        Check::passed("profile-time", took)
    } else {
        Check::warning(
            "profile-time",
            took,
            "move slow steps into the image's build; the first command waits for them",
        )
    };
    let noise = match noise_bytes {
        0 => Check::passed("profile-noise", "it prints nothing"),
        _ => Check::warning(
            "profile-noise",
            format!("it prints {noise_bytes} bytes, which pi-sbx discards"),
            "print only in interactive shells",
        ),
    };
    let login_path = environment.get(OsStr::new("PATH")).cloned().unwrap_or_default();
    let dropped: Vec<_> = path_entries(image.variable("PATH").unwrap_or_default())
        .filter(|entry| !entry.is_empty() && !path_entries(&login_path).any(|kept| kept == *entry))
        .collect();
    let path = if dropped.is_empty() {
        Check::passed("profile-path", "it keeps the image's PATH")
    } else {
        Check::warning(
            "profile-path",
            format!("it drops {} from PATH, which pi-sbx puts back", dropped.join(OsStr::new(":")).display()),
            "add them again in /etc/profile.d, so that other login shells have them too",
        )
    };
    vec![Check::passed("profile", "a login shell runs commands"), time, noise, path]
}
