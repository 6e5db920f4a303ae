//! The built-in sandbox: the worker under bubblewrap.

use std::path::{Path, PathBuf};

use pi_sbx_protocol::SandboxPath;
use tokio::process::Command;

use super::{Channel, FarEnd, Kind, Pending, Sandbox, Workplace};
use crate::host::{Host, canonical, find_program};
use crate::mounts::Mount;
use crate::problem::Problem;
use crate::which::Which;
use crate::workers::Architecture;

/// Not /run or /var, where the host's sockets are.
const SYSTEM: [&str; 9] = ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];
const HOME: &str = "/home/agent";
const WORKER: &str = "/run/pi-sbx-worker";

pub struct Local;

impl Kind for Local {
    fn id(&self) -> &'static str {
        "local"
    }

    fn syntax(&self) -> &'static str {
        "local"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if name.is_empty() { Ok(()) } else { Err("there is only one built-in sandbox".into()) }
    }

    fn is_installed(&self, _: &Host) -> bool {
        bubblewrap().is_ok()
    }

    fn list<'a>(&'a self, host: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async move {
            bubblewrap()?;
            let workspace = Mount::new(host.cwd.clone(), SandboxPath::new(canonical(&host.cwd)), true);
            if workspace.exposes_credentials(&host.agent_dir) {
                let what = format!(
                    "The built-in sandbox would expose Pi's credentials in {}.",
                    host.agent_dir.display()
                );
                return Err(Problem::new(what, "Start Pi in a project's folder.").lasting());
            }
            let which = Which::new(self.id(), "");
            Ok(vec![Sandbox {
                which,
                status: "built-in".into(),
                mounts: vec![workspace],
                workplace: Workplace::Mounted,
            }])
        })
    }

    fn open<'a>(&'a self, host: &'a Host, _: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let mut command = Command::new(bubblewrap()?);
            // Not --clearenv: bubblewrap's own environment can be read inside, in /proc/1.
            command.env_clear().env("HOME", HOME).env("LANG", "C.UTF-8");
            command.env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
            command.args([
                "--unshare-all",
                "--unshare-user",
                "--die-with-parent",
                "--new-session",
                "--cap-drop",
                "ALL",
            ]);
            for folder in SYSTEM {
                match Path::new(folder).read_link() {
                    Ok(target) => command.arg("--symlink").arg(target).arg(folder),
                    Err(_) => command.args(["--ro-bind-try", folder, folder]),
                };
            }
            command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", HOME]);
            let workspace = canonical(&host.cwd);
            command.arg("--bind").args([&workspace, &workspace]);
            command.arg("--ro-bind").arg(Architecture::NATIVE.worker_path()?).arg(WORKER);
            command.args(["--remount-ro", "/", "--", WORKER, "serve"]);
            Channel::through(&mut command, FarEnd::Worker)
        })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        "Install bubblewrap.".into()
    }

    fn advice(&self, _: &Sandbox, said: &str) -> String {
        let refused = ["uid map", "namespace", "RTM_NEWADDR"].iter().any(|sign| said.contains(sign));
        if refused {
            "The kernel does not let bubblewrap make a user namespace. On Ubuntu 24.04 and later, give bwrap an \
             AppArmor profile with `userns,`, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
             Elsewhere check the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone."
        } else {
            "Run `pi-sbx doctor local` to see which step fails."
        }
        .into()
    }
}

fn bubblewrap() -> Result<PathBuf, Problem> {
    if !cfg!(target_os = "linux") {
        let fix = "Use Docker's sbx: https://docs.docker.com/ai/sandboxes/";
        return Err(Problem::new("The built-in sandbox works on Linux only.", fix).lasting());
    }
    find_program("bwrap").ok_or_else(|| {
        Problem::new(
            "The built-in sandbox needs bubblewrap, and bwrap was not found on PATH.",
            "Install it: `sudo apt install bubblewrap`, or the same package with dnf or pacman.",
        )
    })
}
