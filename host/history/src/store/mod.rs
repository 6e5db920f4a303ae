//! One project's store, which several processes share. `docs/undo.md` has its layout.

mod collect;
mod ledger;
mod packs;
mod snapshots;

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use collect::{Kept, clean, survey};
pub use ledger::{CopyRecord, Journal, Ledger, Outcome, Overlaps, Span, Turn};
use packs::Packs;
use pi_sbx_base::Problem;
use pi_sbx_tree::{CachedFile, Change, Digest, Manifest};
pub use snapshots::Snapshot;

const LEDGER: &str = "history.json";
const STAMPS: &str = "stamps";
const CONTENTS_LOCK: &str = "contents";
const RECENT_MANIFESTS: usize = 3;
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

pub struct Store {
    pub folder: PathBuf,
    pub packs: Packs,
    /// Saves encoding and decoding those that every turn needs.
    recent: Mutex<VecDeque<(Snapshot, Arc<Manifest>)>>,
}

/// A lock on a file, which ends when this is dropped or the process dies.
pub struct Lock(File);

/// A child that is between fork and exec shares the descriptor, and would keep the lock.
impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

impl Store {
    /// `home` has the stores of all projects. Nothing is made until it is needed.
    pub fn of(home: &Path, root: &Path) -> Self {
        Self::at(home.join(&Digest::of(root.as_os_str().as_bytes()).to_string()[..16]))
    }

    fn at(folder: PathBuf) -> Self {
        Self { packs: Packs::new(folder.join("packs")), folder, recent: Mutex::default() }
    }

    pub fn exists(&self) -> bool {
        self.folder.join(LEDGER).exists()
    }

    /// Names the folder of this store's copies in a sandbox, which other computers may use too. It outlasts all else.
    pub fn id(&self) -> io::Result<String> {
        let _lock = self.lock_ledger()?;
        fs::read_to_string(self.folder.join("id")).or_else(|_| {
            let id = random_name();
            self.replace("id", id.as_bytes(), true).map(|()| id)
        })
    }

    /// The folder that holds a copy's files, if they are on the host.
    pub fn copy_folder(&self, id: &str) -> PathBuf {
        self.folder.join("copies").join(id)
    }

    fn lock_file(&self, name: &str) -> io::Result<File> {
        make_folder(&self.folder.join("locks"))?;
        File::options().append(true).create(true).open(self.folder.join("locks").join(name))
    }

    /// Keeps every content from being collected, also one that the ledger does not name yet.
    pub fn lease(&self) -> io::Result<Lock> {
        let file = self.lock_file(CONTENTS_LOCK)?;
        file.lock_shared().map(|()| Lock(file))
    }

    /// Takes in what other processes have added or collected. It needs a lease, and comes before any other use of it.
    pub fn refresh(&self) -> io::Result<()> {
        if self.packs.refresh()? {
            self.recent.lock().expect("no holder panics").clear();
        }
        Ok(())
    }

