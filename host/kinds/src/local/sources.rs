//! The host's symlinks and files that a plan was made from, and that no mount follows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_policy::AccessPlan;

use super::layers::{Layer, Layers};

const MAX_POINTER_BYTES: u64 = 64 << 10;

pub struct Sources {
    symlinks: Vec<Symlink>,
    /// The policy's files and those of the user's settings, whether or not they exist.
    files: Versions,
    /// The project's files that can name a path of the host.
    pointers: Versions,
}

struct Symlink {
    path: PathBuf,
    target: PathBuf,
    /// Whether it leads to a path that the user chose, and not only to a toolchain or the system.
    is_chosen: bool,
}

type Versions = Vec<(PathBuf, Option<Version>)>;
type Version = (u64, u64, i64, i64);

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
        let environments = [".venv", "venv"].map(|name| plan.workspace.join(name).join("pyvenv.cfg"));
        let alternates = plan.git_store.iter().map(|store| store.join("objects/info/alternates"));
        Self {
            symlinks,
            files: with_versions(files),
            pointers: with_versions(alternates.chain(environments)),
        }
    }

    pub fn symlinks(&self) -> impl Iterator<Item = &Path> {
        self.symlinks.iter().map(|symlink| symlink.path.as_path())
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().chain(&self.pointers).map(|(file, _)| file.as_path())
    }

    /// Those that have changed, each with whether the sandbox must restart before its next call.
    pub fn changed(&self, layers: &Layers) -> impl Iterator<Item = (&Path, bool)> {
        let relinked =
            self.symlinks.iter().filter(|each| !each.path.read_link().is_ok_and(|now| now == each.target));
        // The restart offers the path. Without it, `uv run` would delete the environment.
        let unmet = edited(&self.pointers).filter(|file| names_unshared_path(file, layers));
        relinked
            .map(|each| (each.path.as_path(), each.is_chosen))
            .chain(edited(&self.files).map(|file| (file, false)))
            .chain(unmet.map(|file| (file, true)))
    }
}

fn with_versions(files: impl Iterator<Item = PathBuf>) -> Versions {
    files.map(|file| (file.clone(), version(&file))).collect()
}

fn edited(files: &Versions) -> impl Iterator<Item = &Path> {
    files.iter().filter(|(file, before)| version(file) != *before).map(|(file, _)| file.as_path())
}

/// For a `pyvenv.cfg` or git's `alternates`.
fn names_unshared_path(file: &Path, layers: &Layers) -> bool {
    let bytes = read_bounded(file, MAX_POINTER_BYTES).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let named = text.lines().map(|line| Path::new(line.strip_prefix("home = ").unwrap_or(line)));
    named
        .filter(|path| path.is_absolute())
        .filter_map(|path| path.canonicalize().ok())
        .any(|real| !matches!(layers.at(&real), Some(Layer::Shared { .. } | Layer::Cache(_))))
}
