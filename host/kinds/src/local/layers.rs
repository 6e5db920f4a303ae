//! The sandbox's file system as bubblewrap builds it. The map's order puts each folder before what is in it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::{MAX_SYMLINKS, ResolvedPath, normalize};
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::{Grant, GrantSource, defaults};
use pi_sbx_protocol::path_rules::Effect;

const MAX_AMENDED_BYTES: u64 = 4 << 20;

/// The content of files that are yet to become layers.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The host's file or folder, at the same path.
    Shared {
        writable: bool,
    },
    /// An empty, writable folder that lasts until the worker ends.
    Scratch,
    /// A hidden folder. It has nothing but the layers in it.
    EmptyReadOnly,
    /// A writable folder that is kept in this one of the host: a cache, or a private copy of the project.
    Cache(PathBuf),
    Symlink(PathBuf),
    File(Vec<u8>),
    /// A read-only file in place of one that is shared.
    Replacement(Vec<u8>),
    /// Another folder of the host, read-only.
    View(PathBuf),
}

#[derive(Default)]
pub struct Layers(pub BTreeMap<PathBuf, Layer>);

impl Layers {
    /// The layer that a path is, or lies in.
    pub fn at(&self, path: &Path) -> Option<&Layer> {
        path.ancestors().find_map(|above| self.0.get(above))
    }

    /// The layers at and in a folder.
    pub fn below(&self, folder: &Path) -> impl Iterator<Item = (&PathBuf, &Layer)> {
        let after = self.0.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        after.take_while(move |(path, _)| path.starts_with(folder))
    }

    /// Adds a layer, unless bubblewrap would have to make it in a folder of the host or over another layer.
    pub fn add_if_free(&mut self, path: PathBuf, layer: Layer) {
        if matches!(self.at(&path), None | Some(Layer::Scratch | Layer::EmptyReadOnly))
            && self.below(&path).next().is_none()
        {
            self.0.insert(path, layer);
        }
    }

    /// Adds a file where `path` leads in the sandbox, if that place is free.
    pub fn add_file(&mut self, path: &Path, content: Vec<u8>) {
        self.add_if_free(self.follow(path), Layer::File(content));
    }

    /// Covers a file that the sandbox has read-only. Its path must have no symlink in it.
    pub fn replace(&mut self, path: PathBuf, content: Vec<u8>) {
        if matches!(self.at(&path), Some(Layer::Shared { writable: false } | Layer::View(_))) {
            self.0.insert(path, Layer::Replacement(content));
        }
    }

    /// Covers a read-only file of the host with a changed copy. Returns whether the sandbox has such a file.
    pub fn amend(&mut self, plan: &AccessPlan, path: &Path, change: impl FnOnce(Vec<u8>) -> Vec<u8>) -> bool {
        let file = ResolvedPath::new(path);
        if self.at(&file.real) == Some(&Layer::Shared { writable: false })
            && !plan.can_redirect(&file)
            && plan.rules.read_denial(&file.real).is_none()
            && let Ok(own) = read_bounded(&file.real, MAX_AMENDED_BYTES)
        {
            self.replace(file.real, change(own));
            return true;
        }
        false
    }

    /// Where a path leads through the symlinks among the layers.
    fn follow(&self, path: &Path) -> PathBuf {
        let mut path = path.to_owned();
        for _ in 0..MAX_SYMLINKS {
            let Some((link, Layer::Symlink(target))) =
                path.ancestors().find_map(|above| self.0.get_key_value(above))
            else {
                break;
            };
            let rest = path.strip_prefix(link).unwrap_or(&path);
            path = normalize(&link.with_file_name("").join(target).join(rest));
        }
        path
    }

