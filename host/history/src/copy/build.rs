//! Fills a copy's place: from the project if the copy is new, and else from its last checkpoint.

use std::io;
use std::sync::Arc;

use pi_sbx_base::Problem;
use pi_sbx_base::text::listed;
use pi_sbx_tree::{Care, Entry, Manifest, Reason, ScanOptions, Tracked, TreePath};

use crate::compare::{differences, refs_digest};
use crate::git::seed::Seed;
use crate::history::{Attached, HeldCopy, History, Target, reach};
use crate::store::{CopyRecord, Turn, now, random_name};

pub(super) const FAILURE: &str = "The private copy could not be made";
const MAX_NAMED: usize = 10;

impl History {
    /// Gives the held copy's place its files. Returns how it got them, once. `directory` is the one that the
    /// user named in that sandbox.
    pub fn attach(
        &mut self,
        sandbox: String,
        directory: Option<String>,
    ) -> Result<Option<Attached>, Problem> {
        if let Some(HeldCopy { is_filled: false, location, .. }) = &self.copy {
            let location = location.clone();
            self.operate(FAILURE, |history| {
                let (attached, record) =
                    match history.store.read()?.copies.remove(&history.copy_id().unwrap_or_default()) {
                        Some(record) if record.token == reach(&mut history.copy)?.token() => {
                            (Attached::Resumed, record)
                        }
                        Some(record) => (Attached::Rebuilt, record),
                        None => (Attached::Made, history.new_record(location.is_some())?),
                    };
                history.fill(attached, CopyRecord { sandbox, directory, location, ..record })?;
                history.close_cut_turns()
            })?;
        }
        Ok(self.copy.as_mut().and_then(|copy| copy.untold.take()))
    }

    pub(super) fn fill(&mut self, attached: Attached, mut record: CopyRecord) -> io::Result<()> {
        let mut outdated = None;
        if attached != Attached::Resumed {
            outdated = self.build(&record)?.filter(|_| attached == Attached::Rebuilt);
            (record.token, record.is_set_up) = (random_name(), false);
            reach(&mut self.copy)?.mark(&record.token)?;
        }
        // What the outdated folder had is kept as a turn, which undo brings back.
        let before = outdated.map(|outdated| self.store.save(&outdated)).transpose()?;
        let turn = before
            .map(|before| Turn { after: Some(record.tip), ..self.new_turn("rebuilding the copy", before) });
        let id = self.copy_id().unwrap_or_default();
        self.update(|ledger| {
            ledger.turns.extend(turn);
            ledger.dropped.retain(|dropped| *dropped != id);
            ledger.copies.insert(id, CopyRecord { used_at: now(), is_settled: false, ..record });
            Ok(())
        })?;
        self.copy.iter_mut().for_each(|copy| (copy.is_filled, copy.untold) = (true, Some(attached)));
        Ok(())
    }

    fn new_record(&mut self, is_remote: bool) -> io::Result<CopyRecord> {
        let options = ScanOptions { skips_git: true, ..self.options() };
        let base = self.scan(Target::Project, &Arc::default(), options.clone())?;
        let mut tip = Manifest::clone(&base);
        tip.retain(|_, entry| entry.can_be_written());
        let mut notices = Vec::new();
        let seed = Seed {
            store: &self.store,
            root: &self.root,
            settings: &self.settings,
            needs_identity: is_remote,
        };
        for dot_git in uncovered(&base, |reason| reason == Reason::Git) {
            match seed.add(dot_git, options.max_bytes, &mut tip) {
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => {
                    notices.push(format!("The copy has no {dot_git}, so git does not work there: {error}."))
                }
                Ok(()) => {}
            }
        }
        notices.truncate(MAX_NAMED);
        let index = tip.get(&b".git/index"[..]).and_then(Entry::content);
        let tracked =
            Tracked::parse(&index.map_or(Ok(Vec::new()), |(digest, _)| self.store.packs.get(&digest))?);
        let mut name = |text: &str, paths: Vec<&TreePath>| {
            let names: Vec<_> = paths.iter().map(ToString::to_string).collect();
            notices.extend((!names.is_empty()).then(|| format!("{text}: {}.", listed(&names, MAX_NAMED))));
        };
        let left_out =
            uncovered(&base, |reason| matches!(reason, Reason::TooLarge { .. } | Reason::Unreadable));
        name(
            "The copy lacks these, which are unreadable, too deep or over checkpoints.maxFileSize",
            left_out.collect(),
        );
        let hidden =
            uncovered(&base, |reason| reason == Reason::Hidden).filter(|path| tracked.has(path.as_bytes()));
        name(
            "The policy hides these, but git tracks them, so the copy has them in its history",
            hidden.collect(),
        );
        notices.into_iter().for_each(|notice| self.notify(notice));
        Ok(CopyRecord {
            sandbox: String::new(),
            location: None,
            directory: None,
            used_at: now(),
            first_refs: refs_digest(&tip),
            base: self.store.save(&base)?,
            tip: self.store.save(&Arc::new(tip))?,
            token: String::new(),
            is_set_up: false,
            is_settled: false,
            is_partial: false,
            reviewed: None,
            overlaps: None,
        })
    }

    /// Makes the copy's folder hold the tip and the included files. Returns what it held, if that had other work.
    fn build(&mut self, record: &CopyRecord) -> io::Result<Option<Arc<Manifest>>> {
        let mut target = Manifest::clone(&*self.store.load(record.tip)?);
        target.retain(|_, entry| entry.can_be_written());
        if !self.settings.includes.is_empty() {
            // What the base ignores stays ignored unless it is included, whatever `.gitignore` says now.
            let (base, includes) = (self.store.load(record.base)?, self.settings.includes.clone());
            let options = ScanOptions { skips_git: true, keeps_uncovered: true, includes, ..self.options() };
            let found = self.scan(Target::Project, &base, options)?;
            let is_included = |path: &TreePath| {
                base.why_uncovered(path) == Some(Reason::Ignored) && !target.contains_key(path)
            };
            let included = found.iter().filter(|(path, entry)| entry.can_be_written() && is_included(path));
            target.settle(&included.map(|(path, entry)| (path.clone(), Some(entry.clone()))).collect());
        }
        let target = Arc::new(target);
        let mut current = self.scan(Target::Copy, &Arc::default(), self.options())?;
        if current.is_empty() {
            reach(&mut self.copy)?.write(&self.store, &current.changes_to(&target), Care::Fresh)?;
            return Ok(None);
        }
        current = self.scan(Target::Copy, &target, self.options())?;
        self.converge(&current, &target, |_| true)?;
        Ok(Some(current)
            .filter(|current| differences(&target, current).iter().any(|change| change.new.is_some())))
    }
}

fn uncovered(manifest: &Manifest, fits: fn(Reason) -> bool) -> impl Iterator<Item = &TreePath> {
    manifest
        .iter()
        .filter(move |(_, entry)| matches!(entry, Entry::Uncovered(reason) if fits(*reason)))
        .map(|(path, _)| path)
}
