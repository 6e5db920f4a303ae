//! Where both sides have changed a file, each merge starts from what it was before the first one.
//!
//! So the copy follows the project, and a visit to another branch leaves no conflict and takes no work away.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use pi_sbx_tree::{Entry, Manifest, TreePath};

use super::conflicts::{is_same_scope, scope, side_entries, subtree};
use super::merge::{Merged, merge, merge_text};
use crate::compare::is_same;
use crate::store::{CopyRecord, Overlaps, Snapshot, Span, Store};

type Entries = BTreeMap<TreePath, Option<Entry>>;

pub struct Remerged {
    pub merged: Merged,
    /// The base and the copy that it started from.
    start: [Arc<Manifest>; 2],
}

impl Remerged {
    /// Returns the copy's new base and tip, and what the next merge needs of this one.
    pub fn save(self, store: &Store) -> io::Result<(Snapshot, Snapshot, Option<Overlaps>)> {
        let Self { merged, start: [old_base, old_copy] } = self;
        let (base, tip) = (store.save(&Arc::new(merged.base))?, store.save(&Arc::new(merged.copy))?);
        let [conflicts, clean] = [merged.conflicts, merged.clean]
            .map(|paths| paths.iter().map(|path| path.as_bytes().into()).collect::<Vec<_>>());
        if conflicts.is_empty() && clean.is_empty() {
            return Ok((base, tip, None));
        }
        let span = |old: &Manifest, to| Snapshot::save(&store.packs, old).map(|from| Span { from, to });
        let overlaps =
            Overlaps { conflicts, clean, base: span(&old_base, base)?, copy: span(&old_copy, tip)? };
        Ok((base, tip, Some(overlaps)))
    }
}

pub fn remerge(
    store: &Store,
    record: &CopyRecord,
    project: &Manifest,
    tip: &Arc<Manifest>,
) -> io::Result<Remerged> {
    let base = store.load(record.base)?;
    let merge_from = |start: [Arc<Manifest>; 2]| {
        merge(store, &start[0], project, &start[1]).map(|merged| Remerged { merged, start })
    };
    let Some(overlaps) = &record.overlaps else { return merge_from([base, tip.clone()]) };
    let last = LastMerge::load(store, overlaps)?;
    let [conflicts, mut clean] = [&overlaps.conflicts, &overlaps.clean]
        .map(|paths| paths.iter().filter_map(TreePath::new).collect::<BTreeSet<_>>());
    loop {
        let remerged = merge_from(last.rewind(conflicts.union(&clean), &base, tip)?.map(Arc::new))?;
        // If the user goes on from work that both sides have, that is no conflict.
        let count = clean.len();
        for conflict in &remerged.merged.conflicts {
            conflict.parents().chain([conflict.as_bytes()]).for_each(|path| _ = clean.remove(path));
            subtree(&remerged.start[1], conflict).for_each(|(path, _)| _ = clean.remove(path));
        }
        if clean.len() == count {
            return Ok(remerged);
        }
    }
}

struct LastMerge<'a> {
    store: &'a Store,
    old_base: Arc<Manifest>,
    old_copy: Arc<Manifest>,
    new_base: Arc<Manifest>,
    new_copy: Arc<Manifest>,
}

impl<'a> LastMerge<'a> {
    fn load(store: &'a Store, Overlaps { base, copy, .. }: &Overlaps) -> io::Result<Self> {
        Ok(Self {
            store,
            old_base: store.load(base.from)?,
            old_copy: store.load(copy.from)?,
            new_base: store.load(base.to)?,
            new_copy: store.load(copy.to)?,
        })
    }

    /// The base and the copy without this merge at these paths, as far as that keeps the agent's later work.
    fn rewind<'p>(
        &self,
        paths: impl Iterator<Item = &'p TreePath>,
        base: &Manifest,
        tip: &Manifest,
    ) -> io::Result<[Manifest; 2]> {
        let mut start = [base.clone(), tip.clone()];
        for path in paths.filter(|path| is_same_scope(base, &self.new_base, path)) {
            if start.iter().all(|manifest| manifest.has_room_for(path))
                && let Some(wanted) = self.unmerged(path, tip)?
            {
                start[0].settle(&restoring(base, &self.old_base, path));
                start[1].settle(&wanted);
            }
        }
        Ok(start)
    }

    /// The copy's entries for a path without this merge. `None` if the agent has worked on what it brought.
    fn unmerged(&self, path: &TreePath, tip: &Manifest) -> io::Result<Option<Entries>> {
        let Self { store, old_base, old_copy, new_base, new_copy } = self;
        if is_same_scope(tip, new_copy, path) {
            return Ok(Some(restoring(tip, old_copy, path)));
        } else if side_entries(new_copy, path).next().is_some() {
            let is_open = side_entries(tip, path).eq(side_entries(new_copy, path))
                && subtree(old_copy, path).eq(subtree(new_copy, path));
            return Ok(
                is_open.then(|| side_entries(tip, path).map(|(side, _)| (side.clone(), None)).collect())
            );
        }
        let Some((entry, false)) = merge_text(store, new_copy.get(path), tip.get(path), old_copy.get(path))?
        else {
            return Ok(None);
        };
        // The same merge must give the agent's file again, or it would take back how a conflict was resolved.
        let again = merge_text(store, old_base.get(path), Some(&entry), new_base.get(path))?;
        let is_exact = again.is_some_and(|(again, _)| is_same(Some(&again), tip.get(path)));
        Ok(is_exact.then(|| [(path.clone(), Some(entry))].into()))
    }
}

/// What gives a manifest the old one's entries for a path, its side file included.
fn restoring(manifest: &Manifest, old: &Manifest, path: &TreePath) -> Entries {
    let removed = scope(manifest, path).map(|(path, _)| (path.clone(), None));
    removed.chain(scope(old, path).map(|(path, entry)| (path.clone(), Some(entry.clone())))).collect()
}
