//! Reading files that a sandbox may control.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Reads a regular file of at most `max_bytes`. A named pipe, a device or a larger file is an error,
/// so a sandbox cannot make the read hang or exhaust memory.
pub fn read_bounded(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over {} KiB", max_bytes >> 10)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_regular_file_within_the_limit_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let [file, pipe] = ["file", "pipe"].map(|name| folder.path().join(name));
        std::fs::write(&file, [b'a'; 2048]).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());

        assert_eq!(read_bounded(&file, 2048).unwrap(), [b'a'; 2048]);
        assert_eq!(read_bounded(&file, 2047).unwrap_err().to_string(), "it is over 1 KiB");
        for path in [&pipe, folder.path(), Path::new("/dev/zero")] {
            assert_eq!(read_bounded(path, 2048).unwrap_err().to_string(), "it is not a regular file");
        }
    }
}
