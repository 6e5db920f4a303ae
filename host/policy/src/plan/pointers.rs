//! The project's files that can name a path of the host.

use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::normalize;
use pi_sbx_base::text::decode;

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The file need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pointer {
    /// The `pyvenv.cfg` of this virtual environment, which names the folder of its Python.
    Environment(PathBuf),
    /// The `info/alternates` of this store of git's objects, which names other stores.
    Alternates(PathBuf),
}

impl Pointer {
    pub fn file(&self) -> PathBuf {
        match self {
            Self::Environment(folder) => folder.join("pyvenv.cfg"),
            Self::Alternates(objects) => objects.join("info/alternates"),
        }
    }

    /// The absolute paths that the file names now.
    pub fn targets(&self) -> Vec<PathBuf> {
        let bytes = read_bounded(&self.file(), MAX_FILE_BYTES).unwrap_or_default();
        let text = decode(&bytes).0;
        match self {
            Self::Environment(_) => {
                let home = text
                    .lines()
                    .filter_map(|line| line.split_once('='))
                    .find(|(key, _)| key.trim() == "home");
                home.map(|(_, home)| Path::new(home.trim()))
                    .filter(|home| home.is_absolute())
                    .map(Into::into)
                    .into_iter()
                    .collect()
            }
            Self::Alternates(objects) => text
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(|line| normalize(&objects.join(line.trim_matches('"'))))
                .collect(),
        }
    }
}
