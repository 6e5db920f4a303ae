//! Which paths of a project can run code on the host: the known names, and all that they lead to.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::code_sources::CODE_SOURCES;
use pi_sbx_base::git::layout::COMMON_DIR;

use pi_sbx_base::paths::{MAX_SYMLINKS, ResolvedPath, normalize};
use pi_sbx_tree::{Change, Entry, Manifest, TreePath};

use crate::git::host_files::{git_dir, named_code};
use crate::git_names::{folded, folded_names, is_gits_code, is_like_git};
use crate::settings::Settings;

/// The limits on repositories, and on the names that are searched for symlinks. Past one, every path counts as code.
const MAX_REPOSITORIES: usize = 2000;
const MAX_SEARCHED: usize = 200_000;

pub struct Code<'a> {
    root: &'a Path,
    manifest: &'a Manifest,
    /// The paths that a setting or a symlink adds, as folded names. An empty one is the whole project.
    named: HashSet<Vec<String>>,
    /// The folders above those.
    above_named: HashSet<Vec<String>>,
}

impl<'a> Code<'a> {
    pub fn new(root: &'a Path, settings: &Settings, manifest: &'a Manifest) -> Self {
        let mut code = Self { root, manifest, named: HashSet::new(), above_named: HashSet::new() };
        settings.code.iter().for_each(|path| _ = code.add(path));
        if !(code.sources(settings).is_some_and(|sources| code.follow_on_disk(sources))
            && code.follow_in_manifest())
        {
            code.add(root);
        }
        code
    }

    /// The known names at the top, and what each repository in the project names. `None` at a limit.
    fn sources(&self, settings: &Settings) -> Option<Vec<PathBuf>> {
        let nested = self.manifest.keys().filter(|path| path.name() == b".git" && !path.parent().is_root());
        let mut sources: Vec<_> = CODE_SOURCES.iter().map(|name| self.root.join(name)).collect();
        let trees: Vec<_> =
            nested.map(|path| self.root.join(path.parent().as_path())).chain([self.root.into()]).collect();
        if trees.len() > MAX_REPOSITORIES {
            return None;
        }
        for tree in trees {
            let git_dir = git_dir(&tree, self.root, settings.git_store.as_deref());
            sources.extend(named_code(&tree, git_dir.as_deref(), &settings.home)?);
        }
        Some(sources)
    }

    /// Returns whether the path is in the project, and new.
    fn add(&mut self, path: &Path) -> bool {
        let Some(names) = TreePath::below(self.root, path).map(|path| folded_names(&path)) else {
            return false;
        };
        self.above_named.extend((1..names.len()).map(|length| names[..length].to_vec()));
        self.named.insert(names)
    }

    /// Adds where these paths, and the symlinks in them, lead now. A manifest lacks those in `.git` and the
    /// ignored ones. Returns false at the limit.
    fn follow_on_disk(&mut self, mut pending: Vec<PathBuf>) -> bool {
        let (mut visited, mut searched) = (HashSet::new(), 0);
        while let Some(path) = pending.pop() {
            let ResolvedPath { real, symlinks } = ResolvedPath::new(&path);
            symlinks.iter().map(|(symlink, _)| symlink).chain([&real]).for_each(|path| _ = self.add(path));
            let is_near = real.starts_with(self.root) || symlinks.is_empty();
            let mut folders = Vec::from_iter(is_near.then_some(real));
            while let Some(folder) = folders.pop() {
                let listed = visited.insert(folder.clone()).then(|| fs::read_dir(folder).ok()).flatten();
                for each in listed.into_iter().flatten().flatten() {
                    searched += 1;
                    match each.file_type() {
                        _ if searched > MAX_SEARCHED => return false,
                        Ok(kind) if kind.is_symlink() => pending.push(each.path()),
                        Ok(kind) if kind.is_dir() => folders.push(each.path()),
                        _ => {}
                    }
                }
            }
        }
        true
    }

    /// The same for the manifest's symlinks, which need not be on the disk yet.
    fn follow_in_manifest(&mut self) -> bool {
        let (manifest, root) = (self.manifest, self.root);
        for _ in 0..MAX_SYMLINKS {
            let mut has_grown = false;
            for (path, entry) in manifest.iter() {
                if let Entry::Link(target) = entry
                    && self.has(path)
                {
                    has_grown |= self
                        .add(&normalize(&root.join(path.parent().as_path()).join(OsStr::from_bytes(target))));
                }
            }
            if !has_grown {
                return true;
            }
        }
        false
    }

    /// A folder above such a path counts too, since a symlink there would lead elsewhere.
    fn has(&self, path: &TreePath) -> bool {
        if is_like_git(path) {
            return is_gits_code(path);
        }
        let names = folded_names(path);
        let starts_source = |names: &[String]| {
            CODE_SOURCES.iter().any(|source| {
                source.split('/').zip(names).all(|(one, other)| one.eq_ignore_ascii_case(other))
            })
        };
        let has_sibling =
            |name| path.parent().join(name).is_some_and(|sibling| self.manifest.contains_key(&sibling));
        (0..names.len()).any(|from| starts_source(&names[from..]))
            || (0..=names.len()).any(|length| self.named.contains(&names[..length]))
            || self.above_named.contains(&names)
            // Git takes any folder with these two for a repository.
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
