//! Where each tool keeps its settings, and which of its keys are known to be safe.

mod cargo;
mod environment;
mod git;
mod git_conditions;
mod git_keys;
mod go;
mod java;
mod javascript;
mod python;
mod versions;

use std::fs;
use std::path::PathBuf;

use crate::host::Host;
use crate::importer::Importer;
use crate::settings::Settings;

/// The limit on the workspace's folders in which a tool's files are looked for.
const MAX_FOLDERS: usize = 200;
const ALL_MARKERS: [&str; 5] =
    [cargo::MARKERS, go::MARKERS, java::MARKERS, javascript::MARKERS, python::MARKERS];

pub fn import(host: &Host) -> Settings {
    let mut importer = Importer::new(host);
    for tool in [
        git::import,
        javascript::import,
        python::import,
        cargo::import,
        go::import,
        java::import,
        versions::import,
        environment::import,
    ] {
        tool(&mut importer);
    }
    let Importer { mut settings, markers, .. } = importer;
    if markers.iter().any(|names| !names.is_empty()) {
        let folders = project_folders(host);
        let is_used = |names: &str| {
            names
                .split(' ')
                .any(|name| folders.iter().any(|folder| folder.join(name).symlink_metadata().is_ok()))
        };
        // A new project may come to use any tool, and so may one that is too large to tell.
        if folders.len() < MAX_FOLDERS && ALL_MARKERS.into_iter().any(is_used) {
            for (loss, names) in settings.losses.iter_mut().zip(markers) {
                loss.needs_notice &= names.is_empty() || is_used(names);
            }
        }
    }
    settings
}

/// The workspace, the folders above it, and those directly in it.
fn project_folders(host: &Host) -> Vec<PathBuf> {
    let entries = fs::read_dir(&host.project.workspace).into_iter().flatten().flatten();
    let inner =
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
    host.project.folders().map(PathBuf::from).chain(inner).take(MAX_FOLDERS).collect()
}
