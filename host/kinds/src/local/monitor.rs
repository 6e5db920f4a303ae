//! Makes the mounts over a running sandbox's protected paths, and restores those that have gone.
//!
//! A mount sits on a file, not on its name. When the host replaces the file, as `git config` and
//! most editors do, the kernel drops the mount.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_base::git::{layout, repository};
use pi_sbx_base::paths::canonical;
use pi_sbx_policy::AccessPlan;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxAttributes, StatxFlags, fstat, statx};
use rustix::io::Errno;

use super::layers::{Layer, Layers};
use super::mount_helper::{self, Seal, open_without_symlinks};
use super::placeholder::Placeholder;
use super::protected_paths::{ProtectedPaths, Protection};

/// Which of the protected paths to check.
#[derive(Clone, Copy, PartialEq)]
pub enum Check {
    All,
    BeforeCall,
    /// Only those that have had a mount. A command may be running, and `git init` must be able to
    /// finish the files that it has begun.
    Periodic,
}

pub struct MountMonitor {
    pub paths: ProtectedPaths,
    /// The sandbox's mount namespace.
    namespace: OwnedFd,
    /// The sandbox's root directory.
    root: OwnedFd,
    placeholder: Placeholder,
    allowed_sockets: Vec<PathBuf>,
    git_store: Option<PathBuf>,
    /// The git directories of the linked worktrees that the sandbox cannot see.
    unseen_worktrees: BTreeSet<PathBuf>,
}

impl MountMonitor {
    pub fn new(
        plan: &AccessPlan,
        layers: Layers,
        namespace: OwnedFd,
        root: OwnedFd,
    ) -> Result<Self, Problem> {
        // A mount needs a folder to sit on, and git does not mind an empty one.
        if let Some(store) = plan.git_store.as_ref().filter(|store| store.join("HEAD").is_file()) {
            fs::create_dir(store.join(layout::HOOKS)).ok();
        }
        let monitor = Self {
            paths: ProtectedPaths::new(plan, layers),
            namespace,
            root,
            placeholder: Placeholder::new(&plan.workspace),
            allowed_sockets: plan.sockets.clone(),
            git_store: plan.git_store.clone(),
            unseen_worktrees: BTreeSet::new(),
        };
        monitor.verify_layers()?;
        Ok(monitor)
    }

    /// Checks that bubblewrap mounted what was planned. It takes names, and another sandbox in the same
    /// folder could have swapped one for a symlink.
    fn verify_layers(&self) -> Result<(), Problem> {
        let identity =
            |opened: rustix::io::Result<OwnedFd>| opened.and_then(fstat).map(|it| (it.st_dev, it.st_ino));
        for (path, layer) in &self.paths.layers.0 {
            let inside = identity(open_without_symlinks(&self.root, relative(path)));
            let is_as_planned = match layer {
                Layer::Shared { .. } => {
                    inside.is_ok() && inside == identity(open_without_symlinks(CWD, path))
                }
                Layer::EmptyReadOnly => inside.is_ok() && self.stat(path).is_ok_and(is_mount),
                _ => true,
            };
            if !is_as_planned {
                let what = format!("{} changed while the sandbox was starting.", path.display());
                return Err(Problem::new(what, "Check what is there."));
            }
        }
        Ok(())
    }

    /// Mounts over each of the checked paths that exists and has no mount of ours.
    pub fn restore(&mut self, check: Check) -> Result<(), Problem> {
        self.protect_unseen_worktrees();
        let mut missing = Vec::new();
        for (path, entry) in &self.paths.entries {
            let is_checked = match check {
                Check::All => true,
                Check::BeforeCall => entry.is_checked_each_call,
                Check::Periodic => entry.is_applied,
            };
            if is_checked && self.needs_mount(path, entry) {
                missing.push((path.clone(), entry.seal));
            }
        }
        mount_helper::apply(&self.namespace, &missing)?;
        for (path, _) in missing {
            self.paths.entries.entry(path).and_modify(|entry| entry.is_applied = true);
        }
        Ok(())
    }

    fn needs_mount(&self, path: &Path, entry: &Protection) -> bool {
        match self.stat(path) {
            Ok(found) if entry.is_applied && is_mount(found) => false,
            Ok(_) => {
                if path == self.placeholder.path {
                    self.placeholder.join();
                }
                true
            }
            Err(Errno::NOENT) => path == self.placeholder.path && self.placeholder.make(),
            Err(Errno::NOTDIR) => false,
            // The sandbox may have removed a folder's permissions for the moment.
            Err(_) => !self.paths.is_in_hidden_folder(path),
        }
    }

    /// Keeps the git directory of each worktree that the sandbox cannot see read-only. Git there takes
    /// such a worktree for deleted, and `prune` or `gc` would drop its index.
    fn protect_unseen_worktrees(&mut self) {
        let Some(store) = &self.git_store else { return };
        let git_dirs: BTreeSet<_> = repository::linked_git_dirs(store).collect();
        for gone in self.unseen_worktrees.extract_if(.., |git_dir| !git_dirs.contains(git_dir)) {
            self.paths.entries.remove(&gone);
        }
        for git_dir in git_dirs {
            let is_new_and_unseen = !self.unseen_worktrees.contains(&git_dir)
                && self.paths.layers.at(&git_dir) == Some(&Layer::Shared { writable: true })
                && repository::linked_dot_git(&git_dir).is_some_and(|dot_git| self.stat(&dot_git).is_err())
                && canonical(&git_dir) == git_dir;
            if is_new_and_unseen {
                if self.paths.entries.get(&git_dir).is_none_or(|known| known.seal < Seal::ReadOnly) {
                    self.paths.entries.insert(git_dir.clone(), Protection::new(Seal::ReadOnly, true));
                }
                self.unseen_worktrees.insert(git_dir);
            }
        }
    }

    /// Hides the host's Unix sockets in the shared folders. A read-only mount does not prevent connecting.
    pub fn hide_host_sockets(&self) -> Result<(), Problem> {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        let bound: BTreeSet<_> = table.split(|byte| *byte == b'\n').filter_map(bound_path).collect();
        let mut exposed = Vec::new();
        for path in bound.into_iter().map(canonical) {
            let is_shared = matches!(self.paths.layers.at(&path), Some(Layer::Shared { .. }));
            let is_allowed = self.allowed_sockets.iter().any(|allowed| path.starts_with(allowed));
            if is_shared && !is_allowed && self.stat(&path).is_ok_and(is_socket) {
                exposed.push((path, Seal::Hidden));
            }
        }
        mount_helper::apply(&self.namespace, &exposed)
    }

    /// A path's status as the sandbox sees it.
    fn stat(&self, path: &Path) -> rustix::io::Result<Statx> {
        statx(&self.root, relative(path), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE)
    }
}

fn is_mount(found: Statx) -> bool {
    found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

fn is_socket(found: Statx) -> bool {
    FileType::from_raw_mode(found.stx_mode.into()) == FileType::Socket
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// The last column of a row of /proc/net/unix, if it is an absolute path.
fn bound_path(row: &[u8]) -> Option<&Path> {
    let start = row.iter().position(|byte| matches!(byte, b'/' | b'@'))?;
    (row[start] == b'/' && row[..start].ends_with(b" ")).then(|| Path::new(OsStr::from_bytes(&row[start..])))
}
