//! Keeps each shared path leading to what the host has there.
//!
//! A mount holds a file, not its name. When an editor saves by renaming, or a folder is made anew, the
//! sandbox would go on using the old one.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use pi_sbx_base::Problem;
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::GrantSource;
use pi_sbx_protocol::SandboxPath;
use rustix::fs::{CWD, FileType, fstat};

use super::cover::Cover;
use super::inside::{Inside, is_mount, open_without_symlinks};
use super::layers::{Layer, Layers};
use super::mount_helper::{self, Operation};
use super::protected_paths::ProtectedPaths;

/// The layers that the mount helper adds, and not bubblewrap, which reads the whole table of mounts for each
/// one. They are those of an allow glob, with nothing below them.
pub fn late(plan: &AccessPlan, layers: &Layers) -> BTreeSet<PathBuf> {
    let paths =
        plan.grants.iter().filter(|grant| grant.source == GrantSource::Implied).map(|grant| &grant.path);
    let is_late = |path: &&PathBuf| {
        matches!(layers.0.get(*path), Some(Layer::Shared { .. }))
            && layers.below(path).count() == 1
            && !matches!(path.parent().and_then(|parent| layers.at(parent)), Some(Layer::Cache(_)))
            // The worker names these to Landlock as it starts.
            && !plan.sockets.contains(path)
    };
    paths.filter(is_late).cloned().collect()
}

/// Adds the late layers, and checks that all are as planned. Mounts are made by name, and another
/// sandbox in the same folder could have swapped one for a symlink.
pub fn complete(plan: &AccessPlan, layers: &Layers, inside: &Inside) -> Result<(), Problem> {
    let mut operations = Vec::new();
    for path in late(plan, layers) {
        let outer = path.ancestors().skip(1).find_map(|above| layers.0.get_key_value(above));
        if let (Ok(real), None | Some((_, Layer::Scratch | Layer::EmptyReadOnly))) = (path.metadata(), outer)
        {
            let layer = SandboxPath::new(outer.map_or(Path::new("/"), |(root, _)| root));
            operations.push((path.clone(), Operation::Create { cover: Cover::like(&real), layer }));
        }
        operations.extend(share(&path, &layers.0[&path]).map(|operation| (path, operation)));
    }
    mount_helper::apply(&inside.namespace, &operations)?;
    for (path, layer) in &layers.0 {
        let is_hidden = *layer != Layer::EmptyReadOnly
            || (inside.open(path).is_ok() && inside.stat(path).is_ok_and(is_mount));
        if !is_hidden || (matches!(layer, Layer::Shared { .. }) && !is_current(path, path, inside)) {
            let what = format!("{} changed while the sandbox was starting.", path.display());
            return Err(Problem::new(what, "Check what is there."));
        }
    }
    Ok(())
}

/// The host's paths that the layers are made from.
pub fn sources(layers: &Layers) -> impl Iterator<Item = &Path> {
    layers.0.iter().filter_map(|(path, layer)| source(path, layer))
}

/// Mounts again what the host has replaced. Returns the layers for which that is not possible, or not
/// safe because what is mounted inside them would be gone for a moment.
pub fn mend<'a>(paths: &'a ProtectedPaths, inside: &Inside) -> Vec<&'a Path> {
    let mut stale = Vec::new();
    for (path, layer) in &paths.layers.0 {
        let (Some(source), Some(operation)) = (source(path, layer), share(path, layer)) else { continue };
        if paths.is_covered(path) || is_current(path, source, inside) {
            continue;
        }
        if matches!(layer, Layer::Cache(_)) {
            // A failure shows below.
            paths.layers.prepare_caches().ok();
        }
        let is_alone = paths.layers.below(path).count() == 1 && !paths.has_mounts_in(path);
        let kind = |opened: rustix::io::Result<OwnedFd>| {
            opened.and_then(fstat).map(|it| FileType::from_raw_mode(it.st_mode))
        };
        let is_same_kind = kind(inside.open(path)) == kind(open_without_symlinks(CWD, source));
        let unmount = inside.stat(path).is_ok_and(is_mount).then_some(Operation::Unmount);
        let operations: Vec<_> =
            unmount.into_iter().chain([operation]).map(|each| (path.clone(), each)).collect();
        if !(is_alone
            && is_same_kind
            && mount_helper::apply(&inside.namespace, &operations).is_ok()
            && is_current(path, source, inside))
        {
            stale.push(path.as_path());
        }
    }
    stale
}

fn source<'a>(path: &'a Path, layer: &'a Layer) -> Option<&'a Path> {
    match layer {
        Layer::Shared { .. } => Some(path),
        Layer::Cache(kept) => Some(kept),
        _ => None,
    }
}

fn share(path: &Path, layer: &Layer) -> Option<Operation> {
    let writable = *layer != Layer::Shared { writable: false };
    Some(Operation::Share { source: SandboxPath::new(source(path, layer)?), writable })
}

fn is_current(path: &Path, source: &Path, inside: &Inside) -> bool {
    let identity =
        |opened: rustix::io::Result<OwnedFd>| opened.and_then(fstat).map(|it| (it.st_dev, it.st_ino));
    let mounted = identity(inside.open(path));
    mounted.is_ok()
        && mounted == identity(open_without_symlinks(CWD, source))
        && inside.stat(path).is_ok_and(is_mount)
}
