//! What an ordinary project needs of the host, and what it must not have.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::host::{canonical, variable};

/// Not /run or /var, where the host's sockets are.
pub const SYSTEM: &[&str] =
    &["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
pub const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Under the home folder. Each holds programs and their libraries, and no login.
const TOOLCHAINS: &[&str] = &[
    ".asdf",
    ".bun/install/global",
    ".cargo/bin",
    ".config/mise/config.toml",
    ".ghcup",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/venvs",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".nvm/versions",
    ".opam",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
];
/// What programs in a `bin` folder look for beside it.
const BESIDE_PROGRAMS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// The same, if the folder above is one product's and not the user's own.
const BESIDE_A_PRODUCT: [&str; 7] = ["share", "ssl", "pkg", "src", "conf", "go.env", "VERSION"];

/// Under the home folder. Each project has its own, so that none can poison another's or the host's.
pub const CACHES: &[&str] = &[
    ".bun/install/cache",
    ".cache",
    ".cargo/git",
    ".cargo/registry",
    ".gradle/caches",
    ".gradle/wrapper",
    ".local/share/pnpm/store",
    ".m2/repository",
    ".npm",
    ".yarn/berry",
    "go/pkg",
];

/// Hidden even inside a folder that is allowed, unless the policy names them.
pub const CREDENTIALS: &[&str] = &[
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "~/.aws",
    "~/.azure",
    "~/.cache/huggingface/token",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.claude",
    "~/.codex",
    "~/.config/gcloud",
    "~/.config/gh",
    "~/.config/git/credentials",
    "~/.docker",
    "~/.git-credentials",
    "~/.gnupg",
    "~/.kube",
    "~/.local/share/keyrings",
    "~/.netrc",
    "~/.npmrc",
    "~/.password-store",
    "~/.pgpass",
    "~/.pypirc",
    "~/.ssh",
];

/// The host's PATH, less WSL's Windows folders, whose programs would run outside.
pub fn host_path() -> Vec<PathBuf> {
    let is_windows = |folder: &Path| {
        folder.strip_prefix("/mnt").is_ok_and(|rest| rest.iter().next().is_some_and(|drive| drive.len() == 1))
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute() && !is_windows(folder) && folder.is_dir())
        .collect()
}

/// Where rustup's toolchains are, if not in their usual place.
pub fn moved_rustup() -> Option<PathBuf> {
    variable("RUSTUP_HOME").map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The paths that make the programs on PATH work. They need not exist.
pub fn toolchains(path: &[PathBuf], workspace: &Path, home: &Path) -> Vec<PathBuf> {
    let mut found: Vec<_> = TOOLCHAINS.iter().map(|name| home.join(name)).chain(moved_rustup()).collect();
    let is_given =
        |real: &Path| real.starts_with(workspace) || SYSTEM.iter().any(|system| real.starts_with(system));
    for folder in path.iter().filter(|folder| !folder.starts_with(workspace)) {
        found.push(folder.clone());
        let real = canonical(folder);
        if is_given(&real) {
            continue;
        }
        found.extend(surroundings(&real, home));
        let links = fs::read_dir(&real)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        for link in links.map(|entry| entry.path()) {
            if link
                .metadata()
                .is_ok_and(|target| target.is_file() && target.permissions().mode() & 0o111 != 0)
            {
                let program = canonical(&link);
                found.extend(
                    program
                        .parent()
                        .filter(|_| !is_given(&program))
                        .into_iter()
                        .flat_map(|bin| surroundings(bin, home)),
                );
                found.push(link);
            }
        }
    }
    found.sort();
    found.dedup();
    found
}

fn surroundings(programs: &Path, home: &Path) -> Vec<PathBuf> {
    let Some(prefix) = programs.parent().filter(|prefix| !home.starts_with(prefix)) else {
        return Vec::new();
    };
    if programs.ends_with("shims") {
        return vec![prefix.into()];
    } else if !programs.ends_with("bin") {
        return Vec::new();
    }
    let is_product =
        prefix != home.join(".local") && prefix != home.join("go") && !prefix.join(".git").exists();
    let names = BESIDE_PROGRAMS.iter().chain(BESIDE_A_PRODUCT.iter().filter(|_| is_product));
    names.map(|name| prefix.join(name)).chain([programs.into()]).collect()
}
