//! Which host folders a sandbox has, and what a path from the model means there.

use std::path::{Path, PathBuf};

use pi_sbx_base::paths::{canonical, expand_home, normalize};
use pi_sbx_protocol::SandboxPath;

use crate::scope::Scope;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where the user thinks the folder is: the path that they gave, or that the sandbox's tool lists.
    pub project_path: PathBuf,
    /// Where its bytes are on the host, with no symlink on the way.
    pub source: PathBuf,
    /// Where the sandbox sees it.
    pub guest: SandboxPath,
    pub writable: bool,
}

impl Mount {
    pub fn new(project_path: PathBuf, guest: SandboxPath, writable: bool) -> Self {
        Self { source: canonical(&project_path), project_path, guest, writable }
    }

    /// The part of a host path that lies below this mount.
    pub fn below<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.strip_prefix(&self.project_path).or_else(|_| path.strip_prefix(&self.source)).ok()
    }
}

/// The innermost mount that holds a host path, and the part of the path below it.
pub fn holder<'a>(mounts: &'a [Mount], path: &'a Path) -> Option<(&'a Mount, &'a Path)> {
    mounts
        .iter()
        .filter_map(|mount| Some((mount, mount.below(path)?)))
        .min_by_key(|(_, rest)| rest.components().count())
}

/// Where a host path is in the sandbox.
pub fn to_sandbox(mounts: &[Mount], path: &Path) -> Option<SandboxPath> {
    let (mount, rest) = holder(mounts, path)?;
    Some(SandboxPath::new(normalize(&mount.guest.as_path().join(rest))))
}

/// Every path at which the sandbox has a host path. A folder can be mounted more than once.
pub fn all_in_sandbox(mounts: &[Mount], path: &Path) -> Vec<PathBuf> {
    mounts
        .iter()
        .filter_map(|mount| Some(normalize(&mount.guest.as_path().join(mount.below(path)?))))
        .collect()
}

/// The innermost mount that holds a path of the sandbox.
pub fn holder_in_sandbox<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let holders = mounts.iter().filter(|mount| path.starts_with(mount.guest.as_path()));
    holders.max_by_key(|mount| mount.guest.as_bytes().len())
}

/// Where a path of the sandbox is on the host.
pub fn to_host(mounts: &[Mount], path: &Path) -> Option<PathBuf> {
    let mount = holder_in_sandbox(mounts, path)?;
    Some(normalize(&mount.source.join(path.strip_prefix(mount.guest.as_path()).ok()?)))
}

/// A connected sandbox's view of paths.
#[derive(Clone, Debug)]
pub struct PathMap {
    pub mounts: Vec<Mount>,
    /// The project's paths, each with the place in a private copy that it means. They come before the mounts.
    pub redirects: Vec<(PathBuf, SandboxPath)>,
    pub cwd: SandboxPath,
    pub home: SandboxPath,
}

impl PathMap {
    /// Resolves as Pi does, without looking at any file: `missing/../a` is `a`. Only an absolute path
    /// can be a host path.
    pub fn resolve(&self, scope: &Scope, path: &str) -> SandboxPath {
        let directory = scope.directory.as_ref().unwrap_or(&self.cwd);
        let resolved = resolve_in_sandbox(path, directory, &self.home);
        // The project may lie above its copy, as when both are in one home folder.
        let is_in_copy =
            self.redirects.iter().any(|(_, copy)| resolved.as_path().starts_with(copy.as_path()));
        if !path.starts_with('/') || is_in_copy {
            return resolved;
        }
        let redirect = |(original, copy): &(PathBuf, SandboxPath)| {
            Some(SandboxPath::new(normalize(
                &copy.as_path().join(resolved.as_path().strip_prefix(original).ok()?),
            )))
        };
        self.redirects
            .iter()
            .find_map(redirect)
            .or_else(|| to_sandbox(&self.mounts, resolved.as_path()))
            .unwrap_or(resolved)
    }
}

/// Resolves a path that is known to be the sandbox's own.
pub fn resolve_in_sandbox(path: &str, directory: &SandboxPath, home: &SandboxPath) -> SandboxPath {
    SandboxPath::new(normalize(&directory.as_path().join(expand_home(path, home.as_path()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_paths_map_by_the_longest_mount_and_others_are_the_sandboxs() {
        let mount = |host: &str, sandbox| Mount::new(host.into(), SandboxPath::new(sandbox), true);
        let map = PathMap {
            redirects: Vec::new(),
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
            assert_eq!(map.resolve(&Scope::agent(1), path).to_string(), resolved, "{path}");
        }
        assert_eq!(map.resolve(&Scope::check_in(&SandboxPath::new("/data")), "a").to_string(), "/data/a");
    }
}
