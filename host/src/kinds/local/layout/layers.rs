//! The sandbox's file system as bubblewrap builds it. The map's order puts each folder before what is in it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::path_rules::Effect;

use super::{Layout, Role, defaults};
use crate::trail::Trail;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layer {
    /// The host's own, at the same path.
    Shared {
        writable: bool,
    },
    /// Empty and writable, until the worker ends.
    Scratch,
    /// Hidden, but for the layers in it.
    Hollow,
    /// Kept on the host in this folder.
    Cache(PathBuf),
    Link(PathBuf),
    File(Vec<u8>),
}

#[derive(Default)]
pub struct Layers(pub BTreeMap<PathBuf, Layer>);

impl Layers {
    /// The layer that a path is, or lies in.
    pub fn at(&self, path: &Path) -> Option<&Layer> {
        path.ancestors().find_map(|above| self.0.get(above))
    }

    fn below(&self, folder: &Path) -> impl Iterator<Item = (&PathBuf, &Layer)> {
        self.0.iter().filter(move |(path, _)| path.starts_with(folder))
    }

    /// Bubblewrap would otherwise make it in a folder of the host's.
    pub fn add_if_free(&mut self, path: PathBuf, layer: Layer) {
        if matches!(self.at(&path), None | Some(Layer::Scratch | Layer::Hollow))
            && self.below(&path).next().is_none()
        {
            self.0.insert(path, layer);
        }
    }

    pub fn of(layout: &Layout) -> io::Result<Self> {
        let mut layers = Self::of_grants(layout);
        if let Some(caches) = &layout.caches {
            for name in defaults::CACHES {
                layers.add_cache(
                    layout.home.join(name),
                    caches.join(name.trim_start_matches('.').replace('/', "-")),
                )?;
            }
        }
        let rustup = defaults::moved_rustup().map(|real| (layout.home.join(".rustup"), real));
        for (link, target) in layout.links.iter().cloned().chain(rustup) {
            layers.add_if_free(link, Layer::Link(target));
        }
        Ok(layers)
    }

    fn of_grants(layout: &Layout) -> Self {
        let mut wanted =
            BTreeMap::from(["/tmp", "/var/tmp"].map(|path| (PathBuf::from(path), Layer::Scratch)));
        let is_hidden = |path: &Path| {
            layout.rules.0.iter().any(|each| each.rule.effect == Effect::DenyRead && each.names(path))
        };
        for grant in &layout.grants {
            wanted.extend(
                grant
                    .path
                    .ancestors()
                    .skip(1)
                    .filter(|above| is_hidden(above))
                    .map(|above| (above.into(), Layer::Hollow)),
            );
        }
        let has_home = layout
            .grants
            .iter()
            .any(|grant| grant.role != Role::System && layout.home.starts_with(&grant.path));
        if !has_home || layout.rules.read_denial(&layout.home).is_some() {
            wanted.insert(layout.home.clone(), Layer::Scratch);
        }
        for writable in [false, true] {
            let grants = layout.grants.iter().filter(|grant| grant.writable == writable);
            wanted.extend(grants.map(|grant| (grant.path.clone(), Layer::Shared { writable })));
        }
        let mut layers = Self::default();
        for (path, layer) in wanted {
            let is_needless = match (layers.at(&path), &layer) {
                (Some(Layer::Shared { writable: outer }), Layer::Shared { writable }) => outer >= writable,
                (Some(Layer::Shared { .. }), _) => !path.is_dir(),
                _ => false,
            };
            if !is_needless {
                layers.0.insert(path, layer);
            }
        }
        layers
    }

    fn add_cache(&mut self, path: PathBuf, kept: PathBuf) -> io::Result<()> {
        let has_place = match self.at(&path) {
            Some(Layer::Scratch) => true,
            Some(Layer::Shared { writable: false }) => path.is_dir() && Trail::follow(&path).links.is_empty(),
            _ => false,
        };
        if !has_place
            || self
                .below(&path)
                .any(|(inner, layer)| *inner == path || *layer != Layer::Shared { writable: false })
        {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&kept)?;
        // Bubblewrap makes the mount points in it, and would follow a link that an earlier sandbox left.
        for (inner, _) in self.below(&path) {
            let mut point = kept.clone();
            for name in inner.strip_prefix(&path).unwrap_or(inner) {
                point.push(name);
                if point.is_symlink() {
                    fs::remove_file(&point)?;
                }
            }
        }
        self.0.insert(path, Layer::Cache(kept));
        Ok(())
    }
}
