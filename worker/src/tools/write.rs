//! write: a file's whole content, and the folders above it.

use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

use super::refresh::CacheRefresher;
use super::save::SaveTarget;
use super::{Finished, ToolError, error, files, whole_text};

pub fn run(
    path: &Path,
    refresher: &CacheRefresher,
    given: &str,
    content: &[u8],
    cancel: &CancellationToken,
) -> Result<Finished, ToolError> {
    let target = SaveTarget::resolve(path, refresher)?;
    let replaced = match &target.found {
        Ok(metadata) if files::is_null_device(metadata) => None,
        Ok(_) => {
            // Opening asks the kernel whether the file may be written, which a rename would not.
            let original =
                files::retry(|| target.open(OFlags::RDWR).or_else(|_| target.open(OFlags::WRONLY)))
                    .map_err(|cause| ToolError::at(cause, "open", path))?;
            target.replace(original, content, cancel)?
        }
        Err(_) if target.has_folder() => target.create(content, cancel).map(|()| None)?,
        Err(_) => {
            let mut made = Vec::new();
            path.parent()
                .filter(|folder| !folder.is_dir())
                .map_or(Ok(()), |folder| make_folders(folder, &mut made))
                .and_then(|()| SaveTarget::resolve(path, refresher)?.create(content, cancel))
                .inspect_err(|_| {
                    for folder in made.iter().rev() {
                        let _ = fs::remove_dir(folder);
                    }
                })?;
            None
        }
    };
    Ok(Finished { answer: whole_text(format!("Successfully wrote to {given}")), replaced })
}

/// Like `mkdir -p`, but it says which folders it made, and fails in Node's words.
fn make_folders<'a>(folder: &'a Path, made: &mut Vec<&'a Path>) -> Result<(), ToolError> {
    let mut missing = vec![folder];
    let mut climbing = true;
    while let Some(&next) = missing.last() {
        let fail = |cause: io::Error| ToolError::at(cause, "mkdir", next);
        match (fs::create_dir(next), next.parent()) {
            (Ok(()), _) => made.push(next),
            (Err(cause), Some(parent)) if climbing && error::is(&cause, &[Errno::NOENT]) => {
                missing.push(parent);
                continue;
            }
            (Err(cause), _) => match fs::metadata(next) {
                Ok(metadata) if metadata.is_dir() => {}
                // The name is taken by a dangling symlink.
                Err(dangling) if error::is(&cause, &[Errno::EXIST]) => {
                    return Err(fail(if next == folder { dangling } else { Errno::NOTDIR.into() }));
                }
                _ => return Err(fail(cause)),
            },
        }
        climbing = false;
        missing.pop();
    }
    Ok(())
}
