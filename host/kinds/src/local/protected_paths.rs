//! Which paths inside the shared folders need a mount over them. This only reads the file system.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_policy::AccessPlan;
use pi_sbx_protocol::path_rules::Effect;

use super::layers::{Layer, Layers};
use super::mount_helper::Seal;

/// How many paths are checked before each call, at a system call each. The rest are checked periodically.
const MAX_CHECKED_EACH_CALL: usize = 64;

pub struct Protection {
    pub seal: Seal,
    /// Whether our mount has been made. Before that, a mount at the path is the host's own.
    pub is_applied: bool,
    pub is_checked_each_call: bool,
}

impl Protection {
    pub fn new(seal: Seal, is_checked_each_call: bool) -> Self {
        Self { seal, is_applied: false, is_checked_each_call }
    }
}

pub struct ProtectedPaths {
    pub layers: Layers,
    pub entries: BTreeMap<PathBuf, Protection>,
    checked_each_call: usize,
}

impl ProtectedPaths {
    pub fn new(plan: &AccessPlan, layers: Layers) -> Self {
        let mut paths = Self { layers, entries: BTreeMap::new(), checked_each_call: 0 };
        for grant in plan.grants.iter().filter(|grant| !grant.is_default()) {
            paths.pin_parents(&grant.path);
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
            let is_made_by_bubblewrap = self.layers.at(folder) == Some(&Layer::Scratch)
                && !self.layers.0.contains_key(folder)
                && self.layers.0.keys().any(|layer| layer.starts_with(folder));
            if is_made_by_bubblewrap {
                // Only the host can drop a mount, and it cannot reach this folder.
                self.entries.entry(folder.into()).or_insert(Protection::new(Seal::Pinned, false));
            } else {
                self.insert(folder.into(), Seal::Pinned);
            }
        }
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
        let is_checked = !path.starts_with("/etc") && self.checked_each_call < MAX_CHECKED_EACH_CALL;
        let entry = self.entries.entry(path).or_insert_with(|| {
            self.checked_each_call += usize::from(is_checked);
            Protection::new(seal, is_checked)
        });
        if seal > entry.seal {
            (entry.seal, entry.is_applied) = (seal, false);
        }
    }

    pub fn is_in_hidden_folder(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .any(|above| self.entries.get(above).is_some_and(|entry| entry.seal == Seal::Hidden))
    }
}
