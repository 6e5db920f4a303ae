//! A folder that can be scanned and changed, on the host or in a sandbox.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_tree::{Care, Change, Folder, Hidden, Manifest, ScanOptions, Scanner, remove_all};

use crate::store::{Store, make_folder};

/// Where a copy's files are.
pub trait Place: Send {
    /// The store then has the content of every file in the result.
    fn scan(
        &mut self,
        store: &Store,
        basis: &Arc<Manifest>,
        options: &ScanOptions,
    ) -> io::Result<Arc<Manifest>>;

    fn write(&mut self, store: &Store, changes: &[Change], care: Care) -> io::Result<()>;

    /// The token that is stored with the files, as of the last scan. It is empty if they have gone.
    fn token(&self) -> String;

    fn mark(&mut self, token: &str) -> io::Result<()>;

    fn discard(&mut self) -> io::Result<()>;
}

/// A copy in the store, which the sandbox mounts.
pub struct HostCopy {
    holder: PathBuf,
    pub root: PathBuf,
    scanner: Scanner,
}

const TOKEN_FILE: &str = "token";
pub const NOTHING_HIDDEN: Hidden<'static> = &|_| false;

impl HostCopy {
    pub fn new(store: &Store, id: &str) -> io::Result<Self> {
        let holder = store.copy_folder(id);
        provide(&holder)?;
        Ok(Self { root: holder.join("files").canonicalize()?, holder, scanner: Scanner::default() })
    }
}

/// The token goes with the files, so that an empty folder made in their place cannot pass for the copy.
fn provide(holder: &Path) -> io::Result<()> {
    if !holder.join("files").is_dir() {
        fs::remove_file(holder.join(TOKEN_FILE)).ok();
    }
    make_folder(&holder.join("files"))
}

impl Place for HostCopy {
    fn scan(
        &mut self,
        store: &Store,
        basis: &Arc<Manifest>,
        options: &ScanOptions,
    ) -> io::Result<Arc<Manifest>> {
        provide(&self.holder)?;
        self.scanner.scan(&self.root, basis, options, NOTHING_HIDDEN, &store.packs)
    }

    fn write(&mut self, store: &Store, changes: &[Change], care: Care) -> io::Result<()> {
        let written = pi_sbx_tree::write(&Folder::open(&self.root)?, changes, &store.packs, care)?;
        if care == Care::Fresh {
            self.scanner = Scanner::with_fresh_files(written);
        }
        Ok(())
    }

    fn token(&self) -> String {
        fs::read_to_string(self.holder.join(TOKEN_FILE)).unwrap_or_default()
    }

    fn mark(&mut self, token: &str) -> io::Result<()> {
        fs::write(self.holder.join(TOKEN_FILE), token)
    }

    fn discard(&mut self) -> io::Result<()> {
        remove_all(&self.holder)
    }
}
