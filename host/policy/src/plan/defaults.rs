//! What an ordinary project needs of the host, and what it must not have.

/// The system's folders, shared read-only. The rest of /run and /var is left out, since the host's sockets are there.
pub const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/var/lib/ca-certificates",
    // What runtimes size their pools of threads and their heaps by.
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/kernel/mm/transparent_hugepage",
];
pub const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Folders of toolchains in which a tool takes a lock even to run one. The sandbox gets each entry read-only, in a
/// folder of its own.
pub const LOCKED_TOOLCHAINS: [&str; 2] = [".local/share/uv/python", ".local/share/uv/tools"];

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
    ".m2/wrapper",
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
