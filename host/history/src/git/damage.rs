//! Tells a gutted repository from one that git has worked in.

use std::io;

use memchr::memmem;
use pi_sbx_tree::{Change, Entry, Manifest, TreePath};

use crate::git_names::{git_dir_of, is_object};
use crate::store::Store;

/// The limit on a file that is read to decide.
const MAX_BYTES: u64 = 256 << 20;

/// Whether the changes in one `.git` took something from it, or from a submodule's, that git never takes.
pub fn is_gutted(store: &Store, before: &Manifest, after: &Manifest, changes: &[Change]) -> io::Result<bool> {
    let Some(top) =
        changes.iter().find(|change| change.old.is_some()).and_then(|change| git_dir_of(&change.path))
    else {
        return Ok(false);
    };
    if !after.get(&top).is_some_and(Entry::is_folder) {
        return Ok(true);
    }
    for (head, _) in before.inside(&top).filter(|(path, _)| path.name() == b"HEAD") {
        let git_dir = &head.parent();
        let (before, after) =
            (GitDir { store, manifest: before, git_dir }, GitDir { store, manifest: after, git_dir });
        let prefix = [git_dir.as_bytes(), b"/objects/"].concat();
        let from = &changes[changes.partition_point(|change| *change.path.as_bytes() < *prefix)..];
        let in_objects = &from[..from.partition_point(|change| change.path.as_bytes().starts_with(&prefix))];
        if before.has("objects") && has_lost(&before, &after, in_objects)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `changes` are those in its `objects`.
fn has_lost(before: &GitDir, after: &GitDir, changes: &[Change]) -> io::Result<bool> {
    let is_valid = |head: Vec<u8>| head.starts_with(b"ref: refs/") || object_id(&head).is_some();
    if ["objects", "refs", "index"].iter().any(|name| before.has(name) && !after.has(name))
        || (before.has_branches() && !after.has_branches())
        || (before.read(b"index")?.starts_with(b"DIRC") && !after.read(b"index")?.starts_with(b"DIRC"))
        || !is_valid(after.read(b"HEAD")?)
    {
        return Ok(true);
    }
    let content = |entry: &Option<Entry>| entry.as_ref().and_then(Entry::content);

    let objects = || changes.iter().filter(|change| is_object(&change.path));
    let is_pack = |change: &Change| change.path.name().ends_with(b".pack");
    // An object's name is its hash, so git never changes one, and removes one only when it packs.
    let is_altered = |change: &Change| {
        change.old.is_some() && change.new.is_some() && content(&change.old) != content(&change.new)
    };
    let has_removed = objects().any(|change| change.new.is_none());
    if objects().any(is_altered)
        || (has_removed && !objects().any(|change| change.old.is_none() && is_pack(change)))
    {
        return Ok(true);
    }
    match before.head_commit()?.filter(|_| has_removed) {
        Some(commit) => Ok(before.has_object(&commit)? && !after.has_object(&commit)?),
        None => Ok(before.head_commit()?.is_some()
            && after.head_commit()?.is_none()
            && before.read(b"HEAD")? == after.read(b"HEAD")?),
    }
}

/// The hexadecimal id with which a line starts.
fn object_id(line: &[u8]) -> Option<String> {
    let id = line.split(u8::is_ascii_whitespace).next().filter(|id| matches!(id.len(), 40 | 64))?;
    id.iter().all(u8::is_ascii_hexdigit).then(|| String::from_utf8_lossy(id).into())
}

struct GitDir<'a> {
    store: &'a Store,
    manifest: &'a Manifest,
    git_dir: &'a TreePath,
}

impl GitDir<'_> {
    fn has(&self, name: &str) -> bool {
        self.git_dir.join(name).is_some_and(|path| self.manifest.contains_key(&path))
    }

    fn files_in(&self, name: &str) -> impl Iterator<Item = &TreePath> {
        let inside = self.git_dir.join(name).into_iter().flat_map(|folder| self.manifest.inside(&folder));
        inside.filter(|(_, entry)| entry.content().is_some()).map(|(path, _)| path)
    }

    fn has_branches(&self) -> bool {
        self.has("packed-refs")
            || self.files_in("refs/heads").chain(self.files_in("reftable")).next().is_some()
    }

    /// Anything but a file is empty.
    fn read(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        let content = self.git_dir.join(name).and_then(|path| self.manifest.get(&path)?.content());
        content
            .filter(|(_, size)| *size <= MAX_BYTES)
            .map_or(Ok(Vec::new()), |(digest, _)| self.store.packs.get(&digest))
    }

    fn head_commit(&self) -> io::Result<Option<String>> {
        let head = self.read(b"HEAD")?;
        let Some(name) = head.strip_prefix(b"ref: ").map(<[u8]>::trim_ascii) else {
            return Ok(object_id(&head));
        };
        let (packed, ending) = (self.read(b"packed-refs")?, [b" ", name].concat());
        let line = packed.split(|byte| *byte == b'\n').find(|line| line.ends_with(&ending));
        Ok(object_id(&self.read(name)?).or(line.and_then(object_id)))
    }

    fn has_object(&self, id: &str) -> io::Result<bool> {
        let raw: Vec<_> =
            (0..id.len()).step_by(2).filter_map(|at| u8::from_str_radix(&id[at..at + 2], 16).ok()).collect();
        let mut is_found = self.has(&format!("objects/{}/{}", &id[..2], &id[2..]));
        for index in self.files_in("objects/pack").filter(|path| path.name().ends_with(b".idx")) {
            is_found = is_found
                || memmem::find(&self.read(index.after(self.git_dir).unwrap_or_default())?, &raw).is_some();
        }
        Ok(is_found)
    }
}
