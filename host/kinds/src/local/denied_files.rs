//! The files that the user's deny rules match, as they come and go.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_policy::plan::globs::MAX_MATCHES;

use super::events::{Events, may_be_remote};
use super::matches::{Matches, Scanner};
use super::protected_paths::ProtectedPaths;

/// With more new names than this, all folders are walked instead.
const MAX_NEW_NAMES: usize = 20_000;

pub struct DeniedFiles {
    pub scanner: Arc<Scanner>,
    has_globs: bool,
    known: BTreeSet<PathBuf>,
    /// The names that have appeared and have not been looked at. With `None`, any may have.
    new_names: Option<BTreeSet<PathBuf>>,
    /// Whether a denial can match in a folder for which there was no watch left.
    pub has_unwatched: bool,
    /// Whether one can match on a file system that another machine may change.
    pub has_remote: bool,
    /// The allowed paths that existed at the start, and that the plan left out.
    pub left_out: BTreeSet<PathBuf>,
}

impl DeniedFiles {
    pub fn new(scanner: Scanner) -> Self {
        Self {
            has_globs: scanner.rules.iter().any(|each| each.rule.glob.is_some()),
            scanner: scanner.into(),
            known: BTreeSet::new(),
            new_names: Some(BTreeSet::new()),
            has_unwatched: false,
            has_remote: false,
            left_out: BTreeSet::new(),
        }
    }

    pub fn has_globs(&self) -> bool {
        self.has_globs
    }

    pub fn note(&mut self, names: Option<&[PathBuf]>) {
        match (&mut self.new_names, names) {
            _ if !self.has_globs => {}
            (Some(all), Some(names)) if all.len() < MAX_NEW_NAMES => all.extend(names.iter().cloned()),
            _ => self.new_names = None,
        }
    }

    /// The globs' matches among the new names, if there are such names.
    pub fn scan_new_names(&mut self, events: &mut Events) -> Result<Option<Matches>, Problem> {
        if self.new_names.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(None);
        }
        let mut watch = |folder: &Path, is_denial| {
            self.has_unwatched |= !events.watch_if_room(folder) && is_denial;
            self.has_remote = self.has_remote || (is_denial && may_be_remote(folder));
        };
        // After a failure it stays `None`.
        let matches = match mem::take(&mut self.new_names) {
            Some(names) => self.scanner.at(&Vec::from_iter(names), &mut watch)?,
            None => self.scanner.everywhere(&mut watch)?,
        };
        self.new_names = Some(BTreeSet::new());
        Ok(Some(matches))
    }

    /// Adds the matches to the protected paths. Returns those that are new.
    pub fn protect(&mut self, matches: Matches, paths: &mut ProtectedPaths) -> Result<Vec<PathBuf>, Problem> {
        let mut new = matches.denied;
        new.retain(|path, _| !self.known.contains(path));
        if self.known.len() + new.len() > MAX_MATCHES {
            for gone in self.known.extract_if(.., |path| path.symlink_metadata().is_err()) {
                paths.entries.remove(&gone);
            }
        }
        if self.known.len() + new.len() > MAX_MATCHES {
            self.new_names = None;
            let what = format!("The policy's deny rules match over {MAX_MATCHES} names.");
            return Err(Problem::new(
                what,
                "Remove some on the host, narrow the rules, or name whole folders.",
            )
            .permanent());
        }
        for (path, found) in &new {
            if found.depends_on_parents {
                paths.pin_parents(path);
            }
            paths.add(path, found.seal);
            self.known.insert(path.clone());
        }
        Ok(new.into_keys().collect())
    }
}
