//! The result of importing.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// What a sandbox needs in order to behave as the user's own shell does. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Files to make, unless the sandbox has the host's own at that path.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Symlinks to make, with their targets.
    pub symlinks: Vec<(PathBuf, PathBuf)>,
    /// The host's files and folders that a setting names, to be shared read-only.
    pub named_paths: Vec<PathBuf>,
    /// The host's files and folders of certificate authorities that a setting names, and that no sandbox can change.
    pub authorities: Vec<PathBuf>,
    /// Where pnpm keeps its packages. It needs a cache.
    pub pnpm_store: Option<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// The files that were looked for. A change to one outdates these settings.
    pub sources: Vec<PathBuf>,
    /// One for each file that was found, and one for the environment.
    pub reports: Vec<Report>,
    pub losses: Vec<Loss>,
}

/// What became of the keys of one file. It has no value in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub source: String,
    pub kept: Vec<String>,
    pub left_out: Vec<String>,
}

/// Something that was left out, and would change a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub source: String,
    /// What it is, and what follows from that.
    pub text: String,
    /// Whether it is a login, whose absence a server will answer with a refusal.
    pub is_login: bool,
    /// Whether this project is likely to meet it, so that the user should hear of it before it does.
    pub needs_notice: bool,
}
