//! The paths that the user's programs need in order to run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::ResolvedPath;

use super::defaults::{LOCKED_TOOLCHAINS, SYSTEM};
use super::facts::HostFacts;

/// Toolchains under the home directory, with the variable that moves each. They hold programs and libraries, and
/// no credentials.
const TOOLCHAINS: &[(&str, &str)] = &[
    (".asdf", "ASDF_DATA_DIR"),
    (".bun/install/global", ""),
    (".cargo/bin", ""),
    (".ghcup", ""),
    (".gradle/jdks", ""),
    (".jdks", ""),
    (".local/pipx/venvs", ""),
    (".local/share/fnm", ""),
    (".local/share/mise", "MISE_DATA_DIR"),
    (".local/share/pipx/venvs", ""),
    (".local/share/uv/python", "UV_PYTHON_INSTALL_DIR"),
    (".local/share/uv/tools", "UV_TOOL_DIR"),
    (".nvm/versions", ""),
    (".opam", ""),
    (".pyenv", "PYENV_ROOT"),
    (".rbenv", "RBENV_ROOT"),
    (".rustup", ""),
    (".sdkman/candidates", ""),
    (".volta", "VOLTA_HOME"),
];
/// What programs in a `bin` folder look for beside it.
const BESIDE_PROGRAMS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// More of the same, shared only if the parent folder belongs to one product and is not the user's own.
const BESIDE_A_PRODUCT: [&str; 13] = [
    "share",
    "ssl",
    "pkg",
    "src",
    "conf",
    "go.env",
    "VERSION",
    "boot",
    "jmods",
    "jre",
    "release",
    "x86_64-conda-linux-gnu",
    "aarch64-conda-linux-gnu",
];
/// What Homebrew's programs need of its prefix. The rest of `etc` and `var` has the passwords and data of servers.
const HOMEBREW: [&str; 14] = [
    "bin",
    "sbin",
    "lib",
    "include",
    "share",
    "opt",
    "Cellar",
    "Caskroom",
    "Homebrew",
    "etc/ca-certificates",
    "etc/fonts",
    "etc/ld.so.cache",
    "etc/openssl@3/cert.pem",
    "etc/openssl@3/openssl.cnf",
];

/// The paths need not exist. What lies in or behind one of the `writable` folders decides on none of them.
pub fn find(facts: &HostFacts, writable: &[PathBuf]) -> Vec<PathBuf> {
    let mut search =
        Search { home: &facts.project.home, writable, found: Vec::from_iter(facts.rustup_home.clone()) };
    for (name, folder) in folders(facts) {
        if !LOCKED_TOOLCHAINS.contains(&name) {
            search.found.push(folder);
        } else if search.trusted(&folder).is_some() {
            let is_installed = |path: &PathBuf| {
                !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            for entry in entries(&folder).map(|entry| entry.path()).filter(is_installed) {
                search.add_base_python(&entry);
                search.found.push(entry);
            }
        }
    }
    for folder in facts.search_path.iter().filter(|folder| !folder.starts_with(&facts.project.workspace)) {
        search.found.push(folder.clone());
        let Some(real) = search.trusted(folder).filter(|real| !is_system(real)) else { continue };
        // Homebrew has thousands of symlinks, and all lead into its prefix.
        if !search.add_support_files(&real) {
            symlinks_to_programs(&real).for_each(|symlink| search.add_program(symlink));
        }
    }
    search.found.sort();
    search.found.dedup();
    search.found
}

/// A symlink from the usual place of each toolchain that a variable has moved, since the sandbox may lack the variable.
pub fn symlinks(facts: &HostFacts) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let pairs = folders(facts).map(|(name, folder)| (facts.project.home.join(name), folder));
    pairs.filter(|(usual, folder)| usual != folder && folder.exists())
}

fn folders(facts: &HostFacts) -> impl Iterator<Item = (&'static str, PathBuf)> {
    TOOLCHAINS.iter().map(|(name, variable)| {
        let in_data_home =
            || Some(facts.folder_from("XDG_DATA_HOME")?.join(name.strip_prefix(".local/share/")?));
        (
            *name,
            facts
                .folder_from(variable)
                .or_else(in_data_home)
                .unwrap_or_else(|| facts.project.home.join(name)),
        )
    })
}

struct Search<'a> {
    home: &'a Path,
    writable: &'a [PathBuf],
    found: Vec<PathBuf>,
}

impl Search<'_> {
    /// Where a path leads, unless the sandbox has a say in that.
    fn trusted(&self, path: &Path) -> Option<PathBuf> {
        let resolved = ResolvedPath::new(path);
        (!self.writable.iter().any(|folder| resolved.is_controlled_by(folder))).then_some(resolved.real)
    }

    fn add_program(&mut self, symlink: PathBuf) {
        if let Some(program) = self.trusted(&symlink).filter(|real| !is_system(real))
            && let Some(folder) = program.parent()
        {
            self.add_support_files(folder);
        }
        self.found.push(symlink);
    }

    /// A tool's virtual environment runs on a Python that may be anywhere.
    fn add_base_python(&mut self, environment: &Path) {
        let python = environment.join("bin/python");
        if environment.join("pyvenv.cfg").is_file() && python.is_symlink() && !self.found.contains(&python) {
            self.found.push(python.clone());
            self.add_program(python);
        }
    }

    /// Adds what the programs in a folder need of its parent. Returns whether they are Homebrew's.
    fn add_support_files(&mut self, programs: &Path) -> bool {
        let Some(prefix) = programs.parent().filter(|prefix| !self.home.starts_with(prefix)) else {
            return false;
        };
        // A program of npm's loads the packages beside its own.
        self.found.extend(
            programs.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Into::into),
        );
        let cellar = programs.ancestors().find(|folder| folder.ends_with("Cellar"));
        let homebrew = cellar.and_then(Path::parent).unwrap_or(prefix);
        if homebrew.join("Cellar").is_dir()
            && homebrew.join("opt").is_dir()
            && !self.home.starts_with(homebrew)
        {
            self.found.extend(HOMEBREW.map(|name| homebrew.join(name)));
            return true;
        }
        if programs.ends_with("shims") {
            self.found.push(prefix.into());
        } else if programs.ends_with("bin") {
            let is_product = prefix != self.home.join(".local")
                && prefix != self.home.join("go")
                && !prefix.join(".git").exists();
            let names = BESIDE_PROGRAMS.iter().chain(BESIDE_A_PRODUCT.iter().filter(|_| is_product));
            self.found.extend(names.map(|name| prefix.join(name)).chain([programs.into()]));
            self.add_base_python(prefix);
        }
        false
    }
}

fn is_system(real: &Path) -> bool {
    SYSTEM.iter().any(|system| real.starts_with(system))
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn symlinks_to_programs(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let symlinks = entries(folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let is_executable = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    symlinks.map(|entry| entry.path()).filter(move |path| path.metadata().is_ok_and(is_executable))
}
