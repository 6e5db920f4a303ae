//! The paths that are protected inside what is shared, and whether each still is.
//!
//! A mount sits on a file, not on its name. When the host replaces the file, as `git config` and
//! most editors do, the kernel drops the mount.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::path_rules::Effect;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxAttributes, StatxFlags, fstat, statx};
use rustix::io::Errno;

use super::layout::layers::{Layer, Layers};
use super::layout::{Layout, Role};
use super::placeholder::Placeholder;
use super::sealer::{self, Seal, open_exactly};
use crate::host::canonical;
use crate::problem::Problem;
use crate::repository;
use crate::trail::Trail;

/// How many seals are looked at before each call, at a system call each. The rest wait for the patrol.
const MAX_FOR_EACH_CALL: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    /// Seals whatever exists.
    Whole,
    BeforeCall,
    /// A command may be running, and `git init` must be able to finish the files that it has begun.
    Patrol,
}

struct Entry {
    seal: Seal,
    /// Until then, a mount there is the host's own.
    applied: bool,
    for_each_call: bool,
}

pub struct Seals {
    layers: Layers,
    namespace: OwnedFd,
    root: OwnedFd,
    entries: BTreeMap<PathBuf, Entry>,
    for_each_call: usize,
    placeholder: Placeholder,
    git_store: Option<PathBuf>,
    /// Git's folders for work trees that the sandbox cannot see.
    unseen_trees: BTreeSet<PathBuf>,
}

impl Seals {
    pub fn new(layout: &Layout, layers: Layers, namespace: OwnedFd, root: OwnedFd) -> Result<Self, Problem> {
        // Git does not mind an empty folder, and a mount needs one.
        if let Some(store) = layout.git_store.as_ref().filter(|store| store.join("HEAD").is_file()) {
            std::fs::create_dir(store.join("hooks")).ok();
        }
        let placeholder = Placeholder::new(&layout.workspace);
        let mut seals = Self {
            layers,
            namespace,
            root,
            entries: BTreeMap::new(),
            for_each_call: 0,
            placeholder,
            git_store: layout.git_store.clone(),
            unseen_trees: BTreeSet::new(),
        };
        seals.check_layers()?;
        for grant in layout.grants.iter().filter(|grant| matches!(grant.role, Role::Named | Role::Implied)) {
            seals.pin_way_to(&grant.path);
        }
        seals.add(&layout.workspace.join(".git"), Seal::Pinned);
        seals.add(&layout.workspace.join(".pi"), Seal::ReadOnly);
        for rule in
            layout.rules.0.iter().map(|each| &each.rule).filter(|rule| rule.effect != Effect::AllowRead)
        {
            let base = rule.base.as_path();
            // A folder that is renamed would take its files out of the rule's reach at the next start.
            seals.pin_way_to(&base.join(rule.glob.as_ref().map_or("", |_| "*")));
            if rule.glob.is_none() {
                seals.add(base, seal_for(rule.effect));
            }
        }
        Ok(seals)
    }

    /// Bubblewrap takes names, and another sandbox in the same folder could have swapped one for a link.
    fn check_layers(&self) -> Result<(), Problem> {
        let identity =
            |opened: rustix::io::Result<OwnedFd>| opened.and_then(fstat).map(|it| (it.st_dev, it.st_ino));
        for (path, layer) in &self.layers.0 {
            let inside = identity(open_exactly(&self.root, relative(path)));
            let is_right = match layer {
                Layer::Shared { .. } => inside.is_ok() && inside == identity(open_exactly(CWD, path)),
                Layer::Hollow => inside.is_ok() && self.look(path).is_ok_and(is_mount),
                _ => true,
            };
            if !is_right {
                return Err(Problem::new(
                    format!("{} changed while the sandbox was starting.", path.display()),
                    "Check what is there.",
                ));
            }
        }
        Ok(())
    }

    /// Protects what the path leads to, and the links on the way.
    pub fn add(&mut self, path: &Path, seal: Seal) {
        let Trail { real, links } = Trail::follow(path);
        for (link, _) in links {
            self.insert(link, Seal::Pinned);
        }
        self.insert(real, seal);
    }

