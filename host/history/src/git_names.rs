//! What a path's names mean to git.

use pi_sbx_base::git::layout::{self, BACK_POINTER, COMMON_DIR, CONFIG_FILES, HOOKS};
use pi_sbx_tree::TreePath;

/// A name as a file system that ignores case may take it. HFS+ also skips some characters, and NTFS drops a
/// stream's name and dots at the end.
pub fn folded(name: &[u8]) -> String {
    let is_skipped = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name: String = String::from_utf8_lossy(name).chars().filter(|c| !is_skipped(c)).collect();
    name.split(':').next().unwrap_or_default().trim_end_matches(['.', ' ']).to_uppercase().to_lowercase()
}

pub fn folded_names(path: &TreePath) -> Vec<String> {
    path.names().map(folded).collect()
}

/// Whether git, on any file system, could take a name on the path for `.git`.
pub fn is_like_git(path: &TreePath) -> bool {
    path.names().any(|name| matches!(folded(name).as_str(), ".git" | "git~1"))
}

pub fn is_in_git(path: &TreePath) -> bool {
    path.names().any(|name| name == b".git")
}

/// The outermost `.git` on the path.
pub fn git_dir_of(path: &TreePath) -> Option<TreePath> {
    let mut steps = path.parents().chain([path.as_bytes()]);
    steps.find(|step| *step == b".git" || step.ends_with(b"/.git")).and_then(TreePath::new)
}

/// Whether it is a loose object, a pack, or a pack's index.
pub fn is_object(path: &TreePath) -> bool {
    let mut names = path.names().rev();
    match [names.next(), names.next(), names.next()] {
        [Some(name), Some(b"pack"), Some(b"objects")] => name.ends_with(b".pack") || name.ends_with(b".idx"),
        [Some(name), Some([_, _]), Some(b"objects")] => name.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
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
