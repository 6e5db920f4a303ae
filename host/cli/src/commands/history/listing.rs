//! Changes and turns in words. All of it is safe to print.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{SystemTime, UNIX_EPOCH};

use pi_sbx_base::text::{listed, printable, short_command};
use pi_sbx_history::{Change, Held, Reason, Review, TreePath, Turn, git_dir_of, is_gits_code};

/// The limit on the files that a question lists. The diff has them all.
const MAX_LINES: usize = 200;
pub const MAX_NAMED: usize = 20;

pub fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None => format!("{number} {noun}s"),
    }
}

pub fn name(path: &TreePath) -> String {
    printable(&path.to_string())
}

pub fn names<'a>(paths: impl IntoIterator<Item = &'a TreePath>) -> String {
    listed(&paths.into_iter().map(name).collect::<Vec<_>>(), MAX_NAMED)
}

/// A line for each file. A repository is one line, and a folder has none if its files have.
pub fn rows(changes: &[Change]) -> Vec<(&'static str, String)> {
    let parents: BTreeSet<_> = changes.iter().flat_map(|change| change.path.parents()).collect();
    let (mut rows, mut repositories) = (Vec::new(), BTreeMap::new());
    for change in changes {
        let verb = match (&change.old, &change.new) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "change",
        };
        match git_dir_of(&change.path).filter(|_| !is_gits_code(&change.path) || change.is_of_folder()) {
            Some(git_dir) => {
                _ = repositories.entry(git_dir.clone()).or_insert(if git_dir == change.path {
                    verb
                } else {
                    "repair"
                })
            }
            None if !change.is_of_folder() => rows.push((verb, name(&change.path))),
            None if verb != "change" && parents.contains(change.path.as_bytes()) => {}
            None => rows.push((verb, format!("{}/", name(&change.path)))),
        }
    }
    let repositories = repositories.into_iter().map(|(git_dir, verb)| (verb, format!("{}/", name(&git_dir))));
    repositories.chain(rows).collect()
}

pub fn lines(changes: &[Change]) -> String {
    let rows = rows(changes);
    let mut lines: Vec<_> =
        rows.iter().take(MAX_LINES).map(|(verb, path)| format!("  {verb}  {path}")).collect();
    lines.extend(
        rows.len()
            .checked_sub(MAX_LINES + 1)
            .map(|more| format!("  and {} more, which the diff shows", more + 1)),
    );
    lines.join("\n")
}

/// The changed paths in one line.
pub fn summary(changes: &[Change], limit: usize) -> String {
    let describe = |(verb, path)| if verb == "delete" { format!("{path} (deleted)") } else { path };
    listed(&rows(changes).into_iter().map(describe).collect::<Vec<_>>(), limit)
}

pub fn ago(time: u64) -> String {
    let seconds =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().saturating_sub(time);
    let units = [(86_400, "d"), (3600, "h"), (60, "min")].into_iter();
    units
        .map(|(size, unit)| (seconds / size, unit))
        .find(|(number, _)| *number > 0)
        .map_or("just now".into(), |(number, unit)| format!("{number} {unit} ago"))
}

pub fn turn(turn: &Turn) -> String {
    let what = match turn.label.as_str() {
        label if turn.is_apply() => label.into(),
        "" => "a turn that was cut off".into(),
        label => format!("\"{}\"", short_command(label)),
    };
    format!("{what} ({})", ago(turn.time))
}

/// What turns did to paths that no checkpoint covers.
pub fn uncovered(paths: &[(TreePath, Reason)]) -> Option<String> {
    let describe = |(path, reason): &(TreePath, Reason)| {
        let why = match reason {
            Reason::Ignored => "ignored, deleted",
            Reason::Hidden => "hidden by the policy, deleted",
            Reason::TooLarge { .. } => "over checkpoints.maxFileSize",
            Reason::Git => "too large, deleted",
            Reason::Unreadable | Reason::Outside => "unreadable, or past a limit",
        };
        format!("{} ({why})", name(path))
    };
    let described: Vec<_> = paths.iter().map(describe).collect();
    (!paths.is_empty())
        .then(|| format!("Changed, and not covered by a checkpoint: {}.", listed(&described, MAX_NAMED)))
}

/// A line for each reason for which changes stay in the copy.
pub fn held(review: &Review) -> Vec<String> {
    let mut groups: BTreeMap<&Held, Vec<Change>> = BTreeMap::new();
    review.held.iter().for_each(|(held, change)| groups.entry(held).or_default().push(change.clone()));
    let line = |(held, changes): (&Held, Vec<Change>)| {
        let why = match held {
            Held::Conflict => "they conflict with your changes. Ask the agent to resolve that".into(),
            Held::Refused(reason) => printable(reason),
            Held::Occupied => {
                "the project has an ignored or hidden file there, or something else in the way".into()
            }
            Held::Uncovered => "they are unreadable, too deep, or over checkpoints.maxFileSize".into(),
            Held::Moved => "they have moved to a path that is not applied. Name them to delete them".into(),
            Held::LikeGit => "a file system could take their names for .git".into(),
        };
        let paths = changes.iter().map(|change| &change.path);
        format!("Not applied, because {why}: {}.", names(paths))
    };
    let partial = "Not applied, because the copy is over the limits: its new files. Have what is generated removed or ignored.";
    groups.into_iter().map(line).chain(review.is_partial.then(|| partial.into())).collect()
}
