//! Follows a git store when the host moves it, or a folder above it. The sandbox's mounts go along, so it can
//! still write there.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use crate::local::inside::{name_of, open_without_symlinks};

pub struct Anchor {
    store: PathBuf,
    /// The store, or the nearest folder above it that exists, and the way from there.
    folder: OwnedFd,
    rest: PathBuf,
}

impl Anchor {
    pub fn new(store: &Path) -> Option<Self> {
        store.ancestors().find_map(|above| {
            let (folder, rest) =
                (open_without_symlinks(CWD, above).ok()?, store.strip_prefix(above).ok()?.into());
            Some(Self { store: store.into(), folder, rest })
        })
    }

    /// The store's path in the sandbox and its new one on the host, if it has been moved.
    pub fn moved(&self) -> Option<(PathBuf, PathBuf)> {
        let now: PathBuf = fs::read_link(name_of(&self.folder)).ok()?.join(&self.rest).components().collect();
        (now != self.store && now.is_dir()).then(|| (self.store.clone(), now))
    }
}