    /// Works out the layers. It only reads; [`Self::prepare_caches`] makes what they need.
    pub fn of(plan: &AccessPlan) -> Self {
        let mut layers = Self::default();
        for (path, layer) in wanted_layers(plan) {
            let is_needed = match (layers.at(&path), &layer) {
                (Some(Layer::Shared { writable: outer }), Layer::Shared { writable }) => *writable && !outer,
                // Bubblewrap would make a missing mount point on the host.
                (Some(Layer::Shared { .. }), _) => path.is_dir(),
                _ => true,
            };
            if is_needed {
                layers.0.insert(path, layer);
            }
        }
        if let Some(caches) = &plan.caches {
            let usual = defaults::CACHES.iter().map(|name| (*name, plan.home.join(name)));
            let moved =
                plan.settings.pnpm_store.iter().map(|store| ("pnpm-store", ResolvedPath::new(store).real));
            for (name, path) in usual.chain(moved) {
                if layers.has_room_for_cache(&path) {
                    layers.0.insert(
                        path,
                        Layer::Cache(caches.join(name.trim_start_matches('.').replace('/', "-"))),
                    );
                }
            }
        }
        for (symlink, target) in plan.symlinks.iter().cloned() {
            layers.add_if_free(symlink, Layer::Symlink(target));
        }
        for (symlink, target) in &plan.settings.symlinks {
            layers.add_if_free(layers.follow(symlink), Layer::Symlink(target.clone()));
        }
        if let Some(copy) = &plan.copy {
            layers.0.retain(|path, _| !path.starts_with(&plan.tree));
            layers.0.insert(plan.tree.clone(), Layer::Cache(copy.clone()));
        }
        layers
    }

    fn has_room_for_cache(&self, path: &Path) -> bool {
        let has_mount_point = match self.at(path) {
            None | Some(Layer::Scratch) => true,
            Some(Layer::Shared { writable: false }) => {
                path.is_dir() && ResolvedPath::new(path).symlinks.is_empty()
            }
            _ => false,
        };
        has_mount_point
            && self
                .below(path)
                .all(|(inner, layer)| inner != path && *layer == Layer::Shared { writable: false })
    }

    /// Makes the host's folders for the caches.
    pub fn prepare_caches(&self) -> io::Result<()> {
        for (path, layer) in &self.0 {
            let Layer::Cache(kept) = layer else { continue };
            DirBuilder::new().recursive(true).mode(0o700).create(kept)?;
            // Bubblewrap makes the mount points in it, and would follow a symlink that an earlier sandbox left.
            for (inner, _) in self.below(path) {
                let mut mount_point = kept.clone();
                for name in inner.strip_prefix(path).unwrap_or(inner) {
                    mount_point.push(name);
                    if mount_point.is_symlink() {
                        fs::remove_file(&mount_point)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// A layer for each path that needs one. Of two for the same path, the later replaces the earlier.
fn wanted_layers(plan: &AccessPlan) -> BTreeMap<PathBuf, Layer> {
    let mut wanted = BTreeMap::from(["/tmp", "/var/tmp"].map(|path| (PathBuf::from(path), Layer::Scratch)));
    for parent in plan.grants.iter().flat_map(|grant| grant.path.ancestors().skip(1)) {
        if plan.rules.with(Effect::DenyRead).any(|each| each.names(parent)) {
            wanted.insert(parent.into(), Layer::EmptyReadOnly);
        }
    }
    let is_home_shared = plan
        .grants
        .iter()
        .any(|grant| grant.source != GrantSource::System && plan.home.starts_with(&grant.path));
    if !is_home_shared || plan.rules.read_denial(&plan.home).is_some() {
        wanted.insert(plan.home.clone(), Layer::Scratch);
    }
    for folder in defaults::LOCKED_TOOLCHAINS.map(|name| plan.home.join(name)) {
        let has_entry =
            |grant: &Grant| grant.source == GrantSource::Toolchain && grant.path.parent() == Some(&folder);
        let is_writable = |grant: &Grant| grant.writable && folder.starts_with(&grant.path);
        if is_home_shared && plan.grants.iter().any(has_entry) && !plan.grants.iter().any(is_writable) {
            wanted.insert(folder, Layer::Scratch);
        }
    }
    for writable in [false, true] {
        for grant in plan.grants.iter().filter(|grant| grant.writable == writable) {
            wanted.insert(grant.path.clone(), Layer::Shared { writable });
        }
    }
    wanted
}
