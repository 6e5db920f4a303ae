//! Which paths inside the shared folders need a mount over them. This only reads the file system.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_policy::AccessPlan;
use pi_sbx_protocol::path_rules::{Effect, is_in_packages};

use super::cover::Cover;
use super::layers::{Layer, Layers};
use super::mount_helper::Seal;

pub struct Protection {
    pub seal: Seal,
    /// Whether our mount has been made. Before that, a mount at the path is the host's own.
    pub is_applied: bool,
    /// What is mounted there in place of the plain seal.
    pub cover: Option<Cover>,
}

impl Protection {
    pub fn new(seal: Seal) -> Self {
        Self { seal, is_applied: false, cover: None }
    }
}

pub struct ProtectedPaths {
    pub layers: Layers,
    pub entries: BTreeMap<PathBuf, Protection>,
    /// The folders that a running command may still be making. They get no mount yet.
    pub deferred: Vec<PathBuf>,
    /// The entries that are only there because the host has moved a protected path to them.
    pub moved: BTreeSet<PathBuf>,
}

impl ProtectedPaths {
    pub fn new(plan: &AccessPlan, layers: Layers) -> Self {
        let mut paths =
            Self { layers, entries: BTreeMap::new(), deferred: Vec::new(), moved: BTreeSet::new() };
        for grant in plan.grants.iter().filter(|grant| !grant.is_default()) {
            // An installer must be able to replace a package that is only exempt from a denial.
            if paths.layers.0.contains_key(&grant.path) || !is_in_packages(&grant.path) {
                paths.pin_parents(&grant.path);
            }
        }
        paths.add(&plan.workspace.join(".git"), Seal::Pinned);
        paths.add(&plan.workspace.join(".pi"), Seal::ReadOnly);
        for rule in plan.rules.0.iter().map(|each| &each.rule).filter(|rule| rule.effect != Effect::AllowRead)
        {
            // Renaming a parent would take its files out of the rule's reach at the next start.
            let base = rule.base.as_path();
            if rule.glob.is_some() {
                paths.pin_parents(&base.join("*"));
            } else {
                paths.pin_parents(base);
                paths.add(base, Seal::for_denial(rule.effect));
            }
        }
        paths
    }

    /// Protects what the path leads to, and pins the symlinks on the way.
    pub fn add(&mut self, path: &Path, seal: Seal) {
        let ResolvedPath { real, symlinks } = ResolvedPath::new(path);
        for (symlink, _) in symlinks {
            self.insert(symlink, Seal::Pinned);
        }
        self.insert(real, seal);
    }

    /// Keeps every folder above the path from being renamed or removed.
    pub fn pin_parents(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            if self.is_made_by_bubblewrap(folder) {
                self.entries.entry(folder.into()).or_insert(Protection::new(Seal::Pinned));
            } else {
                self.insert(folder.into(), Seal::Pinned);
            }
        }
    }

    /// Whether it is a folder in memory that is only there to hold a layer.
    pub fn is_made_by_bubblewrap(&self, folder: &Path) -> bool {
        self.layers.at(folder) == Some(&Layer::Scratch)
            && !self.layers.0.contains_key(folder)
            && self.layers.below(folder).next().is_some()
    }

    fn insert(&mut self, path: PathBuf, seal: Seal) {
        let is_needed = match (self.layers.at(&path), seal) {
            (Some(Layer::Shared { .. }), Seal::Hidden) => true,
            (Some(Layer::Shared { writable: true }), Seal::ReadOnly) => true,
            // A layer's own top is a mount point already.
            (Some(Layer::Shared { writable: true }), Seal::Pinned) => !self.layers.0.contains_key(&path),
            _ => false,
        };
        if !is_needed {
            return;
        }
        let entry = self.entries.entry(path).or_insert(Protection::new(seal));
        if seal > entry.seal {
            *entry = Protection::new(seal);
        }
    }

    /// Whether the path is hidden, or lies in a hidden folder.
    pub fn is_covered(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.entries.get(above).is_some_and(|entry| entry.seal == Seal::Hidden))
    }

    pub fn has_mounts_in(&self, folder: &Path) -> bool {
        let after = self.entries.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        after.take_while(|(path, _)| path.starts_with(folder)).any(|(_, entry)| entry.is_applied)
    }

    pub fn forget_below(&mut self, folder: &Path) {
        self.entries.retain(|path, _| !path.starts_with(folder));
    }
}
