//! One process's hold on a project's store.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pi_sbx_base::Problem;
use pi_sbx_tree::{Entry, MAX_ENTRIES, Manifest, NewNames, ScanOptions, Scanner, TreePath};

use crate::git::host_files;
use crate::journal;
use crate::place::Place;
use crate::settings::Settings;
use crate::store::{Ledger, Lock, Store, problem};

/// The scanner's cache is stored again after this many reads.
const READS_WORTH_CACHING: usize = 100;

/// The copy that this process has the lock of.
pub(crate) struct HeldCopy {
    pub id: String,
    /// `None` while its sandbox cannot be reached.
    pub place: Option<Box<dyn Place>>,
    /// Whether the place has the copy's files.
    pub is_filled: bool,
    /// How it got them, until the caller has been told.
    pub untold: Option<Attached>,
    /// The place's folder in the sandbox, unless it lies in the store.
    pub location: Option<String>,
    pub _lock: Lock,
}

/// How a copy was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attached {
    Made,
    Resumed,
    /// Its folder was gone or outdated, and now has its last checkpoint.
    Rebuilt,
}

pub(crate) struct OpenTurn {
    pub id: String,
    pub _lock: Lock,
}

/// What to scan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Copy,
    Project,
    /// The project, where what the basis covers is not hidden. A turn cannot escape its undo by changing the policy.
    SameFiles,
}

pub struct History {
    /// The top of the project. It has no symlink in it.
    pub root: PathBuf,
    pub settings: Settings,
    pub(crate) session: String,
    pub(crate) store: Store,
    scanner: Option<Scanner>,
    /// The project as this process last saw or left it.
    pub(crate) seen: Option<Arc<Manifest>>,
    pub(crate) copy: Option<HeldCopy>,
    /// The copy's, the project's, or both.
    pub(crate) open: Vec<OpenTurn>,
    /// The files that this process's turns have changed.
    pub changed: BTreeSet<TreePath>,
    /// Whether the last scan left new names out.
    pub(crate) was_scan_partial: bool,
    has_collected: bool,
    notices: Vec<String>,
}

impl History {
    /// `home` has the stores of all projects.
    pub fn new(home: &Path, root: PathBuf, session: String) -> Self {
        Self {
            store: Store::of(home, &root),
            root,
            session,
            settings: Settings::default(),
            scanner: None,
            seen: None,
            copy: None,
            open: Vec::new(),
            changed: BTreeSet::new(),
            was_scan_partial: false,
            has_collected: false,
            notices: Vec::new(),
        }
    }

    /// A store that cannot be read counts, so that its error is shown.
    pub fn has_records(&self) -> bool {
        !self.store.read().is_ok_and(|ledger| {
            ledger.turns.is_empty() && ledger.copies.is_empty() && ledger.journal.is_none()
        })
    }

    /// Setting it makes a scan in another thread fail soon, and every later one.
    pub fn stop_flag(&self) -> Arc<AtomicBool> {
        self.store.packs.stop.clone()
    }

    /// What the user should know. It is not safe to print.
    pub fn take_notices(&mut self) -> Vec<String> {
        mem::take(&mut self.notices)
    }

    pub(crate) fn notify(&mut self, text: String) {
        self.notices.push(text);
    }

    /// Completes what a killed process has left. Returns what this session's model has not been told.
    pub fn recover(&mut self) -> Result<Vec<String>, Problem> {
        if !self.store.exists() {
            return Ok(Vec::new());
        }
        self.operate("pi-sbx's checkpoints cannot be read", |history| {
            let is_ours = |(session, _): &(String, String)| *session == history.session;
            if !history.store.read()?.news.iter().any(is_ours) {
                return Ok(Vec::new());
            }
            history.update(|ledger| {
                Ok(ledger.news.extract_if(.., |each| is_ours(each)).map(|(_, text)| text).collect())
            })
        })
    }

    /// Brings the store within its limits. A failure can wait for the next time.
    pub fn collect(&mut self) {
        if self.store.exists() {
            self.store
                .collect_if_due(self.settings.max_bytes, !mem::replace(&mut self.has_collected, true))
                .ok();
        }
    }

