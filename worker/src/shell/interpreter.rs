//! Which shell runs commands, and how a command of any length reaches it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::image::Image;

/// Linux allows one argument this much, with its final NUL.
const ARGUMENT_BYTES: usize = 128 << 10;

pub struct Interpreter {
    pub path: PathBuf,
    pub is_bash: bool,
}

impl Interpreter {
    /// Pi's order: `/bin/bash`, bash on the `PATH`, then `sh`.
    pub fn find(image: &Image) -> Self {
        let standard = Path::new("/bin/bash");
        match standard.exists().then(|| standard.into()).or_else(|| image.find_program("bash")) {
            Some(path) => Self { path, is_bash: true },
            None => Self { path: image.find_program("sh").unwrap_or("/bin/sh".into()), is_bash: false },
        }
    }

    /// A descriptor that profiles are unlikely to use. Plain `sh` knows only single digits.
    pub fn spare_descriptor(&self) -> RawFd {
        if self.is_bash { 117 } else { 7 }
    }

    /// The arguments that run `command`, and for a long one the file to attach as the spare descriptor.
    pub fn invocation(&self, command: Vec<u8>) -> io::Result<(Vec<OsString>, Option<File>)> {
        let arguments = |script| vec![self.path.clone().into(), "-c".into(), script];
        if command.len() < ARGUMENT_BYTES {
            return Ok((arguments(OsString::from_vec(command)), None));
        }
        let fd = self.spare_descriptor();
        let mut file = memory_file()?;
        file.write_all(&command)?;
        // One line, so that the command's own line numbers hold.
        let script = if self.is_bash {
            file.write_all(b"\0")?;
            format!(
                "IFS= read -r -d '' -u {fd} BASH_EXECUTION_STRING; exec {fd}<&-; \
                 export -n BASH_EXECUTION_STRING; eval -- \"$BASH_EXECUTION_STRING\""
            )
        } else {
            format!("eval \"exec {fd}<&-; $(cat <&{fd})\"")
        };
        file.rewind()?;
        Ok((arguments(script.into()), Some(file)))
    }
}

/// A file that needs no writable folder and no free disk.
pub fn memory_file() -> io::Result<File> {
    Ok(memfd_create("pi-sbx", MemfdFlags::CLOEXEC)?.into())
}
