//! Changes as a unified diff, drawn from the store. The text cannot drive a terminal.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;
use std::time::Duration;

use pi_sbx_base::text::printable;
use pi_sbx_tree::{Change, Entry, TreePath};
use similar::TextDiff;

use crate::git_names::{git_dir_of, is_gits_code};
use crate::store::Store;

/// The limit on one command's diff. Files past it are only named.
pub const MAX_BYTES: usize = 8 << 20;
/// The limit on a file that is compared or merged by lines.
const MAX_TEXT_BYTES: u64 = 4 << 20;
/// After it, a diff is still right, but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

/// A file's content, or a symlink's target. `None` if it is binary or too large. Nothing at all is empty.
pub fn text_of(store: &Store, entry: Option<&Entry>) -> io::Result<Option<Vec<u8>>> {
    Ok(match entry {
        Some(Entry::File { digest, size: ..=MAX_TEXT_BYTES, .. }) => {
            Some(store.packs.get(digest)?).filter(|bytes| !bytes.contains(&0))
        }
        Some(Entry::File { .. } | Entry::Uncovered(_)) => None,
        Some(Entry::Link(target)) => Some(target.to_vec()),
        _ => Some(Vec::new()),
    })
}

/// `room` is what is left of [`MAX_BYTES`].
pub fn render(store: &Store, changes: &[Change], room: &mut usize) -> io::Result<String> {
    let (mut text, mut repositories) = (String::new(), BTreeMap::<TreePath, usize>::new());
    for (at, change) in changes.iter().enumerate() {
        let is_implied = change.is_of_folder()
            && (change.old.is_none() || change.new.is_none())
            && changes[at + 1..].binary_search_by(|other| inside_order(&other.path, &change.path)).is_ok();
        match git_dir_of(&change.path).filter(|_| !is_gits_code(&change.path) || change.is_of_folder()) {
            Some(git_dir) => *repositories.entry(git_dir).or_default() += 1,
            None if is_implied => {}
            None => {
                let start = text.len();
                render_one(store, change, *room, &mut text)?;
                *room = room.saturating_sub(text.len() - start);
            }
        }
    }
    for (git_dir, count) in repositories {
        writeln!(
            text,
            "# {count} of git's own files in {} were added, changed or removed.",
            shown(git_dir.as_bytes())
        )
        .ok();
    }
    Ok(text)
}

/// How a path sorts against all those in a folder.
fn inside_order(path: &TreePath, folder: &TreePath) -> std::cmp::Ordering {
    let prefix = [folder.as_bytes(), b"/"].concat();
    path.as_bytes().iter().take(prefix.len()).cmp(&prefix)
}

fn render_one(
    store: &Store,
    Change { path, old, new }: &Change,
    room: usize,
    text: &mut String,
) -> io::Result<()> {
    let name = printable(&path.to_string());
    writeln!(text, "diff --git a/{name} b/{name}").ok();
    match (old.as_ref().map(mode), new.as_ref().map(mode)) {
        (None, Some(new)) => writeln!(text, "new file mode {new}"),
        (Some(old), None) => writeln!(text, "deleted file mode {old}"),
        (Some(old), Some(new)) if old != new => writeln!(text, "old mode {old}\nnew mode {new}"),
        _ => Ok(()),
    }
    .ok();
    let [old_content, new_content] = [old, new].map(|entry| entry.as_ref().and_then(Entry::content));
    if old_content.is_some() && old_content == new_content {
        return Ok(());
    } else if room == 0 {
        writeln!(text, "# Not shown: the diff is over {} MiB. Name this path to see it.", MAX_BYTES >> 20)
            .ok();
        return Ok(());
    }
    let Some((before, after)) = text_of(store, old.as_ref())?.zip(text_of(store, new.as_ref())?) else {
        writeln!(text, "# Not shown: it is binary, or over {} MiB.", MAX_TEXT_BYTES >> 20).ok();
        return Ok(());
    };
    // Only a line feed ends a line, as for git.
    let [before, after] =
        [&before, &after].map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_slices(&before, &after);
    for (index, hunk) in diff.unified_diff().iter_hunks().enumerate() {
        let side = |entry: &Option<Entry>, letter| {
            entry.as_ref().map_or("/dev/null".into(), |_| format!("{letter}/{name}"))
        };
        if index == 0 {
            writeln!(text, "--- {}\n+++ {}", side(old, 'a'), side(new, 'b')).ok();
        }
        writeln!(text, "{}", hunk.header()).ok();
        for line in hunk.iter_changes() {
            let content = line.value().strip_suffix(b"\n");
            writeln!(text, "{}{}", line.tag(), shown(content.unwrap_or(line.value()))).ok();
            text.extend(content.is_none().then_some("\\ No newline at end of file\n"));
        }
    }
    Ok(())
}

fn mode(entry: &Entry) -> String {
    match entry {
        Entry::File { mode, .. } => format!("10{mode:04o}"),
        Entry::Folder { mode } => format!("04{mode:04o} (a folder)"),
        Entry::Link(_) => "120000".into(),
        Entry::Special => "010000 (a pipe, a socket or a device)".into(),
        Entry::Uncovered(_) => "unknown (not covered)".into(),
    }
}

/// Tabs stay. Other control characters, and bytes that are not UTF-8, are spelled out.
fn shown(line: &[u8]) -> String {
    let chunk = |chunk: std::str::Utf8Chunk| {
        let parts: Vec<_> = chunk.valid().split('\t').map(printable).collect();
        format!("{}{}", parts.join("\t"), chunk.invalid().escape_ascii())
    };
    line.utf8_chunks().map(chunk).collect()
}
