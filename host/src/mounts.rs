//! Which host folders a sandbox has, and what a path from the model means there.

use std::path::{Component, Path, PathBuf};

use pi_sbx_protocol::SandboxPath;

use crate::host::canonical;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// As the sandbox's tool lists it.
    pub host: PathBuf,
    /// The same with links resolved, which is how Pi knows its working directory.
    pub real_host: PathBuf,
    pub sandbox: SandboxPath,
    pub writable: bool,
}

impl Mount {
    pub fn new(host: PathBuf, sandbox: SandboxPath, writable: bool) -> Self {
        Self { real_host: canonical(&host), host, sandbox, writable }
    }

    /// The part of a host path that lies below this mount.
    pub fn below<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.strip_prefix(&self.host).or_else(|_| path.strip_prefix(&self.real_host)).ok()
    }

    /// Whether it holds Pi's agent directory, or the file there that has the keys.
    pub fn exposes_credentials(&self, agent_dir: &Path) -> bool {
        [canonical(agent_dir), canonical(&agent_dir.join("auth.json"))]
            .iter()
            .any(|secret| secret.starts_with(&self.real_host))
    }
}

/// The longest mount that holds a host path, and the part of the path below it.
pub fn holder<'a>(mounts: &'a [Mount], path: &'a Path) -> Option<(&'a Mount, &'a Path)> {
    mounts
        .iter()
        .filter_map(|mount| Some((mount, mount.below(path)?)))
        .min_by_key(|(_, rest)| rest.components().count())
}

/// Where a host path is in the sandbox.
pub fn to_sandbox(mounts: &[Mount], path: &Path) -> Option<SandboxPath> {
    let (mount, rest) = holder(mounts, path)?;
    Some(SandboxPath::new(normalize(&mount.sandbox.as_path().join(rest))))
}

/// A connected sandbox's view of paths.
#[derive(Clone, Debug)]
pub struct PathMap {
    pub mounts: Vec<Mount>,
    pub cwd: SandboxPath,
    pub home: SandboxPath,
}

impl PathMap {
    /// Resolves as Pi does, without looking at any file: `missing/../a` is `a`.
    pub fn resolve(&self, path: &str) -> SandboxPath {
        let under = |base: &SandboxPath, rest: &str| SandboxPath::new(normalize(&base.as_path().join(rest)));
        match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                under(&self.home, rest.trim_start_matches('/'))
            }
            _ if path.starts_with('/') => {
                let path = normalize(Path::new(path));
                to_sandbox(&self.mounts, &path).unwrap_or_else(|| SandboxPath::new(path))
            }
            _ => under(&self.cwd, path),
        }
    }
}

/// Removes `.`, `..` and extra slashes from an absolute path.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_paths_map_by_the_longest_mount_and_others_are_the_sandboxs() {
        let mount = |host: &str, sandbox| Mount::new(host.into(), SandboxPath::new(sandbox), true);
        let map = PathMap {
            mounts: vec![
                mount("/mnt/c/p", "/c/p"),
                mount("/mnt/c/p/data", "/data"),
                mount("/one.txt", "/1.txt"),
            ],
            cwd: SandboxPath::new("/c/p/src"),
            home: SandboxPath::new("/home/agent"),
        };
        for (path, resolved) in [
            ("", "/c/p/src"),
            ("missing/../a/", "/c/p/src/a"),
            ("../../../../..", "/"),
            ("/mnt/c/p/x", "/c/p/x"),
            ("//mnt/c/p/data/./x", "/data/x"),
            ("/mnt/c/p/data/../y", "/c/p/y"),
            ("/mnt/c/p2", "/mnt/c/p2"),
            ("/one.txt", "/1.txt"),
            ("~", "/home/agent"),
            ("~//a", "/home/agent/a"),
            ("~root/a", "/c/p/src/~root/a"),
        ] {
            assert_eq!(map.resolve(path).to_string(), resolved, "{path}");
        }
    }
}
