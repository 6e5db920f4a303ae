//! Finds the seals that the host has moved, by renaming a protected path.
//!
//! Such a path stays protected under its new name until the sandbox restarts, since it may be an editor's backup of a
//! secret. It needs an entry all the same: without one, git would take the files in a hidden folder for deleted.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_policy::AccessPlan;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, statx};

use super::inside::{Inside, is_mount, name_of};
use super::layers::Layer;
use super::mount_helper::Seal;
use super::protected_paths::ProtectedPaths;

const MAX_TABLE_BYTES: u64 = 64 << 20;

/// Gives each moved seal an entry, and drops the entries of those that have gone. Returns the new ones that no rule names.
pub fn follow(paths: &mut ProtectedPaths, plan: &AccessPlan, inside: &Inside) -> Vec<PathBuf> {
    let Ok(table) = read_bounded(&name_of(&inside.root).join("proc/1/mountinfo"), MAX_TABLE_BYTES) else {
        return Vec::new();
    };
    let seals: Vec<_> = table.split(|byte| *byte == b'\n').filter_map(read_only_mount).collect();
    for gone in paths.moved.extract_if(.., |path| seals.iter().all(|(point, _)| point != path)) {
        paths.entries.remove(&gone);
    }
    let mut new = Vec::new();
    for (point, seal) in seals {
        let can_be_sealed = match paths.layers.at(&point) {
            Some(Layer::Shared { writable }) => *writable || seal == Seal::Hidden,
            _ => false,
        };
        let is_known = || {
            paths.entries.contains_key(&point)
                || point
                    .ancestors()
                    .any(|above| paths.entries.get(above).is_some_and(|entry| entry.seal >= seal))
                || plan.git_stores.iter().any(|store| point.starts_with(store))
        };
        if !can_be_sealed || is_known() || !is_plain_on_host(&point) {
            continue;
        }
        paths.add(&point, seal);
        let rule = if seal == Seal::Hidden {
            plan.rules.read_denial(&point)
        } else {
            plan.rules.write_denial(&point)
        };
        if rule.is_none() && paths.moved.insert(point.clone()) {
            new.push(point);
        }
    }
    new
}

/// Whether it is neither a mount of the host's own nor a socket, which is hidden without an entry.
fn is_plain_on_host(path: &Path) -> bool {
    statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE).is_ok_and(|found| {
        !is_mount(found) && FileType::from_raw_mode(found.stx_mode.into()) != FileType::Socket
    })
}

/// A row's mount point, and the seal that it would be. A cover's source lies in the sandbox's own folder.
fn read_only_mount(row: &[u8]) -> Option<(PathBuf, Seal)> {
    let [_, _, _, source, point, options, ..] = row.split(|byte| *byte == b' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_cover = memchr::memmem::find(source, b"/.pi-sbx/").is_some();
    options
        .starts_with(b"ro")
        .then(|| (unescaped(point), if is_cover { Seal::Hidden } else { Seal::ReadOnly }))
}

/// The kernel writes a space, a tab, a line's end and a backslash in octal.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(
            u8::from_str_radix(&String::from_utf8_lossy(digits), 8).into_iter().chain(rest.iter().copied()),
        );
    }
    OsString::from_vec(bytes).into()
}