    /// Every public method that uses the store goes through here. `failure` opens the message of an error.
    pub(crate) fn operate<T>(
        &mut self,
        failure: &str,
        work: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Result<T, Problem> {
        let outcome = self.store.lease().and_then(|_lease| {
            self.store.refresh()?;
            if let Some(notice) = journal::recover(&self.store, &self.root)? {
                self.notices.push(notice);
            }
            let outcome = work(self).and_then(|value| self.store.packs.seal().map(|()| value));
            outcome.inspect_err(|_| self.store.packs.abandon())
        });
        outcome.map_err(|error| explain(failure, error))
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> io::Result<T>) -> io::Result<T> {
        self.store.update(&self.root, change)
    }

    pub(crate) fn options(&self) -> ScanOptions {
        ScanOptions {
            excludes: host_files::excludes(&self.settings.home),
            max_file_bytes: self.settings.max_file_bytes,
            max_bytes: self.settings.max_bytes / 4,
            ..ScanOptions::default()
        }
    }

    /// If there are too many new files, it goes on with the old ones.
    pub(crate) fn scan(
        &mut self,
        target: Target,
        basis: &Arc<Manifest>,
        options: ScanOptions,
    ) -> io::Result<Arc<Manifest>> {
        let scanned = self.scan_once(target, basis, options.clone());
        self.was_scan_partial = scanned.as_ref().is_err_and(is_over_limit) && !basis.is_empty();
        if !self.was_scan_partial {
            return scanned;
        }
        self.notify(format!(
            "{} has grown past {MAX_ENTRIES} files or {} MiB, so its new files are not covered, and cannot be undone or applied. \
             Add what is generated to .gitignore, or raise checkpoints.maxSize.",
            if target == Target::Copy { "The copy" } else { "The project" },
            options.max_bytes >> 20
        ));
        self.scan_once(target, basis, ScanOptions { new_names: NewNames::LeftOut, ..options })
    }

    fn scan_once(
        &mut self,
        target: Target,
        basis: &Arc<Manifest>,
        mut options: ScanOptions,
    ) -> io::Result<Arc<Manifest>> {
        if target == Target::Copy {
            return reach(&mut self.copy)?.scan(&self.store, basis, &options);
        }
        let git_store = self.settings.git_store.as_deref();
        options.index = host_files::outer_index(&self.root, git_store);
        options.root_excludes = host_files::repository_excludes(&self.root, git_store, &self.settings.home);
        let is_spared =
            |path: &TreePath| target == Target::SameFiles && basis.get(path).is_some_and(Entry::is_covered);
        let hidden = |path: &TreePath| (self.settings.is_hidden)(&self.root, path) && !is_spared(path);
        let scanner = self.scanner.get_or_insert_with(|| Scanner::with_cache(self.store.read_stamps()));
        let manifest = scanner.scan(&self.root, basis, &options, &hidden, &self.store.packs)?;
        if scanner.reads >= READS_WORTH_CACHING && options.new_names == NewNames::Covered {
            self.store.write_stamps(scanner.cache());
            scanner.reads = 0;
        }
        Ok(manifest)
    }

    pub(crate) fn can_reach_copy(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| copy.is_filled)
    }

    pub fn copy_id(&self) -> Option<String> {
        self.copy.as_ref().map(|copy| copy.id.clone())
    }
}

pub(crate) fn reach(copy: &mut Option<HeldCopy>) -> io::Result<&mut Box<dyn Place>> {
    let place = copy.as_mut().and_then(|copy| copy.place.as_mut());
    place.ok_or_else(unreachable)
}

pub(crate) fn unreachable() -> io::Error {
    problem("The copy's sandbox is not connected.", "Try again in its Pi, once the footer shows it.")
}

pub(crate) fn is_over_limit(error: &io::Error) -> bool {
    error.kind() == ErrorKind::QuotaExceeded && error.raw_os_error().is_none()
}

fn explain(failure: &str, error: io::Error) -> Problem {
    let is_too_large = is_over_limit(&error);
    error.downcast().unwrap_or_else(|error| {
        let fix = match error.kind() {
            _ if is_too_large => "Add what is generated to .gitignore, or raise checkpoints.maxSize.",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "Free some space, as with `pi-sbx clean`, and try again."
            }
            ErrorKind::PermissionDenied => "Make it your own, and try again.",
            _ => "Try again.",
        };
        Problem::new(format!("{failure}: {error}."), fix)
    })
}
