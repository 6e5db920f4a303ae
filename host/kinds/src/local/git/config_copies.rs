//! The sandbox's own copy of each repository's config.
//!
//! A symlink to the copy is mounted over the real file. Git follows it, and locks and renames there.
//! The copy's folder is mounted inside the git directory, so that a `cp -r` of the project has a config of its own.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pi_sbx_base::git::config::MAX_BYTES;
use pi_sbx_base::git::settings::{self, Change, Key, Settings};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::CheckedWrite;

use super::host_config;
use crate::local::cover::Cover;
use crate::local::inside::Inside;

/// An in-memory folder of the sandbox.
pub const FOLDER: &str = "/.pi-sbx/git";
/// An empty folder in each git directory, on which its copy's folder is mounted.
pub const MOUNT_POINT: &str = ".pi-sbx";

/// The URL keys that the sandbox has removed from each file. They outlast a restart.
pub type RemovedUrls = Rc<RefCell<BTreeMap<PathBuf, BTreeSet<Key>>>>;

#[derive(Default)]
pub struct ConfigCopies {
    /// By the real file's path.
    pub copies: BTreeMap<PathBuf, ConfigCopy>,
    /// The real paths of those that the sandbox may have changed.
    pub touched: BTreeSet<PathBuf>,
    /// The folders of new copies, until they are watched.
    pub unwatched: Vec<PathBuf>,
    /// What git needs in order to cope with the sandbox. Every copy has it.
    extras: Vec<Change>,
    pub removed_urls: RemovedUrls,
    /// The writes to the host that the watcher of changes has not been told of.
    pub checked_writes: Vec<CheckedWrite>,
}

pub struct ConfigCopy {
    path: PathBuf,
    /// The real file when it was last read.
    pub host_text: Vec<u8>,
    /// The copy without the changes that have not been judged.
    judged_text: Vec<u8>,
    /// The changes that hold only in the sandbox.
    kept: Vec<Change>,
}

impl ConfigCopies {
    pub fn new(removed_urls: RemovedUrls) -> Self {
        Self { removed_urls, ..Self::default() }
    }

    /// The symlink for a config, whose copy is then up to date. With none, the config is to be read-only.
    pub fn symlink(&mut self, file: &Path, inside: &Inside) -> Option<Cover> {
        self.view(file, inside)?;
        Some(Cover::Symlink(SandboxPath::new(Path::new(MOUNT_POINT).join(file.file_name()?))))
    }

    /// The same for the mount point beside that config.
    pub fn view(&mut self, file: &Path, inside: &Inside) -> Option<Cover> {
        file.with_file_name(MOUNT_POINT).symlink_metadata().ok().filter(|found| found.is_dir())?;
        let host_text = host_config::read(file).ok()?;
        let is_new = !self.copies.contains_key(file);
        if is_new {
            Settings::parse(&host_text)?;
            self.insert(file, host_text.clone(), inside);
        }
        let (extras, copy) = (&self.extras, self.copies.get_mut(file)?);
        if is_new || copy.host_text != host_text {
            let unjudged = if is_new { Vec::new() } else { copy.unjudged(inside).unwrap_or_default() };
            copy.follow_host(host_text);
            copy.rewrite(extras, &unjudged, inside);
        }
        let folder = copy.path.parent().filter(|folder| inside.make_folder(folder))?;
        Some(Cover::View(SandboxPath::new(folder)))
    }

    /// Starts the copy of a config that has been cut down. All that was cut counts as a change.
    pub fn adopt(&mut self, CheckedWrite { file, before, after }: CheckedWrite, inside: &Inside) {
        let changes =
            Settings::parse(&before).zip(Settings::parse(&after)).map(|(all, left)| all.changes_since(&left));
        self.insert(&file, after.clone(), inside);
        if let Some(copy) = self.copies.get_mut(&file) {
            copy.rewrite(&self.extras, &changes.unwrap_or_default(), inside);
        }
        self.checked_writes.push(CheckedWrite { file, before: Vec::new(), after });
    }

