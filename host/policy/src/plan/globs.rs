//! A policy's paths as rules, and the names that match them now.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRule};

use pi_sbx_base::Problem;
use pi_sbx_base::paths::{expand_home, normalize};

pub const SPECIAL: [char; 4] = ['*', '?', '[', '{'];
const MAX_ENTRIES: usize = 2_000_000;
/// The limit on matches, each of which becomes a mount.
pub const MAX_MATCHES: usize = 2000;

pub fn literal(effect: Effect, path: &Path, reason: &str) -> Matcher {
    let rule = PathRule { effect, base: SandboxPath::new(path), glob: None, reason: reason.into() };
    Matcher::new(rule).expect("only a glob can be wrong")
}

/// The absolute path that an entry names. A relative one starts from `workspace`.
pub fn absolute(text: &str, workspace: &Path, home: &Path) -> PathBuf {
    normalize(&workspace.join(expand_home(text, home)))
}

/// The rules that an entry stands for. One that looks like a glob and is also a name, as `app/[id]` can be, is both.
pub fn rules(
    effect: Effect,
    text: &str,
    workspace: &Path,
    home: &Path,
    reason: &str,
) -> Result<Vec<Matcher>, Problem> {
    let text = text
        .trim_end_matches('/')
        .strip_suffix("/**")
        .map_or(text, |rest| if rest.is_empty() { "/" } else { rest });
    let whole = absolute(text, workspace, home);
    let Some(special) = text.find(SPECIAL) else {
        return Ok(vec![literal(effect, &whole, reason)]);
    };
    let (base, glob) = text.split_at(text[..special].rfind('/').map_or(0, |slash| slash + 1));
    let (base, glob) =
        (SandboxPath::new(absolute(base, workspace, home)), Some(glob.trim_end_matches('/').into()));
    let matcher = Matcher::new(PathRule { effect, base, glob, reason: reason.into() })
        .map_err(|error| Problem::new(format!("The policy has an {error}."), "Correct it.").permanent())?;
    let exists = whole.symlink_metadata().is_ok();
    Ok([matcher].into_iter().chain(exists.then(|| literal(effect, &whole, reason))).collect())
}

/// The matches of these globs under `root`, each with its glob's index, in one walk that follows no symlink.
///
/// For a denial, a folder of the user's that cannot be listed counts as a match. The sandbox could
/// otherwise hide a match by removing the folder's permissions, and restore them later.
pub fn expand(root: &Path, globs: &[&Matcher]) -> Result<Vec<(PathBuf, usize)>, Problem> {
    expand_visiting(root, globs, &mut |_| {})
}

/// The same, and calls `visit` for each folder before it is listed.
pub fn expand_visiting(
    root: &Path,
    globs: &[&Matcher],
    visit: &mut dyn FnMut(&Path),
) -> Result<Vec<(PathBuf, usize)>, Problem> {
    let too_broad = |what: String| {
        let what = format!("The policy's globs {what} under {}.", root.display());
        Problem::new(what, "Narrow them, or name whole folders.").permanent()
    };
    let (mut matches, mut folders, mut entries) = (Vec::new(), vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        let live: Vec<_> = (0..globs.len()).filter(|&index| may_match_in(globs[index], &folder)).collect();
        if live.is_empty() {
            continue;
        }
        visit(&folder);
        let Ok(listing) = fs::read_dir(folder.join(".")) else {
            let is_own = folder
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw());
            let denials =
                live.iter().filter(|&&index| is_own && globs[index].rule.effect != Effect::AllowRead);
            matches.extend(denials.map(|&index| (folder.clone(), index)));
            continue;
        };
        for entry in listing.flatten() {
            let path = folder.join(entry.file_name());
            matches.extend(
                live.iter().filter(|&&index| globs[index].names(&path)).map(|&index| (path.clone(), index)),
            );
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            }
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(too_broad(format!("would have to look at over {MAX_ENTRIES} files")));
            } else if matches.len() > MAX_MATCHES {
                return Err(too_broad(format!("match over {MAX_MATCHES} names")));
            }
        }
    }
    Ok(matches)
}

pub fn may_match_in(matcher: &Matcher, folder: &Path) -> bool {
    let (base, glob) = (matcher.rule.base.as_path(), matcher.rule.glob.as_deref().unwrap_or_default());
    // Installers replace these folders whole, which a mount in them would stop halfway.
    if matcher.rule.effect == Effect::DenyWrite && matcher.packages_around(&folder.join("*")).is_some() {
        return false;
    }
    match folder.strip_prefix(base) {
        Ok(below) => glob.contains("**") || below.components().count() < glob.split('/').count(),
        Err(_) => base.starts_with(folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_expand_as_their_writers_expect() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("odd [name]");
        for file in ["a.pem", "sub/b.pem", "sub/deep/c.pem", "app/[id]/x"] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), "").unwrap();
        }
        std::os::unix::fs::symlink("sub", root.join("link")).unwrap();
        for (text, expected) in [
            ("*.pem", &["a.pem"][..]),
            ("./**/*.pem", &["a.pem", "sub/b.pem", "sub/deep/c.pem"]),
            ("*/*.{pem,key}", &["sub/b.pem"]),
            ("**/deep/**", &["sub/deep"]),
            ("sub/**", &["sub"]),
            ("~/*.pem", &["sub/b.pem"]),
            ("app/[id]/", &["app/[id]"]),
        ] {
            let rules = rules(Effect::DenyRead, text, &root, &root.join("sub"), "").unwrap();
            let (globs, names): (Vec<_>, Vec<_>) = rules.iter().partition(|each| each.rule.glob.is_some());
            let mut found: Vec<_> =
                expand(&root, &globs).unwrap().into_iter().map(|(path, _)| path).collect();
            found.extend(names.iter().map(|each| each.rule.base.as_path().to_owned()));
            found.sort();
            assert_eq!(found, expected.iter().map(|name| root.join(name)).collect::<Vec<_>>(), "{text}");
        }
    }
}
