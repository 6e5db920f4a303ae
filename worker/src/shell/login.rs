//! The login environment, kept until one of the standard profile files changes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::profile::{self, ProfileError};
use crate::image::{Environment, Image};
use crate::process::{Keepers, RunError};

const SYSTEM_FILES: [&str; 4] = ["/etc/profile", "/etc/bash.bashrc", "/etc/bashrc", "/etc/environment"];
const SYSTEM_FOLDER: &str = "/etc/profile.d";
const HOME_FILES: [&str; 4] = [".bash_profile", ".bash_login", ".profile", ".bashrc"];
/// The resolution of file timestamps. Two changes this close together can get the same one.
const CLOCK_STEP: Duration = Duration::from_millis(20);

type Capture = Shared<BoxFuture<'static, Arc<Captured>>>;

pub struct Captured {
    pub environment: Environment,
    unreported_failure: Mutex<Option<ProfileError>>,
    /// The profile failed at the process limit. That may be temporary, so the next command tries again.
    met_process_limit: bool,
}

impl Captured {
    /// The reason why the profile was skipped. Only the first caller gets it.
    pub fn take_failure(&self) -> Option<ProfileError> {
        self.unreported_failure.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

pub struct Login {
    image: Arc<Image>,
    keepers: Arc<Keepers>,
    latest: Mutex<Option<(Vec<Stamp>, Capture)>>,
}

impl Login {
    pub fn new(image: Arc<Image>, keepers: Arc<Keepers>) -> Self {
        Self { image, keepers, latest: Mutex::default() }
    }

    /// Starts a capture if one is due. It goes on whether or not the future is awaited.
    pub fn environment(&self) -> Capture {
        let stamps = stamps(&self.image);
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, capture)) = latest.as_ref().filter(|(known, _)| *known == stamps)
            && !capture.peek().is_some_and(|captured| captured.met_process_limit)
        {
            return capture.clone();
        }
        let just_changed = stamps.iter().any(Stamp::is_fresh);
        let (image, keepers) = (self.image.clone(), self.keepers.clone());
        let capture = async move {
            if just_changed {
                tokio::time::sleep(CLOCK_STEP).await;
            }
            // A broken profile must not lock out the commands that could fix it.
            let (environment, failure) = match profile::capture(&image, &keepers, None).await {
                Ok(environment) => (environment, None),
                Err(error) => (image.environment.clone(), Some(error)),
            };
            let environment = profile::for_commands(environment, &image);
            let met_process_limit = matches!(failure, Some(ProfileError::Run(RunError::Limit(_))));
            Arc::new(Captured { environment, unreported_failure: Mutex::new(failure), met_process_limit })
        };
        let capture = capture.boxed().shared();
        tokio::spawn(capture.clone());
        *latest = Some((stamps, capture.clone()));
        capture
    }
}

#[derive(PartialEq)]
struct Stamp {
    path: PathBuf,
    inode: u64,
    bytes: u64,
    changed: Duration,
}

impl Stamp {
    fn of(path: PathBuf) -> Option<Self> {
        // `BASH_ENV=/dev/null` is common, and a device's times mean nothing.
        let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Some(Self { path, inode: file.ino(), bytes: file.len(), changed })
    }

    fn is_fresh(&self) -> bool {
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(self.changed) < CLOCK_STEP)
    }
}

fn stamps(image: &Image) -> Vec<Stamp> {
    let scripts = fs::read_dir(SYSTEM_FOLDER).into_iter().flatten().flatten().map(|entry| entry.path());
    (SYSTEM_FILES.into_iter().map(PathBuf::from))
        .chain(scripts)
        .chain(HOME_FILES.map(|name| image.home.join(name)))
        // Profiles often read this file too, and a variable taken out of it must not linger.
        .chain(image.variable("BASH_ENV").map(PathBuf::from))
        .filter_map(Stamp::of)
        .collect()
}
