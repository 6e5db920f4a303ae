//! Writing over a file that a rename cannot replace. Once begun, it is not cancelled.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::FallocateFlags;

use crate::tools::{ToolError, error};

pub fn overwrite((file, path): (&File, &Path), size: u64, content: &[u8]) -> Result<(), ToolError> {
    // Only what will be overwritten needs a copy. A file that may not be read gets none.
    let old = read_start(file, content.len());
    let seen = old.as_ref().map_or(0, |old| old.len() as u64);
    // Content beyond the reported size means a kernel setting or the like: it takes one write.
    let (over, beyond) =
        content.split_at(if seen > size { content.len() } else { size.min(content.len() as u64) as usize });
    let size = size.max(seen);

    if let Err(cause) = reserve(file, size, content.len() as u64, beyond) {
        let _ = file.set_len(size);
        return Err(ToolError::during(cause, "write"));
    }
    let written = (|| {
        file.write_all_at(over, 0)?;
        super::close(file.try_clone()?)?;
        file.set_len(content.len() as u64)
    })();
    written.map_err(|cause| {
        let cause = ToolError::during(cause, "write");
        match old.and_then(|old| restore(file, &old, size)) {
            Ok(()) => cause,
            Err(_) => ToolError::Torn { cause: cause.into(), path: path.into() },
        }
    })
}

/// Claims all the space while the old content is still whole: holes, and what lies past its end.
fn reserve(file: &File, old_size: u64, new_size: u64, beyond: &[u8]) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, new_size).map_err(io::Error::from) {
        Err(cause) if error::is(&cause, super::NO_ROOM) => Err(cause),
        _ => file.write_all_at(beyond, old_size),
    }
}

fn restore(file: &File, old: &[u8], size: u64) -> io::Result<()> {
    file.set_len(size)?;
    // What stopped the write may stop this too, at the place past which nothing has changed.
    file.write_all_at(old, 0)
        .or_else(|cause| if read_start(file, old.len())? == old { Ok(()) } else { Err(cause) })
}

fn read_start(file: &File, bytes: usize) -> io::Result<Vec<u8>> {
    // Not `read_to_end`, whose reads start small: on a mount with no cache each is a request.
    let (mut start, mut filled) = (vec![0; bytes], 0);
    while filled < bytes {
        match file.read_at(&mut start[filled..], filled as u64) {
            Ok(0) => break,
            Ok(more) => filled += more,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    start.truncate(filled);
    Ok(start)
}
