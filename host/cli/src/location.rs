//! The arguments that say where a command works. The extension gives the hidden ones.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Default)]
pub struct Location {
    /// The working directory inside the sandbox, as for Pi's --sbx-cwd
    #[arg(long, value_name = "DIR")]
    pub sbx_cwd: Option<String>,
    #[arg(long, hide = true)]
    pub cwd: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub agent_dir: Option<PathBuf>,
    #[arg(long, hide = true)]
    pub audit_session: Option<String>,
}
