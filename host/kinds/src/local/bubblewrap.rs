//! Finding bubblewrap, and what to do when it cannot work.

use std::path::PathBuf;

use pi_sbx_base::{Problem, own_tools};
use tokio::process::Command;

use crate::kind::Context;

pub const NAMESPACES: [&str; 6] =
    ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];

/// One that the sandbox could have planted is skipped. This package's own is safe even in the
/// workspace, because the sandbox gets that folder read-only.
pub fn find(Context { programs, project, .. }: &Context) -> Result<PathBuf, Problem> {
    let own =
        || programs.find_all("bwrap").find(|path| own_tools().is_some_and(|tools| path.starts_with(tools)));
    programs.find_outside("bwrap", &project.workspace).or_else(own).ok_or_else(|| {
        Problem::new(
            "The built-in sandbox needs bubblewrap, and bwrap was not found on PATH, outside the workspace.",
            "Install it: `sudo apt install bubblewrap`, or the same package with dnf or pacman.",
        )
    })
}

/// Checks that this kernel lets bubblewrap make a sandbox.
pub async fn check_kernel(context: &Context) -> Result<(), Problem> {
    let mut command = Command::new(find(context)?);
    command.env_clear().args(NAMESPACES).args(["--ro-bind", "/", "/", "/bin/sh", "-c", ":"]);
    context.programs.query(&mut command).await.map(drop).map_err(|error| {
        Problem::new(format!("Bubblewrap {error}."), advice(error.output())).quoting(error.output())
    })
}

pub fn advice(stderr: &str) -> &'static str {
    if ["uid map", "namespace", "RTM_NEWADDR"].iter().any(|sign| stderr.contains(sign)) {
        "The kernel does not let bubblewrap make a user namespace. On Ubuntu 24.04 and later, give bwrap an \
         AppArmor profile with `userns,`, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
         Elsewhere check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone."
    } else if stderr.contains("Unknown option") {
        "Install bubblewrap 0.5 or later."
    } else {
        "Run `pi-sbx doctor local` to see which step fails."
    }
}
