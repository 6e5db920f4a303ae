//! Changes the files in Pi's agent directory that several Pis share.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Adds lines in one write.
pub fn append(path: &Path, lines: &str) -> io::Result<File> {
    let mut file = open(path)?;
    // An editor or a crash may have left the last line without its end.
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    let opening = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{opening}{lines}").as_bytes())?;
    Ok(file)
}

/// Replaces the content in one step. A symlink to the file stays one.
pub fn rewrite(path: &Path, change: impl FnOnce(Vec<u8>) -> io::Result<Vec<u8>>) -> io::Result<()> {
    let (mut file, mut content) = (open(path)?, Vec::new());
    file.read_to_end(&mut content)?;
    let (content, real) = (change(content)?, path.canonicalize()?);
    let mut draft = tempfile::NamedTempFile::new_in(real.with_file_name(""))?;
    draft.write_all(&content).and_then(|()| draft.as_file().sync_data())?;
    draft.persist(real).map(drop).map_err(|error| error.error)
}

/// Opens the file with its lock, and again if it was replaced while we waited for that.
fn open(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    loop {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        file.lock()?;
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return Ok(file);
        }
    }
}
