//! Changes that need a consent of their own.

use std::collections::HashSet;
use std::path::Path;

use pi_sbx_base::code_sources::CODE_SOURCES;
use pi_sbx_base::git::layout::{self, BACK_POINTER, COMMON_DIR, CONFIG_FILES, HOOKS};
use pi_sbx_base::paths::MAX_SYMLINKS;
use pi_sbx_tree::{Change, Entry, Manifest, Reason, TreePath};

use crate::compare::{folded, is_like_git};
use crate::git::host_files::named_code;
use crate::settings::Settings;

/// This many deleted files are a mass deletion, and so is half of a small project.
const MANY_DELETIONS: usize = 20;
const FEW_DELETIONS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// The file can run code on the host.
    Code,
    /// The symlink leads out of the project.
    Link,
    /// It is one of many files that are deleted or emptied.
    Deletion,
    /// The user has changed the file since the turn, or no checkpoint has its present content.
    Overwrite,
}

/// Whether it is a hook, a config or a pointer in a git directory, or stands in the place of one.
pub fn is_gits_code(path: &TreePath) -> bool {
    let names: Vec<_> = path.names().map(folded).skip_while(|name| name != ".git").collect();
    match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | [_, "refs" | "logs" | "objects", ..] => false,
        [_] | [_, "modules" | "worktrees"] => true,
        [.., HOOKS, _] => !layout::is_inactive_hook(path.as_path()),
        [.., name] => CONFIG_FILES.contains(&name) || [HOOKS, COMMON_DIR, BACK_POINTER].contains(&name),
    }
}

/// The paths of one tree from which the host takes code.
pub struct Code<'a> {
    manifest: &'a Manifest,
    /// Those that a setting or a symlink adds, as folded names.
    named: Vec<Vec<String>>,
}

fn folded_names(path: &TreePath) -> Vec<String> {
    path.names().map(folded).collect()
}

impl<'a> Code<'a> {
    pub fn new(root: &Path, settings: &Settings, manifest: &'a Manifest) -> Self {
        let named = named_code(root, settings.git_store.as_deref(), &settings.home);
        let named = named.iter().chain(&settings.code).filter_map(|path| TreePath::below(root, path));
        let mut code = Self {
            manifest,
            named: named.filter(|path| !path.is_root()).map(|path| folded_names(&path)).collect(),
        };
        let links = manifest.iter().filter(|(path, entry)| matches!(entry, Entry::Link(_)) && code.has(path));
        let targets: Vec<_> =
            links.filter_map(|(path, entry)| follow(manifest, path, entry)).take(MAX_SYMLINKS * 10).collect();
        code.named.extend(targets.iter().map(folded_names));
        code
    }

    /// A folder above such a path counts too, since a symlink there would lead elsewhere.
    fn has(&self, path: &TreePath) -> bool {
        let names = folded_names(path);
        let agree = |source: &mut dyn Iterator<Item = &str>, names: &[String]| {
            source.zip(names).all(|(one, other)| one.eq_ignore_ascii_case(other))
        };
        // Git takes any folder with these two for a repository.
        let has_sibling =
            |name| path.parent().join(name).is_some_and(|sibling| self.manifest.contains_key(&sibling));
        if is_like_git(path) {
            return is_gits_code(path);
        }
        (0..names.len())
            .any(|from| CODE_SOURCES.iter().any(|source| agree(&mut source.split('/'), &names[from..])))
            || self.named.iter().any(|source| agree(&mut source.iter().map(String::as_str), &names))
            || match names.last().map(String::as_str) {
                Some("head") => has_sibling("config") || has_sibling(COMMON_DIR),
                Some("config" | COMMON_DIR) => has_sibling("HEAD") || has_sibling("head"),
                _ => false,
            }
    }

    pub fn is_touched_by(&self, change: &Change) -> bool {
        // Even an empty `.pi/extensions` changes what Pi trusts.
        let is_in_pi = || change.path.parents().any(|parent| folded(parent) == ".pi");
        if change.is_of_folder() { change.old.is_none() && is_in_pi() } else { self.has(&change.path) }
    }
}

/// Where an entry at this path leads through the manifest's symlinks. `None` if that is outside, or cannot be told.
fn follow<'a>(manifest: &'a Manifest, path: &TreePath, entry: &'a Entry) -> Option<TreePath> {
    let (mut reached, mut entry, mut links, mut rest) = (path.clone(), Some(entry), 0, Vec::new());
    loop {
        if let Some(Entry::Link(target)) = entry {
            links += 1;
            if links > MAX_SYMLINKS || target.starts_with(b"/") {
                return None;
            }
            rest.extend(target.split(|byte| *byte == b'/').rev());
            reached = reached.parent();
        }
        let Some(name) = rest.pop() else { return Some(reached) };
        reached = reached.resolve(name)?;
        entry = manifest.get(&reached);
    }
}

/// Whether a change makes a symlink that leads out of the project, into `.git`, or to a hidden file.
pub fn leads_outside(manifest: &Manifest, change: &Change) -> bool {
    let Some(entry @ Entry::Link(target)) = &change.new else { return false };
    // Where `a/..` leads changes if `a` ever becomes a symlink.
    let mut later_names =
        target.split(|byte| *byte == b'/').skip_while(|name| matches!(*name, b"" | b"." | b".."));
    later_names.any(|name| name == b"..")
        || follow(manifest, &change.path, entry)
            .is_none_or(|real| is_like_git(&real) || manifest.why_uncovered(&real) == Some(Reason::Hidden))
}

/// The files that the changes delete or empty, if they are many. One whose content has only moved does not count.
pub fn mass_deletion<'a>(before: &Manifest, changes: &'a [Change]) -> Vec<&'a TreePath> {
    let content =
        |entry: &Option<Entry>| entry.as_ref().and_then(Entry::content).filter(|(_, size)| *size > 0);
    let written: HashSet<_> = changes.iter().filter_map(|change| content(&change.new)).collect();
    let is_deleted = |change: &&Change| {
        content(&change.old).is_some_and(|old| !written.contains(&old)) && content(&change.new).is_none()
    };
    let deleted: Vec<_> = changes.iter().filter(is_deleted).map(|change| &change.path).collect();
    let files = before.values().filter(|entry| entry.content().is_some()).count();
    let is_mass =
        deleted.len() >= MANY_DELETIONS || (deleted.len() > FEW_DELETIONS && deleted.len() * 2 >= files);
    if is_mass { deleted } else { Vec::new() }
}
