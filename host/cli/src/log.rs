//! The debug log that `PI_SBX_LOG` turns on.
//!
//! Only what the controller itself knows is logged: states, tool names, sizes and times. Paths,
//! commands, output and a client's stderr can all hold secrets, and stay out.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use pi_sbx_base::environment::variable;
use pi_sbx_base::{Problem, Project};

pub fn start(project: &Project) -> Result<(), Problem> {
    let path = match variable("PI_SBX_LOG").as_deref() {
        None | Some("0") => return Ok(()),
        Some("1") => project.agent_dir.join("pi-sbx/debug.log"),
        Some(path) => project.cwd.join(PathBuf::from(path)),
    };
    // If the sandbox can write the folder, a symlink there must not steer the log into a host file.
    let file = fs::create_dir_all(path.parent().unwrap_or(&path))
        .and_then(|()| {
            OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NOFOLLOW)
                .open(&path)
        })
        .map_err(|error| {
            Problem::new(
                format!("The debug log {} cannot be opened ({error}).", path.display()),
                "Set PI_SBX_LOG to 1 or to a file that you can write, or unset it.",
            )
        })?;
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(file).init();
    tracing::debug!(version = pi_sbx_protocol::BUILD_VERSION, pid = std::process::id(), "started");
    Ok(())
}
