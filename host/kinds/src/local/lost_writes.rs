//! Notices what the sandbox writes to its own memory where the writer may think that it reaches the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pi_sbx_policy::AccessPlan;

use super::inside::Inside;
use super::layers::{Layer, Layers};

/// The limit on writes that wait for their command's end. A note names only a few of them anyway.
const MAX_PENDING: usize = 1000;
/// What a command writes without naming it, and a user expects to last.
const LASTING_NAMES: [&str; 7] =
    ["bin", ".gitconfig", ".npmrc", ".bash_profile", ".bashrc", ".profile", ".zshrc"];
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

pub struct LostWrites {
    home: PathBuf,
    workspace: PathBuf,
    pending: BTreeSet<PathBuf>,
}

impl LostWrites {
    pub fn new(plan: &AccessPlan) -> Self {
        Self { home: plan.home.clone(), workspace: plan.workspace.clone(), pending: BTreeSet::new() }
    }

    /// The folders in memory that have the name of one of the host's: the home folder, and those that hold a layer.
    pub fn folders(&self, layers: &Layers) -> BTreeSet<PathBuf> {
        let holders = layers.0.keys().flat_map(|path| path.ancestors().skip(1)).chain([self.home.as_path()]);
        let holders: BTreeSet<_> = holders.collect();
        let is_wanted = |folder: &&Path| {
            layers.at(folder) == Some(&Layer::Scratch)
                && (!is_temporary_folder(folder) || self.workspace.parent() == Some(folder))
        };
        holders.into_iter().filter(is_wanted).map(Into::into).collect()
    }

    pub fn note(&mut self, paths: Vec<PathBuf>) {
        let room = MAX_PENDING.saturating_sub(self.pending.len());
        self.pending.extend(paths.into_iter().filter(|path| !path.starts_with("/.pi-sbx")).take(room));
    }

    /// Whether a file tool's write to this path is one of them. Everybody knows that of a plain `/tmp/NAME`.
    pub fn includes(&self, path: &Path, layers: &Layers) -> bool {
        let mut beside = self.workspace.ancestors().take_while(|folder| !is_temporary_folder(folder));
        layers.at(path) == Some(&Layer::Scratch)
            && (path.starts_with(&self.home)
                || beside.any(|folder| folder.parent().is_some() && path.starts_with(folder)))
    }

    /// Forgets what a file tool has caused.
    pub fn forget(&mut self, file: &Path) {
        self.pending.retain(|path| !file.starts_with(path));
    }

    /// Takes the writes of a command that has ended. One that only another running command names is left for that.
    pub fn take(&mut self, command: &str, others: &[&str], inside: &Inside) -> Vec<PathBuf> {
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_own = |path: &PathBuf| {
            command.contains(&name(path)) || !others.iter().any(|other| other.contains(&name(path)))
        };
        let is_meant_to_last = |path: &PathBuf| {
            let name = name(path);
            if path.parent().is_some_and(is_temporary_folder) {
                return command.contains(&format!("../{name}"));
            }
            // Programs keep their own state under hidden names.
            let below_home = path.strip_prefix(&self.home).unwrap_or(Path::new(&name));
            !below_home.as_os_str().as_encoded_bytes().starts_with(b".")
                || LASTING_NAMES.contains(&name.as_str())
                || command.contains(&*below_home.to_string_lossy())
        };
        let own: Vec<_> = self.pending.extract_if(.., is_own).collect();
        own.into_iter().filter(|path| is_meant_to_last(path) && inside.stat(path).is_ok()).collect()
    }
}

fn is_temporary_folder(path: &Path) -> bool {
    TEMPORARY.iter().any(|folder| path == Path::new(folder))
}