    fn insert(&mut self, file: &Path, host_text: Vec<u8>, inside: &Inside) {
        let new_path = || Path::new(FOLDER).join(format!("{}/config", self.copies.len()));
        let path = self.copies.get(file).map_or_else(new_path, |copy| copy.path.clone());
        self.unwatched.extend(path.parent().filter(|folder| inside.make_folder(folder)).map(Into::into));
        self.touched.insert(file.into());
        self.copies
            .insert(file.into(), ConfigCopy { path, host_text, judged_text: Vec::new(), kept: Vec::new() });
    }

    pub fn set_extras(&mut self, extras: Vec<Change>, inside: &Inside) {
        if extras != self.extras {
            self.extras = extras;
            for copy in self.copies.values_mut() {
                copy.rewrite(&self.extras, &copy.unjudged(inside).unwrap_or_default(), inside);
            }
        }
    }

    /// Notes the copies among these paths of the sandbox, or all of them.
    pub fn mark_touched(&mut self, paths: Option<&[PathBuf]>) {
        let named: Option<BTreeSet<_>> =
            paths.map(|paths| paths.iter().filter(|path| path.starts_with(FOLDER)).collect());
        if named.as_ref().is_none_or(|named| !named.is_empty()) {
            let touched = self
                .copies
                .iter()
                .filter(|(_, copy)| named.as_ref().is_none_or(|named| named.contains(&copy.path)));
            self.touched.extend(touched.map(|(file, _)| file.clone()));
        }
    }

    /// Records that changes have been judged. `kept` are those of them that the host did not get.
    pub fn mark_judged(&mut self, file: &Path, judged: &[Change], kept: Vec<Change>, inside: &Inside) {
        let Some(copy) = self.copies.get_mut(file) else { return };
        let mut later = copy.unjudged(inside).unwrap_or_default();
        later.retain(|change| !judged.contains(change));
        if let Ok(text) = host_config::read(file) {
            copy.follow_host(text);
        }
        copy.kept.retain(|old| !judged.iter().any(|change| change.key == old.key));
        copy.kept.extend(kept);
        copy.rewrite(&self.extras, &later, inside);
    }
}

impl ConfigCopy {
    /// What the sandbox has changed since the last judgement. `None` if the copy is not a valid config.
    pub fn unjudged(&self, inside: &Inside) -> Option<Vec<Change>> {
        let text = inside.read(&self.path, MAX_BYTES).ok()?;
        if text == self.judged_text {
            return Some(Vec::new());
        }
        Some(Settings::parse(&text)?.changes_since(&Settings::parse(&self.judged_text)?))
    }

    /// Whether `git init` has tested file modes on it. That takes the symlink's mode, leaves it on the copy,
    /// and always fails.
    pub fn was_probed(&self, inside: &Inside) -> bool {
        inside.stat(&self.path).is_ok_and(|found| found.stx_mode & 0o111 == 0o011)
    }

    /// The host wins where both have changed a key.
    fn follow_host(&mut self, text: Vec<u8>) {
        if let Some((now, before)) = Settings::parse(&text).zip(Settings::parse(&self.host_text)) {
            self.kept.retain(|change| now.get(&change.key) == before.get(&change.key));
        }
        self.host_text = text;
    }

    fn rewrite(&mut self, extras: &[Change], unjudged: &[Change], inside: &Inside) {
        let changed = |text: &[u8], changes: &[Change]| {
            let applied = if changes.is_empty() { None } else { settings::apply(text, changes) };
            applied.unwrap_or_else(|| text.into())
        };
        self.judged_text = changed(&changed(&self.host_text, extras), &self.kept);
        // It fails only if the sandbox has broken its own folder, and git there then says so.
        inside.replace(&self.path, &changed(&self.judged_text, unjudged)).ok();
    }
}
