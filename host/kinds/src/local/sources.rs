//! The host's symlinks and files that a plan was made from, and that no mount follows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::Pointer;

use super::layers::{Layer, Layers};

pub struct Sources {
    symlinks: Vec<Symlink>,
    /// The policy's files and those of the user's settings, whether or not they exist.
    files: Vec<File>,
    pointers: Vec<(File, Pointer)>,
}

struct Symlink {
    path: PathBuf,
    target: PathBuf,
    /// Whether it leads to a path that the user chose, and not only to a toolchain or the system.
    is_chosen: bool,
}

struct File {
    path: PathBuf,
    version: Option<Version>,
}

type Version = (u64, u64, i64, i64);

impl File {
    fn new(path: PathBuf) -> Self {
        Self { version: version(&path), path }
    }

    fn is_edited(&self) -> bool {
        version(&self.path) != self.version
    }
}

fn version(file: &Path) -> Option<Version> {
    fs::metadata(file).ok().map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec()))
}

impl Sources {
    pub fn of(plan: &AccessPlan) -> Self {
        let mut symlinks = Vec::new();
        for (path, target) in plan.symlinks.iter().cloned() {
            if path.read_link().is_ok_and(|now| now == target) {
                let real = ResolvedPath::new(&path).real;
                let is_chosen =
                    plan.grants.iter().any(|grant| !grant.is_default() && grant.path.starts_with(&real));
                symlinks.push(Symlink { path, target, is_chosen });
            }
        }
        let files = plan.settings.sources.iter().chain(&plan.policy_files).cloned();
        let pointers = plan.pointers.iter().map(|pointer| (File::new(pointer.file()), pointer.clone()));
        Self { symlinks, files: files.map(File::new).collect(), pointers: pointers.collect() }
    }

    pub fn symlinks(&self) -> impl Iterator<Item = &Path> {
        self.symlinks.iter().map(|symlink| symlink.path.as_path())
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().chain(self.pointers.iter().map(|(file, _)| file)).map(|file| file.path.as_path())
    }

    /// Those that have changed, each with whether the sandbox must restart before its next call.
    pub fn changed(&self, layers: &Layers) -> impl Iterator<Item = (&Path, bool)> {
        let relinked =
            self.symlinks.iter().filter(|each| !each.path.read_link().is_ok_and(|now| now == each.target));
        // The restart offers the path. Without it, `uv run` would delete the environment.
        let unmet = self
            .pointers
            .iter()
            .filter(|(file, pointer)| file.is_edited() && names_unshared_path(pointer, layers));
        relinked
            .map(|each| (each.path.as_path(), each.is_chosen))
            .chain(self.files.iter().filter(|file| file.is_edited()).map(|file| (file.path.as_path(), false)))
            .chain(unmet.map(|(file, _)| (file.path.as_path(), true)))
    }
}

/// The file itself counts too, since its folder may be a symlink.
fn names_unshared_path(pointer: &Pointer, layers: &Layers) -> bool {
    let mut named =
        pointer.targets().into_iter().chain([pointer.file()]).filter_map(|path| path.canonicalize().ok());
    named.any(|real| !matches!(layers.at(&real), Some(Layer::Shared { .. } | Layer::Cache(_))))
}
