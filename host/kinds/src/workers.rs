//! The worker binaries, which lie beside the controller's own file.

use std::path::PathBuf;
use std::{env, fs, io};

use pi_sbx_base::Problem;
use pi_sbx_base::text::shell_word;

const TARGETS: &str = include_str!("../../../targets.txt");

/// A line of the table of targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture(&'static str);

impl Architecture {
    pub fn all() -> impl Iterator<Item = Self> {
        TARGETS.lines().filter(|line| !line.starts_with('#')).map(Self)
    }

    pub fn native() -> Self {
        Self::named(env::consts::ARCH).expect("every host's architecture has a worker")
    }

    /// Its name as `uname -m` gives it on Linux.
    pub fn name(self) -> &'static str {
        self.0.split_whitespace().next().unwrap_or_default()
    }

    /// What Docker, Node and others call it.
    pub fn aliases(self) -> impl Iterator<Item = &'static str> {
        self.0.split_whitespace().skip(2)
    }

    /// By its name or by an alias.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|each| each.name() == name || each.aliases().any(|alias| alias == name))
    }

    pub fn worker_path(self) -> Result<PathBuf, Problem> {
        let path = beside_controller(&format!("pi-sbx-worker-{}", self.name()))
            .map_err(|error| self.missing(&error))?;
        fs::metadata(&path).map_err(|error| self.missing(&format!("{}: {error}", path.display())))?;
        Ok(path)
    }

    pub fn worker(self) -> Result<Vec<u8>, Problem> {
        fs::read(self.worker_path()?).map_err(|error| self.missing(&error))
    }

    fn missing(self, cause: &dyn std::fmt::Display) -> Problem {
        // `scripts/build --first` leaves this script in place of the other workers.
        let fix = match beside_controller("add-worker") {
            Ok(script) if script.exists() => {
                format!(
                    "Run `{} {}` on the host to build it, and try again.",
                    shell_word(&script.to_string_lossy()),
                    self.name()
                )
            }
            _ => "Reinstall pi-sbx, or run scripts/build in its folder.".into(),
        };
        Problem::new(format!("This pi-sbx has no worker for {} ({cause}).", self.name()), fix).permanent()
    }
}

fn beside_controller(name: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe().and_then(fs::canonicalize)?.with_file_name(name))
}
