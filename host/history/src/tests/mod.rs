//! The history on real folders. `tests/undo.test.ts` and `tests/copies.test.ts` drive it through Pi.

mod copies;
mod hostile;
mod laws;
mod leaks;
mod store;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Direction, History, Preview, Risk, Steps};

const COPY: &str = "0123abcd";
const EVERY_CONSENT: [Risk; 5] = [Risk::Moved, Risk::Code, Risk::Link, Risk::Deletion, Risk::Overwrite];

/// Each path with its kind, its mode and its content. It is read without the code under test.
type Tree = BTreeMap<PathBuf, (char, u32, Vec<u8>)>;

fn tree(root: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|each| each.unwrap().path()) {
            let found = path.symlink_metadata().unwrap();
            let mode = found.permissions().mode() & 0o7777;
            let entry = match path.read_link() {
                Ok(target) => ('l', 0, target.into_os_string().into_encoded_bytes()),
                Err(_) if found.is_dir() => ('d', mode, Vec::new()),
                Err(_) => ('f', mode, fs::read(&path).unwrap()),
            };
            tree.insert(path.strip_prefix(root).unwrap().into(), entry);
            folders.extend(found.is_dir().then_some(path));
        }
    }
    tree
}

fn write(root: &Path, name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
    fs::write(root.join(name), content).unwrap();
}

struct Scene {
    folder: TempDir,
    root: PathBuf,
    history: History,
}

impl Scene {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        Self {
            history: History::new(&folder.path().join("stores"), root.clone(), "one".into()),
            folder,
            root,
        }
    }

    /// Another process's view of the same project.
    fn other(&self) -> History {
        History::new(&self.folder.path().join("stores"), self.root.clone(), "other".into())
    }

    fn turn(&mut self, work: impl FnOnce(&Path)) {
        self.history.begin_turn(true).unwrap();
        work(&self.root);
        self.history.end_turn("a turn".into(), None).unwrap();
    }

    /// Returns the copy's folder.
    fn make_copy(&mut self) -> PathBuf {
        self.history.hold_copy(COPY).unwrap();
        let folder = self.history.place_on_host().unwrap();
        self.history.attach("local".into(), None).unwrap();
        folder
    }
}

/// Returns how many turns it took, and what it did.
fn reverse(
    history: &mut History,
    direction: Direction,
    turns: usize,
    consents: &[Risk],
) -> Option<(usize, Preview)> {
    let reversal = history.plan_reversal(&Steps::Last(direction, turns)).unwrap()?;
    let preview = history.preview(&reversal, consents);
    history.reverse(&reversal, &preview, String::new()).unwrap();
    Some((reversal.turns().count(), preview))
}

/// Returns whether it changed anything.
fn apply(history: &mut History, consents: &[Risk]) -> bool {
    let review = history.review(&[]).unwrap();
    let result = review.result(consents);
    let has_changes = result != *review.project;
    if has_changes {
        history.apply(&review, &result).unwrap();
    }
    has_changes
}
