//! ls. The extension sorts and limits the entries, since their order is the host's locale's.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use pi_sbx_protocol::{Answer, EntryKind, Reply, limits};
use rustix::fs::{AtFlags, FileType, OFlags};
use tokio_util::sync::CancellationToken;

use super::files::{self, Entries};
use super::refresh::CacheRefresher;
use super::{ToolError, check_cancelled};
use crate::capacity::Limit;

pub fn run(path: &Path, refresher: &CacheRefresher, cancel: &CancellationToken) -> Result<Answer, ToolError> {
    let mut entries = Entries::default();
    let (folder, searchable) = files::retry(|| {
        // Only a folder that may be entered opens by way of its dot. In another Pi can stat nothing.
        let (folder, searchable) = match files::open(&path.join("."), OFlags::DIRECTORY) {
            Ok(folder) => (folder, true),
            Err(_) => (files::open(path, OFlags::DIRECTORY)?, false),
        };
        refresher.refresh_content(&folder);
        entries.fill(&folder, cancel)?;
        Ok((folder, searchable))
    })
    .map_err(|cause| explain(path, cause))?;

    let mut sorted: Vec<_> = entries.iter().collect();
    if sorted.len() > limits::LISTED_NAMES {
        return Err(ToolError::TooManyNames(path.into()));
    }
    sorted.sort_unstable_by_key(|&(name, _)| name);
    let mut body = Vec::new();
    for (name, kind) in sorted {
        check_cancelled(cancel)?;
        if kind == FileType::Symlink {
            refresher.refresh_path(&path.join(files::path_of(name)));
        }
        body.push(if searchable { classify(&folder, name, kind) } else { EntryKind::Unknown } as u8);
        body.extend_from_slice(name);
        body.push(0);
        if body.len() > limits::RESULT_BYTES {
            let what = format!("The listing of {}", path.display());
            return Err(ToolError::TooLarge { what, limit: Limit::fixed(limits::RESULT_BYTES) });
        }
    }
    check_cancelled(cancel)?;
    Ok(Answer { reply: Reply::Listing, body })
}

fn classify(folder: &File, name: &[u8], kind: FileType) -> EntryKind {
    let kind = match kind {
        // Pi looks such a name up by its lossy spelling, and finds nothing.
        _ if str::from_utf8(name).is_err() => FileType::Unknown,
        FileType::Symlink => rustix::fs::statat(folder, name, AtFlags::empty())
            .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
        kind => kind,
    };
    match kind {
        FileType::Directory => EntryKind::Directory,
        FileType::Unknown => EntryKind::Unknown,
        _ => EntryKind::Other,
    }
}

fn explain(path: &Path, cause: io::Error) -> ToolError {
    match fs::metadata(path) {
        Err(_) => ToolError::NotFound(path.into()),
        Ok(metadata) if !metadata.is_dir() => ToolError::NotADirectory(path.into()),
        Ok(_) => ToolError::Unlistable(ToolError::at(cause, "scandir", path).into()),
    }
}
