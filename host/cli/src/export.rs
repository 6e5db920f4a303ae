//! `pi-sbx worker export`.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use pi_sbx_base::Problem;
use pi_sbx_kinds::Architecture;

pub fn run(architecture: Architecture, target: &Path) -> Result<ExitCode, Problem> {
    let worker = architecture.worker()?;
    let file = if target.is_dir() { target.join("pi-sbx-worker") } else { target.to_owned() };
    let written = if target == "-" {
        io::stdout().write_all(&worker).and_then(|()| io::stdout().flush())
    } else {
        install(&worker, &file)
            .map(|()| eprintln!("Wrote the {} worker to {}.", architecture.name(), file.display()))
    };
    written.map(|()| ExitCode::SUCCESS).map_err(|error| {
        Problem::new(
            format!("{} cannot be written ({error}).", file.display()),
            "Name a file in a folder that you can write.",
        )
    })
}

/// Writes the file by renaming, so that a worker that is running from there is not disturbed.
fn install(worker: &[u8], file: &Path) -> io::Result<()> {
    if file.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut partial = tempfile::NamedTempFile::new_in(Path::new(".").join(file).with_file_name(""))
        .map_err(|error| error.kind())?;
    partial.write_all(worker)?;
    partial.as_file().set_permissions(Permissions::from_mode(0o755))?;
    partial.persist(file)?;
    Ok(())
}
