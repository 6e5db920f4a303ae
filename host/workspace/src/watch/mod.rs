//! Notices changes to files that the sandbox can write and that can run code on the host.
//!
//! It looks at a fixed set of places, so its cost does not grow with the workspace.

mod git;
mod git_config;
mod scan;
mod summary;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use pi_sbx_base::code_sources::{CODE_SOURCES, OWN_FILES};
use pi_sbx_base::git::config::Config;
use pi_sbx_base::paths::canonical;
use scan::{Fingerprint, Scan, Snapshot};
use tokio::task::spawn_blocking;

use crate::mounts::Mount;

/// Changed paths, as lines that are safe to print.
pub struct Changes {
    pub all: Vec<String>,
    /// Those that decide what Pi loads.
    pub loaded: Vec<String>,
}

/// A change to git's config that the controller has checked and made itself.
pub struct CheckedWrite {
    pub file: PathBuf,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

#[derive(Clone)]
pub struct Watcher(Arc<Mutex<Watch>>);

impl Watcher {
    pub fn new(cwd: PathBuf, package_dir: PathBuf) -> Self {
        let (cwd, package_dir) = (canonical(&cwd), canonical(&package_dir));
        Self(Arc::new(Mutex::new(Watch { cwd, package_dir, writable: Vec::new(), seen: Snapshot::new() })))
    }

    /// Starts to watch these mounts too. Earlier ones stay: a job there may still be running.
    pub async fn add_mounts(&self, mounts: &[Mount]) {
        let folders =
            mounts.iter().filter(|mount| mount.writable).map(|mount| mount.source.clone()).collect();
        self.with(|watch| watch.add_folders(folders)).await;
    }

    /// What changed since the last call, but for the files in `ignore` and the controller's own writes.
    pub async fn changes(&self, ignore: Vec<String>, checked: Vec<CheckedWrite>) -> Changes {
        self.with(move |watch| {
            checked.into_iter().for_each(|write| watch.accept(write));
            let ignore: Vec<_> = ignore.iter().map(|path| canonical(Path::new(path))).collect();
            let mut changed = watch.changes();
            changed.retain(|path| !ignore.contains(path));
            let folders = [&watch.cwd.join(".pi"), &watch.package_dir];
            let loaded = changed.iter().filter(|path| folders.iter().any(|folder| path.starts_with(folder)));
            Changes {
                all: summary::lines(changed.iter(), &watch.cwd),
                loaded: summary::lines(loaded, &watch.cwd),
            }
        })
        .await
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Watch) -> T + Send + 'static) -> T {
        let watch = self.0.clone();
        let looked = spawn_blocking(move || work(&mut watch.lock().unwrap_or_else(PoisonError::into_inner)));
        looked.await.expect("a failure to look must not pass for no change")
    }
}

struct Watch {
    cwd: PathBuf,
    package_dir: PathBuf,
    writable: Vec<PathBuf>,
    seen: Snapshot,
}

impl Watch {
    fn add_folders(&mut self, folders: Vec<PathBuf>) {
        let earlier = self.writable.clone();
        self.writable.extend(folders.into_iter().filter(|folder| !earlier.contains(folder)));
        if self.writable != earlier {
            let (known, all) = (self.snapshot(&earlier), self.snapshot(&self.writable));
            self.seen.extend(all.into_iter().filter(|(path, _)| !known.contains_key(path)));
        }
    }

    /// Takes the write as seen, unless the file had an unreported change before it.
    fn accept(&mut self, CheckedWrite { file, before, after }: CheckedWrite) {
        let fingerprint = |text: &[u8]| {
            git_config::digest_of_risky_entries(&Config::parse(text)?).map(Fingerprint::Content)
        };
        if self.seen.get(&file) == fingerprint(&before).as_ref() {
            self.seen.remove(&file);
            self.seen.extend(fingerprint(&after).map(|fingerprint| (file, fingerprint)));
        }
    }

    fn changes(&mut self) -> BTreeSet<PathBuf> {
        let now = self.snapshot(&self.writable);
        let changed =
            now.keys().chain(self.seen.keys()).filter(|path| now.get(*path) != self.seen.get(*path));
        let changed = changed.cloned().collect();
        self.seen = now;
        changed
    }

    fn snapshot(&self, writable: &[PathBuf]) -> Snapshot {
        let mut scan = Scan::new(writable);
        let folders: BTreeSet<_> =
            self.cwd.ancestors().chain(writable.iter().map(PathBuf::as_path)).collect();
        for folder in folders {
            for name in CODE_SOURCES {
                scan.tree(&folder.join(name));
            }
            git::scan_worktree(&mut scan, folder);
        }
        for name in OWN_FILES {
            scan.tree(&self.package_dir.join(name));
        }
        scan.finish()
    }
}

#[cfg(test)]
mod tests;
