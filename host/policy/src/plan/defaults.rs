//! What an ordinary project needs of the host, and what it must not have.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::canonical;

use super::facts::HostFacts;

/// The system's folders, shared read-only. /run and /var are left out, since the host's sockets are there.
pub const SYSTEM: &[&str] =
    &["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
pub const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Toolchains under the home directory, shared read-only. Each holds programs and libraries, and no credentials.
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
/// More of the same, shared only if the parent folder belongs to one product and is not the user's own.
const BESIDE_A_PRODUCT: [&str; 7] = ["share", "ssl", "pkg", "src", "conf", "go.env", "VERSION"];

/// Caches under the home directory. Each project has its own, so that none can poison another's or the host's.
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

/// Files with credentials. They are hidden even inside a folder that is allowed, unless the policy names them.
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

/// The paths that the programs on PATH need in order to work. They need not exist.
pub(super) fn toolchains(facts: &HostFacts) -> Vec<PathBuf> {
    let (workspace, home) = (&facts.project.workspace, &facts.project.home);
    let is_shared_anyway =
        |real: &Path| real.starts_with(workspace) || SYSTEM.iter().any(|system| real.starts_with(system));
    let mut found: Vec<_> =
        TOOLCHAINS.iter().map(|name| home.join(name)).chain(facts.rustup_home.clone()).collect();
    for folder in facts.search_path.iter().filter(|folder| !folder.starts_with(workspace)) {
        found.push(folder.clone());
        let real = canonical(folder);
        if is_shared_anyway(&real) {
            continue;
        }
        found.extend(support_files(&real, home));
        for symlink in symlinks_to_programs(&real) {
            let program = canonical(&symlink);
            if let Some(folder) = program.parent().filter(|_| !is_shared_anyway(&program)) {
                found.extend(support_files(folder, home));
            }
            found.push(symlink);
        }
    }
    found.sort();
    found.dedup();
    found
}

fn symlinks_to_programs(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let symlinks = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let is_executable = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
    symlinks.map(|entry| entry.path()).filter(move |path| path.metadata().is_ok_and(is_executable))
}

/// What the programs in a `bin` or `shims` folder need of its parent.
fn support_files(programs: &Path, home: &Path) -> Vec<PathBuf> {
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
