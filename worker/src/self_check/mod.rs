//! Tells an image's author whether the image will serve. See `docs/images.md`.

mod calls;
mod environment;
mod report;
mod startup;

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

pub use report::SelfCheckReport;
pub use startup::StartupState;

use crate::image::Image;
use crate::listen::fork_worker;
use crate::process::{ForkServer, Keepers};
use crate::server::STARTUP_VARIABLE;

/// Runs every check. `state` is the one that the author has put the image's startup hooks in.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn self_check(image: &Image, state: Option<StartupState>) -> io::Result<SelfCheckReport> {
    let folders = [&image.temporary_directory, Path::new("/var/tmp"), Path::new("/dev/shm"), &image.home];
    let scratch = folders.into_iter().find_map(|folder| scratch_in(folder).ok());
    let scratch_path = scratch.as_ref().map(TempDir::path);

    // While an image is built its hooks have not run, and the tools must be checked all the same.
    let mut without_hooks = image.clone();
    without_hooks.environment.remove(OsStr::new(STARTUP_VARIABLE));
    without_hooks.temporary_directory = scratch_path.unwrap_or(&image.temporary_directory).into();
    let (channel, theirs) = UnixStream::pair()?;
    // SAFETY: the caller has no other thread, and the runtime does not exist yet.
    let (worker, (_fork_server, requests)) =
        unsafe { (fork_worker(theirs, without_hooks)?, ForkServer::start()?) };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let report = runtime.block_on(async {
        let keepers = Keepers::new(requests)?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let checks = async {
            let mut checks = environment::system(image);
            checks.extend(calls::check(channel, scratch_path).await);
            checks.extend(environment::profile(image, &keepers).await);
            checks.extend(startup::check(image, &keepers, state).await);
            SelfCheckReport::new(checks)
        };
        // Returning, where the signal would kill, removes the scratch folder.
        tokio::select! {
            report = checks => Ok(report),
            _ = terminate.recv() => Err(io::Error::other("the self-check was stopped")),
            _ = interrupt.recv() => Err(io::Error::other("the self-check was stopped")),
        }
    });
    kill_process(worker, Signal::TERM).ok();
    waitpid(Some(worker), WaitOptions::empty()).ok();
    report
}

/// A folder that is removed when dropped, and in which a byte could be written.
fn scratch_in(folder: &Path) -> io::Result<TempDir> {
    let scratch = tempfile::Builder::new().prefix("pi-sbx-check-").tempdir_in(folder)?;
    let probe = scratch.path().join("probe");
    std::fs::write(&probe, "x").and_then(|()| std::fs::remove_file(&probe))?;
    Ok(scratch)
}
