//! Takes from a git directory that the sandbox has made all that the host's git would run.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use pi_sbx_base::git::layout::{self, COMMON_DIR, CONFIG_FILES, HOOKS, SET_ASIDE};
use pi_sbx_base::git::settings::{self, Change, Settings};
use pi_sbx_policy::git_keys::{self, Known, Verdict};
use pi_sbx_workspace::CheckedWrite;
use rustix::fs::{AtFlags, CWD, FileType, Mode, mkdirat, renameat, statat};

use super::host_config;
use crate::local::inside::{name_of, open_without_symlinks, replace_file};

const CONFIG: &str = CONFIG_FILES[0];

#[derive(Default)]
pub struct Findings {
    /// The files that have been renamed so that git does not use them.
    pub set_aside: Vec<PathBuf>,
    /// The config, if it has been cut down to what every clone has. The rest can then pass as any change does.
    pub reduced: Option<CheckedWrite>,
}

/// `is_first` gives the config a new file in any case, which no process has open and no other name leads to.
pub fn check_submodule(git_dir: &Path, is_first: bool) -> io::Result<Findings> {
    let folder = open_without_symlinks(CWD, git_dir)?;
    let kind = |name: &str| {
        statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|it| FileType::from_raw_mode(it.st_mode))
    };
    let mut findings = Findings::default();
    let file = git_dir.join(CONFIG);
    let text = host_config::read(&file).ok();
    let reduced = text.as_deref().and_then(|text| reduce(git_dir, text));
    for (name, is_unwanted) in [
        (CONFIG, reduced.is_none() || text.as_deref().is_some_and(|text| has_unlisted_keys(git_dir, text))),
        (CONFIG_FILES[1], true),
        (COMMON_DIR, true),
        (HOOKS, kind(HOOKS) != Some(FileType::Directory)),
    ] {
        if is_unwanted && kind(name).is_some() {
            set_aside(&folder, name.as_ref())?;
            findings.set_aside.push(git_dir.join(name));
        }
    }
    if is_first || reduced.is_none() || reduced != text {
        let before = text.filter(|_| reduced.is_some()).unwrap_or_default();
        let after = reduced.unwrap_or_default();
        replace_file(&folder, CONFIG.as_ref(), &after)?;
        findings.reduced = Some(CheckedWrite { file, before, after });
    }
    mkdirat(&folder, HOOKS, Mode::from_raw_mode(0o777)).ok();
    let hooks = open_without_symlinks(&folder, HOOKS.as_ref())?;
    for entry in fs::read_dir(name_of(&hooks))? {
        let name = PathBuf::from(entry?.file_name());
        if !layout::is_inactive_hook(&name) {
            set_aside(&hooks, &name)?;
            findings.set_aside.push(git_dir.join(HOOKS).join(name));
        }
    }
    Ok(findings)
}

/// Sets a `config.worktree` aside, unless it has only the switches of a sparse checkout. Returns whether it did.
pub fn check_worktree_config(git_dir: &Path) -> io::Result<bool> {
    let text = host_config::read(&git_dir.join(CONFIG_FILES[1])).ok();
    let entries =
        text.and_then(|text| Settings::parse(&text)).map(|all| all.changes_since(&Settings::default()));
    if entries.is_some_and(|entries| entries.iter().all(git_keys::is_written_by_sparse_checkout)) {
        return Ok(false);
    }
    set_aside(&open_without_symlinks(CWD, git_dir)?, CONFIG_FILES[1].as_ref())?;
    Ok(true)
}

fn set_aside(folder: &OwnedFd, name: &Path) -> io::Result<()> {
    Ok(renameat(folder, name, folder, name.with_added_extension(SET_ASIDE))?)
}

/// It is written anew, so none of the sandbox's own text remains.
fn reduce(git_dir: &Path, text: &[u8]) -> Option<Vec<u8>> {
    let mut entries = Settings::parse(text)?.changes_since(&Settings::default());
    entries.retain(|entry| is_in_every_clone(git_dir, entry));
    settings::apply(b"", &entries)
}

fn is_in_every_clone(git_dir: &Path, entry: &Change) -> bool {
    git_keys::is_written_by_clone(entry) || host_config::is_own_worktree(git_dir, entry)
}

/// Such a file is kept under another name, since the user may have made it while a job ran.
fn has_unlisted_keys(git_dir: &Path, text: &[u8]) -> bool {
    let known = Known { settings: &Settings::default(), removed_urls: &BTreeSet::new() };
    let entries = Settings::parse(text).unwrap_or_default().changes_since(known.settings);
    entries
        .iter()
        .any(|entry| !is_in_every_clone(git_dir, entry) && git_keys::judge(entry, &known) == Verdict::Stays)
}