    /// `None` if another holder has it.
    pub fn try_lock(&self, name: &str) -> io::Result<Option<Lock>> {
        let file = self.lock_file(name)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => Ok(locked.map(|()| Some(Lock(file)))?),
        }
    }

    /// The same, but it waits a moment: a Pi that has just ended a turn, or itself, still takes a checkpoint.
    pub fn lock_soon(&self, name: &str) -> io::Result<Option<Lock>> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match self.try_lock(name)? {
                None if Instant::now() < deadline => sleep(LOCK_PATIENCE / 100),
                lock => return Ok(lock),
            }
        }
    }

    /// The names of those that are held now.
    pub fn held_locks(&self) -> impl Iterator<Item = String> {
        let listed = fs::read_dir(self.folder.join("locks")).into_iter().flatten().flatten();
        let names = listed.filter_map(|each| each.file_name().into_string().ok());
        names.filter(|name| name != CONTENTS_LOCK && matches!(self.try_lock(name), Ok(None)))
    }

    pub fn remove_lock(&self, name: &str) {
        fs::remove_file(self.folder.join("locks").join(name)).ok();
    }

    /// Needed from reading the ledger until writing it.
    pub fn lock_ledger(&self) -> io::Result<Lock> {
        let file = self.lock_file("ledger")?;
        file.lock().map(|()| Lock(file))
    }

    pub fn read(&self) -> io::Result<Ledger> {
        let path = self.folder.join(LEDGER);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Ledger { version: ledger::VERSION, collected_at: now(), ..Ledger::default() });
            }
            bytes => bytes?,
        };
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        if serde_json::from_slice(&bytes).is_ok_and(|Versioned { version }| version > ledger::VERSION) {
            return Err(problem(format!("{} is from a later pi-sbx.", path.display()), "Update pi-sbx."));
        }
        serde_json::from_slice(&bytes).map_err(|error| {
            let fix = "Save what you need of the copies in its folder, then delete that folder.";
            problem(format!("{} is damaged: {error}.", path.display()), fix)
        })
    }

    /// With `is_durable` it waits for the disk.
    pub fn write(&self, ledger: &Ledger, is_durable: bool) -> io::Result<()> {
        self.packs.seal()?;
        self.replace(LEDGER, &serde_json::to_vec(ledger)?, is_durable)
    }

    /// Changes the ledger in one step. Unless `change` fails, the store counts as used now.
    pub fn update<T>(&self, root: &Path, change: impl FnOnce(&mut Ledger) -> io::Result<T>) -> io::Result<T> {
        let _lock = self.lock_ledger()?;
        let mut ledger = self.read()?;
        let value = change(&mut ledger)?;
        (ledger.root, ledger.used_at) = (root.display().to_string(), now());
        self.write(&ledger, false).map(|()| value)
    }

    fn replace(&self, name: &str, bytes: &[u8], is_durable: bool) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(bytes)?;
        if is_durable {
            draft.as_file().sync_data()?;
        }
        draft.persist(self.folder.join(name))?;
        if is_durable { File::open(&self.folder)?.sync_all() } else { Ok(()) }
    }

    pub fn save(&self, manifest: &Arc<Manifest>) -> io::Result<Snapshot> {
        match self.recall(|(_, known)| Arc::ptr_eq(known, manifest)) {
            Some((snapshot, _)) => Ok(snapshot),
            None => {
                Snapshot::save(&self.packs, manifest).inspect(|snapshot| self.remember(*snapshot, manifest))
            }
        }
    }

    pub fn save_span(&self, from: &Manifest, to: &Manifest) -> io::Result<Span> {
        Ok(Span { from: Snapshot::save(&self.packs, from)?, to: Snapshot::save(&self.packs, to)? })
    }

    /// Both sides of these changes, and nothing else.
    pub fn save_changes(&self, changes: impl IntoIterator<Item = Change>) -> io::Result<Span> {
        let (mut from, mut to) = (Manifest::default(), Manifest::default());
        for Change { path, old, new } in changes {
            from.set(&path, old);
            to.set(&path, new);
        }
        self.save_span(&from, &to)
    }

    pub fn load_changes(&self, span: Option<Span>) -> io::Result<Vec<Change>> {
        let Some(Span { from, to }) = span else { return Ok(Vec::new()) };
        Ok(from.load(&self.packs)?.changes_to(&to.load(&self.packs)?))
    }

    pub fn load(&self, snapshot: Snapshot) -> io::Result<Arc<Manifest>> {
        match self.recall(|(known, _)| *known == snapshot) {
            Some((_, manifest)) => Ok(manifest),
            None => {
                snapshot.load(&self.packs).map(Arc::new).inspect(|manifest| self.remember(snapshot, manifest))
            }
        }
    }

    pub fn load_or_empty(&self, snapshot: Option<Snapshot>) -> io::Result<Manifest> {
        snapshot.map_or(Ok(Manifest::default()), |snapshot| snapshot.load(&self.packs))
    }

    fn recall(&self, fits: impl Fn(&(Snapshot, Arc<Manifest>)) -> bool) -> Option<(Snapshot, Arc<Manifest>)> {
        self.recent.lock().expect("no holder panics").iter().find(|each| fits(each)).cloned()
    }

    fn remember(&self, snapshot: Snapshot, manifest: &Arc<Manifest>) {
        let mut recent = self.recent.lock().expect("no holder panics");
        recent.truncate(RECENT_MANIFESTS - 1);
        recent.push_front((snapshot, manifest.clone()));
    }

    /// The scanner's cache. Losing it costs only time.
    pub fn read_stamps(&self) -> Vec<CachedFile> {
        fs::read(self.folder.join(STAMPS)).and_then(|bytes| snapshots::decode(&bytes)).unwrap_or_default()
    }

    pub fn write_stamps(&self, files: Vec<CachedFile>) {
        self.replace(STAMPS, &snapshots::encode(files), false).ok();
    }
}

pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Sixteen hexadecimal digits.
pub fn random_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// An error that has its own fix.
pub fn problem(what: impl Into<String>, fix: &str) -> io::Error {
    io::Error::other(Problem::new(what, fix))
}
