//! Which ignore files apply to a path, and which of them wins, as in rg and fd.
//!
//! The kinds rank: grep's glob, the program's own file, `.ignore`, `.gitignore`, the repository's
//! `info/exclude`, git's global file, fd's global file. Within a kind the nearest folder wins.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{env, fs, iter};

use ignore::gitignore::{Gitignore, GitignoreBuilder, gitconfig_excludes_path};
use ignore::overrides::Override;
use pi_sbx_protocol::limits;
use rustix::fs::{CWD, OFlags};

use crate::js;
use crate::tools::files::{self, Entries, path_of};
use crate::tools::refresh::CacheRefresher;

/// A layer's files, by rank. Those from `GIT` on belong to one repository.
const KINDS: usize = 4;
const GIT: usize = 2;

pub struct Ignores {
    /// Real and absolute, with a final slash.
    root: Vec<u8>,
    refresher: CacheRefresher,
    own_file: &'static str,
    /// Whether git's rules hold only in a repository, and stop at one nested in it.
    needs_repository: bool,
    glob: Override,
    git_global: OnceLock<Option<Gitignore>>,
    own_global: Option<Gitignore>,
    /// The files that are too large to apply in full, each with what became of it.
    too_large: Mutex<BTreeMap<PathBuf, String>>,
}

/// The rules of one folder. Folders with none get no layer.
pub struct Layer {
    above: Option<Arc<Layer>>,
    /// The length of the folder's path, with its slash.
    prefix: usize,
    rules: [Option<Gitignore>; KINDS],
    is_repository: bool,
    uses_git: bool,
}

impl Ignores {
    pub fn for_grep(root: &Path, refresher: &CacheRefresher, glob: Override) -> Self {
        Self { glob, ..Self::new(root, refresher, ".rgignore", true) }
    }

    pub fn for_find(root: &Path, refresher: &CacheRefresher) -> Self {
        let in_repository = root.ancestors().map(|folder| folder.join(".git")).any(|git| {
            refresher.refresh_name(CWD, &git);
            git.exists()
        });
        let configuration =
            env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let configuration = configuration.or_else(|| Some(env::home_dir()?.join(".config")));
        let ignores = Self::new(root, refresher, ".fdignore", in_repository);
        let own_global = configuration.and_then(|folder| ignores.load(&folder.join("fd/ignore")));
        Self { own_global, ..ignores }
    }

    fn new(root: &Path, refresher: &CacheRefresher, own_file: &'static str, needs_repository: bool) -> Self {
        let root = fs::canonicalize(root).unwrap_or_else(|_| root.into()).join("");
        let root = root.into_os_string().into_encoded_bytes();
        let (glob, git_global) = (Override::empty(), OnceLock::new());
        Self {
            root,
            refresher: refresher.clone(),
            own_file,
            needs_repository,
            glob,
            git_global,
            own_global: None,
            too_large: Mutex::default(),
        }
    }

    pub fn root(&self) -> &[u8] {
        &self.root
    }

    /// The layers of the folders that hold the root.
    pub fn above_root(&self) -> Option<Arc<Layer>> {
        let slashes = memchr::memchr_iter(b'/', &self.root[..self.root.len() - 1]);
        slashes.fold(None, |above, slash| self.add_layer(above, &self.root[..=slash], |_| true))
    }

    /// The layers for a folder's entries. Its listing says which files are worth opening.
    pub fn enter(&self, above: Option<Arc<Layer>>, folder: &[u8], entries: &Entries) -> Option<Arc<Layer>> {
        let hidden: Vec<_> =
            entries.iter().map(|(name, _)| name).filter(|name| name.starts_with(b".")).collect();
        self.add_layer(above, folder, |name| hidden.contains(&name.as_bytes()))
    }

    fn add_layer(
        &self,
        above: Option<Arc<Layer>>,
        folder: &[u8],
        may_have: impl Fn(&str) -> bool,
    ) -> Option<Arc<Layer>> {
        let path = |name: &str| {
            may_have(name)
                .then(|| path_of(folder).join(name))
                .inspect(|path| self.refresher.refresh_name(CWD, path))
        };
        let git = path(".git").and_then(|git| Some((fs::metadata(&git).ok()?, git)));
        let is_repository =
            self.needs_repository && (git.is_some() || path(".jj").is_some_and(|jj| jj.exists()));
        let uses_git = is_repository || self.uses_git(above.as_deref());
        let exclude =
            git.and_then(
                |(metadata, git)| {
                    if metadata.is_file() { common_folder(&git, &self.refresher) } else { Some(git) }
                },
            );
        let rules = [
            path(self.own_file),
            path(".ignore"),
            path(".gitignore").filter(|_| uses_git),
            exclude.map(|git| git.join("info/exclude")),
        ]
        .map(|file| self.load(&file?));
        if !is_repository && rules.iter().all(Option::is_none) {
            return above;
        }
        Some(Arc::new(Layer { above, prefix: folder.len(), rules, is_repository, uses_git }))
    }

