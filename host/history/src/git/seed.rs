//! Gives a copy repositories of its own: the project's history and index, with no hook, remote or credential.

use std::io;
use std::path::Path;
use std::sync::Arc;

use pi_sbx_base::git::config::Config;
use pi_sbx_base::git::layout::{self, COMMON_DIR};
use pi_sbx_base::paths::canonical;
use pi_sbx_tree::{Entry, Manifest, ScanOptions, Scanner, TreePath};

use super::host_files::{git_dir, is_of_project, user_configs};
use crate::settings::Settings;
use crate::store::Store;

/// What is taken from the git directory that worktrees share, and from a worktree's own, by its path's start.
/// The other reflogs can have a URL with a token.
const SHARED: [&str; 7] =
    ["objects", "refs", "reftable", "packed-refs", "shallow", "info", "logs/refs/stash"];
const OWN: [&str; 3] = ["HEAD", "index", "sharedindex."];
const KEYS: [(&str, &str); 9] = [
    ("core", "repositoryformatversion"),
    ("core", "filemode"),
    ("core", "autocrlf"),
    ("core", "eol"),
    ("core", "sparsecheckout"),
    ("extensions", "objectformat"),
    ("extensions", "refstorage"),
    ("user", "name"),
    ("user", "email"),
];

pub struct Seed<'a> {
    pub store: &'a Store,
    pub root: &'a Path,
    pub settings: &'a Settings,
    /// Whether the copy's git lacks the user's own configuration, and so their name.
    pub needs_identity: bool,
}

impl Seed<'_> {
    /// Adds a `.git` folder for the project's `.git` at this path, also if that is a pointer.
    pub fn add(&self, dot_git: &TreePath, max_bytes: u64, copy: &mut Manifest) -> io::Result<()> {
        let git_store = self.settings.git_store.as_deref();
        let foreign = || io::Error::other("it leads to no repository of the project");
        let own =
            git_dir(&self.root.join(dot_git.parent().as_path()), self.root, git_store).ok_or_else(foreign)?;
        let shared = layout::read_pointer(&own.join(COMMON_DIR))
            .map_or(own.clone(), |common| canonical(&own.join(common)));
        if !is_of_project(&shared, self.root, git_store) {
            return Err(foreign());
        }
        let mut entries = Vec::new();
        for (folder, names) in [(&shared, &SHARED[..]), (&own, &OWN[..])] {
            let hidden = |path: &TreePath| {
                !names.iter().any(|name| {
                    path.as_bytes().starts_with(name.as_bytes())
                        || Path::new(name).starts_with(path.as_path())
                }) || path.name().ends_with(b".lock")
                    || (self.settings.is_hidden)(folder, path)
            };
            let options = ScanOptions { is_git_dir: true, max_bytes, ..ScanOptions::default() };
            let found =
                Scanner::default().scan(folder, &Arc::default(), &options, &hidden, &self.store.packs)?;
            let kept = found.iter().filter(|(_, entry)| entry.is_folder() || entry.content().is_some());
            entries.extend(kept.map(|(path, entry)| (dot_git.join(path.as_bytes()), entry.clone())));
        }
        let config = self.config(&shared.join("config"));
        let config = Entry::File {
            mode: 0o644,
            size: config.len() as u64,
            digest: self.store.packs.put(config.as_bytes())?,
        };
        for (path, entry) in entries.into_iter().chain([(dot_git.join("config"), config)]) {
            path.into_iter().for_each(|path| copy.insert_with_parents(path, entry.clone()));
        }
        Ok(())
    }

    fn config(&self, file: &Path) -> String {
        let users = user_configs(&self.settings.home).filter(|_| self.needs_identity);
        // A submodule needs no URL to count as set up then.
        let mut text = String::from("[submodule]\n\tactive = .\n");
        for config in users.chain(Config::read(file)) {
            for entry in config.entries().filter(|entry| entry.subsection.is_none()) {
                if let Some((section, key)) = KEYS.iter().find(|(section, key)| entry.is(section, key)) {
                    let value =
                        if entry.has_value { String::from_utf8_lossy(&entry.value) } else { "true".into() };
                    let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                    text += &format!("[{section}]\n\t{key} = \"{value}\"\n");
                }
            }
        }
        text
    }
}
