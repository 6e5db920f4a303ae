//! Finding bubblewrap, and what to do when it cannot work.

use std::env;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::host::{Host, canonical, programs_named};
use crate::problem::Problem;
use crate::process::query;
use crate::trail::Trail;

pub const NAMESPACES: [&str; 6] =
    ["--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];

/// A program to run on the host. One that the sandbox could have put on PATH is passed over.
pub fn find_outside(name: &str, workspace: &Path) -> Option<PathBuf> {
    programs_named(name).find(|path| !Trail::follow(path).touches(workspace))
}

/// Where this package's scripts install programs. It is in the workspace when one works on pi-sbx.
pub fn own_tools() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.join(".tools"))
}

pub fn find(host: &Host) -> Result<PathBuf, Problem> {
    let own =
        || programs_named("bwrap").find(|path| own_tools().is_some_and(|tools| path.starts_with(tools)));
    find_outside("bwrap", &canonical(&host.cwd)).or_else(own).ok_or_else(|| {
        Problem::new(
            "The built-in sandbox needs bubblewrap, and bwrap was not found on PATH, outside the workspace.",
            "Install it: `sudo apt install bubblewrap`, or the same package with dnf or pacman.",
        )
    })
}

/// Whether this kernel lets it make a sandbox.
pub async fn try_out(host: &Host) -> Result<(), Problem> {
    let mut command = Command::new(find(host)?);
    command.env_clear().args(NAMESPACES).args(["--ro-bind", "/", "/", "/bin/sh", "-c", ":"]);
    query(&mut command).await.map(drop).map_err(|error| {
        Problem::new(format!("Bubblewrap {error}."), advice(error.said())).quoting(error.said())
    })
}

pub fn advice(said: &str) -> &'static str {
    if ["uid map", "namespace", "RTM_NEWADDR"].iter().any(|sign| said.contains(sign)) {
        "The kernel does not let bubblewrap make a user namespace. On Ubuntu 24.04 and later, give bwrap an \
         AppArmor profile with `userns,`, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
         Elsewhere check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone."
    } else if said.contains("Unknown option") {
        "Install bubblewrap 0.5 or later."
    } else {
        "Run `pi-sbx doctor local` to see which step fails."
    }
}
