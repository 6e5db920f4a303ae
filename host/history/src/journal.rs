//! Changes the project's files as a whole or not at all, also if the process is killed or the disk fills.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use pi_sbx_tree::{Care, Change, Folder, Manifest, check, write};

use crate::git_names::folded_names;
use crate::store::{Journal, Ledger, Outcome, Store, now, problem};

/// Makes the changes from one manifest to the other, if the files are as the first has them. `verify` can
/// refuse, with the ledger locked. `what` is such as "an apply".
pub fn commit(
    store: &Store,
    root: &Path,
    what: &str,
    (from, to): (&Manifest, &Manifest),
    outcome: Outcome,
    verify: impl FnOnce(&Ledger) -> io::Result<()>,
) -> io::Result<()> {
    let (changes, files) = (from.changes_to(to), store.save_span(from, to)?);
    // From here on the store may have the only copy of a file.
    store.packs.sync()?;
    let _lock = store.lock_ledger()?;
    let mut ledger = store.read()?;
    if ledger.journal.is_some() {
        return Err(problem("Another change of the project has just been cut off.", "Try again."));
    }
    verify(&ledger)?;
    if root.symlink_metadata().is_err() {
        fs::create_dir(root)?;
    }
    // Where case does not count, the new name of a renamed file is there already.

    let removed: HashSet<_> =
        changes.iter().filter(|each| each.new.is_none()).map(|each| folded_names(&each.path)).collect();
    let checked =
        changes.iter().filter(|each| each.old.is_some() || !removed.contains(&folded_names(&each.path)));
    if let Some(path) = check(&Folder::open(root)?, checked)? {
        let what = format!(
            "Nothing was changed, because {path} has changed since the question, or another file has its name in another case."
        );
        return Err(problem(what, "Run the command again."));
    }
    (ledger.journal, ledger.used_at) =
        (Some(Journal { what: what.into(), files, outcome: outcome.clone() }), now());
    store.write(&ledger, true)?;
    let written = make(store, root, &changes, Care::Strict);
    match &written {
        Ok(()) => ledger.take(outcome),
        Err(error) => roll_back(store, root, changes).map_err(|second| stuck(what, error, &second))?,
    }
    ledger.journal = None;
    store.write(&ledger, true)?;
    written.map_err(|error| io::Error::new(error.kind(), format!("{error}; all was rolled back")))
}

/// Finishes a change that was cut off, or else rolls it back. Returns what to tell the user.
pub fn recover(store: &Store, root: &Path) -> io::Result<Option<String>> {
    if store.read()?.journal.is_none() {
        return Ok(None);
    }
    // A live process holds this lock for as long as its journal is there.
    let _lock = store.lock_ledger()?;
    let mut ledger = store.read()?;
    let Some(Journal { what, files, outcome }) = ledger.journal.take() else { return Ok(None) };
    store.packs.refresh()?;
    let changes = store.load_changes(Some(files))?;
    let ending = match make(store, root, &changes, Care::Resume) {
        Ok(()) => {
            ledger.take(outcome);
            "It is now finished, but for files that have changed since.".into()
        }
        Err(error) => {
            roll_back(store, root, changes).map_err(|second| stuck(&what, &error, &second))?;
            format!("It could not be finished ({error}), and is now rolled back.")
        }
    };
    store.write(&ledger, true)?;
    Ok(Some(format!("pi-sbx was cut off during {what} in {}. {ending}", root.display())))
}

fn make(store: &Store, root: &Path, changes: &[Change], care: Care) -> io::Result<()> {
    write(&Folder::open(root)?, changes, &store.packs, care).map(drop)
}

fn roll_back(store: &Store, root: &Path, changes: Vec<Change>) -> io::Result<()> {
    let mut reversed: Vec<_> = changes.into_iter().map(Change::reversed).collect();
    reversed.iter_mut().for_each(|change| _ = change.new.take_if(|entry| !entry.can_be_written()));
    make(store, root, &reversed, Care::Resume)
}

fn stuck(what: &str, first: &io::Error, second: &io::Error) -> io::Error {
    problem(
        format!(
            "The project is in the middle of {what}, which can be neither finished ({first}) nor rolled back ({second}). No file is lost."
        ),
        "Remove the cause. The next start of Pi, or `pi-sbx diff`, then completes it.",
    )
}