    fn uses_git(&self, layer: Option<&Layer>) -> bool {
        layer.map_or(!self.needs_repository, |layer| layer.uses_git)
    }

    /// Whether to pass over the entry at this real, absolute path.
    pub fn hides(&self, nearest: Option<&Layer>, path: &[u8], is_folder: bool) -> bool {
        let from_root = path_of(&path[self.root.len()..]);
        let by_glob = self.glob.matched(from_root, is_folder);
        if !by_glob.is_none() {
            return by_glob.is_ignore();
        }
        let verdict = |rules: &Option<Gitignore>, path: &Path| {
            let matched = rules.as_ref()?.matched(path, is_folder);
            (!matched.is_none()).then(|| matched.is_ignore())
        };
        for kind in 0..KINDS {
            for layer in iter::successors(nearest, |layer| layer.above.as_deref()) {
                if let Some(hidden) = verdict(&layer.rules[kind], path_of(&path[layer.prefix..])) {
                    return hidden;
                }
                if kind >= GIT && layer.is_repository {
                    break;
                }
            }
        }
        let git_global = || self.git_global.get_or_init(|| self.load(&gitconfig_excludes_path()?));
        let by_git = if self.uses_git(nearest) { verdict(git_global(), from_root) } else { None };
        by_git.or_else(|| verdict(&self.own_global, from_root)).unwrap_or(false)
    }

    /// What a result must say of the ignore files that were not applied in full.
    pub fn notice(&self) -> Option<String> {
        let too_large = self.too_large.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, outcome) = too_large.first_key_value()?;
        let name = file.strip_prefix(path_of(&self.root)).unwrap_or(file).display();
        let others = match too_large.len() - 1 {
            0 => String::new(),
            1 => ". 1 more ignore file is too large".into(),
            count => format!(". {count} more ignore files are too large"),
        };
        Some(format!("The ignore file {name} {outcome}{others}"))
    }

    /// The rules in a file, for paths relative to its folder. A line that is not a glob is skipped.
    fn load(&self, file: &Path) -> Option<Gitignore> {
        let report = |outcome: String| {
            self.too_large.lock().unwrap_or_else(PoisonError::into_inner).insert(file.into(), outcome);
        };
        let mut content = read_start(file, &self.refresher)?;
        if content.len() as u64 > limits::IGNORE_FILE_BYTES {
            // Half a line would be another rule.
            content.truncate(memchr::memrchr(b'\n', &content).unwrap_or(0));
            let limit = js::size(limits::IGNORE_FILE_BYTES);
            report(format!("is over the limit of {limit}, so its rules past that were not applied"));
        }
        let mut builder = GitignoreBuilder::new(".");
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
        // Unlike git, rg and fd stop at a line that is not UTF-8, and trim any white space.
        for line in content.split(|&byte| byte == b'\n').map_while(|line| str::from_utf8(line).ok()) {
            let line = line.strip_suffix('\r').unwrap_or(line);
            let _ = builder.add_line(None, if line.ends_with("\\ ") { line } else { line.trim_end() });
        }
        let too_many =
            |_: &_| report("has more globs than can be compiled, so none of its rules was applied".into());
        builder.build().inspect_err(too_many).ok().filter(|rules| !rules.is_empty())
    }
}

/// Where a linked worktree, whose `.git` is a file, shares its repository's files.
fn common_folder(git_file: &Path, refresher: &CacheRefresher) -> Option<PathBuf> {
    let first_line =
        |file: &Path| Some(String::from_utf8(read_start(file, refresher)?).ok()?.lines().next()?.to_owned());
    let own = git_file.parent()?.join(first_line(git_file)?.strip_prefix("gitdir: ")?);
    Some(own.join(first_line(&own.join("commondir"))?))
}

/// A file's content, up to one byte past the limit.
fn read_start(file: &Path, refresher: &CacheRefresher) -> Option<Vec<u8>> {
    refresher.refresh_path(file);
    let size = fs::metadata(file).ok().filter(fs::Metadata::is_file)?.len().min(limits::IGNORE_FILE_BYTES);
    let mut content = Vec::with_capacity(size as usize + 1);
    let file = files::retry(|| files::open(file, OFlags::RDONLY)).ok()?;
    refresher.refresh_content(&file);
    file.take(limits::IGNORE_FILE_BYTES + 1).read_to_end(&mut content).ok()?;
    Some(content)
}