    pub fn pin_way_to(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            let is_ours = matches!(self.layers.at(folder), Some(Layer::Scratch))
                && self.layers.0.keys().any(|layer| layer.starts_with(folder));
            if is_ours && !self.layers.0.contains_key(folder) {
                // Only the host drops a mount, and it cannot reach these.
                self.entries.entry(folder.into()).or_insert(Entry {
                    seal: Seal::Pinned,
                    applied: false,
                    for_each_call: false,
                });
            } else {
                self.insert(folder.into(), Seal::Pinned);
            }
        }
    }

    fn insert(&mut self, path: PathBuf, seal: Seal) {
        let Some(Layer::Shared { writable }) = self.layers.at(&path) else { return };
        let is_needless = seal == Seal::Pinned && self.layers.0.contains_key(&path);
        if is_needless || !writable && seal != Seal::Hidden {
            return;
        }
        let for_each_call = !path.starts_with("/etc") && self.for_each_call < MAX_FOR_EACH_CALL;
        let entry = self.entries.entry(path).or_insert_with(|| {
            self.for_each_call += usize::from(for_each_call);
            Entry { seal, applied: false, for_each_call }
        });
        if seal > entry.seal {
            (entry.seal, entry.applied) = (seal, false);
        }
    }

    /// To git in the sandbox such a work tree has been deleted, and `prune` or `gc` would drop its index.
    fn protect_unseen_trees(&mut self) {
        let Some(store) = &self.git_store else { return };
        let states: BTreeSet<_> = repository::linked_states(store).collect();
        for gone in self.unseen_trees.extract_if(.., |state| !states.contains(state)) {
            self.entries.remove(&gone);
        }
        for state in states {
            let is_new_and_unseen = !self.unseen_trees.contains(&state)
                && matches!(self.layers.at(&state), Some(Layer::Shared { writable: true }))
                && repository::linked_tree(&state).is_some_and(|dot_git| self.look(&dot_git).is_err())
                && canonical(&state) == state;
            if is_new_and_unseen {
                let entry = Entry { seal: Seal::ReadOnly, applied: false, for_each_call: true };
                if self.entries.get(&state).is_none_or(|known| known.seal < entry.seal) {
                    self.entries.insert(state.clone(), entry);
                }
                self.unseen_trees.insert(state);
            }
        }
    }

    pub fn restore(&mut self, round: Round) -> Result<(), Problem> {
        self.protect_unseen_trees();
        let mut due: Vec<(&Path, Seal)> = Vec::new();
        for (path, entry) in &self.entries {
            let is_looked_at = match round {
                Round::Whole => true,
                Round::BeforeCall => entry.for_each_call,
                Round::Patrol => entry.applied,
            };
            let is_due = is_looked_at
                && match self.look(path) {
                    Ok(found) => !(entry.applied && is_mount(found)),
                    Err(Errno::NOENT) => *path == self.placeholder.path && self.placeholder.make(),
                    Err(Errno::NOTDIR) => false,
                    // The sandbox may have closed a folder for the moment.
                    Err(_) => !self.is_under_cover(path),
                };
            if is_due {
                due.push((path, entry.seal));
            }
        }
        sealer::apply(&self.namespace, &due)?;
        for path in due.into_iter().map(|(path, _)| path.to_owned()).collect::<Vec<_>>() {
            self.entries.entry(path).and_modify(|entry| entry.applied = true);
        }
        Ok(())
    }

    fn is_under_cover(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .any(|above| self.entries.get(above).is_some_and(|entry| entry.seal == Seal::Hidden))
    }

    /// A read-only mount does not keep anyone from connecting to a socket in it.
    pub fn cover_sockets(&self, allowed: &[PathBuf]) -> Result<(), Problem> {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        let bound: BTreeSet<_> = table.split(|byte| *byte == b'\n').filter_map(bound_path).collect();
        let exposed: Vec<_> = (bound.into_iter().map(canonical))
            .filter(|path| matches!(self.layers.at(path), Some(Layer::Shared { .. })))
            .filter(|path| !allowed.iter().any(|allowed| path.starts_with(allowed)))
            .filter(|path| {
                self.look(path)
                    .is_ok_and(|found| FileType::from_raw_mode(found.stx_mode.into()) == FileType::Socket)
            })
            .collect();
        sealer::apply(
            &self.namespace,
            &exposed.iter().map(|path| (path.as_path(), Seal::Hidden)).collect::<Vec<_>>(),
        )
    }

    /// As the sandbox sees it.
    fn look(&self, path: &Path) -> rustix::io::Result<Statx> {
        statx(&self.root, relative(path), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE)
    }
}

pub fn seal_for(effect: Effect) -> Seal {
    if effect == Effect::DenyRead { Seal::Hidden } else { Seal::ReadOnly }
}

fn is_mount(found: Statx) -> bool {
    found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// The last column of a row of /proc/net/unix, if it is an absolute path.
fn bound_path(row: &[u8]) -> Option<&Path> {
    let start = row
        .iter()
        .position(|byte| matches!(byte, b'/' | b'@'))
        .filter(|&at| row[at] == b'/' && row[..at].ends_with(b" "))?;
    Some(Path::new(OsStr::from_bytes(&row[start..])))
}
