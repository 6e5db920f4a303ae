//! The worker binaries, which lie beside the controller's own file.

use std::path::PathBuf;
use std::{env, fs};

use pi_sbx_base::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// Its name as `uname -m` gives it on Linux.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// What Docker and Node call it.
    pub fn aliases(self) -> &'static [&'static str] {
        match self {
            Self::X86_64 => &["amd64", "x64"],
            Self::Aarch64 => &["arm64"],
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|architecture| architecture.name() == name)
    }

    pub fn worker_path(self) -> Result<PathBuf, Problem> {
        let controller =
            env::current_exe().and_then(fs::canonicalize).map_err(|error| self.missing(&error))?;
        let path = controller.with_file_name(format!("pi-sbx-worker-{}", self.name()));
        fs::metadata(&path).map_err(|error| self.missing(&format!("{}: {error}", path.display())))?;
        Ok(path)
    }

    pub fn worker(self) -> Result<Vec<u8>, Problem> {
        fs::read(self.worker_path()?).map_err(|error| self.missing(&error))
    }

    fn missing(self, cause: &dyn std::fmt::Display) -> Problem {
        Problem::new(
            format!("This pi-sbx has no worker for {} ({cause}).", self.name()),
            "Reinstall pi-sbx, or run scripts/build in its folder.",
        )
        .permanent()
    }
}
