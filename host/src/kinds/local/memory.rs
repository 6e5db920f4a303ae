//! The memory cap: a cgroup, asked of systemd and then checked. A limit on each process would be no cap.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use tokio::process::Command;

use super::bubblewrap::find_outside;
use crate::problem::Problem;
use crate::process::query;

pub struct Cap<'a> {
    pub bytes: u64,
    pub origin: &'a str,
}

impl Cap<'_> {
    /// The words to put before a command to run it under the cap, with no variables.
    pub async fn wrapper(&self, workspace: &Path) -> Result<Vec<OsString>, Problem> {
        let program = find_outside("systemd-run", workspace)
            .ok_or_else(|| self.refusal("systemd-run was not found"))?;
        let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
        let limit = format!("--property=MemoryMax={}", self.bytes);
        let mut said = String::new();
        // From systemd 253 on, one killed process ends its whole scope. Earlier ones refuse the setting.
        for newer in [&["--property=OOMPolicy=continue"][..], &[]] {
            let options = [manager, "--scope", "--quiet", "--collect", &limit, "--property=MemorySwapMax=0"];
            let words = [&options[..], newer, &["--", "/usr/bin/env", "-i"]].concat();
            match query(Command::new(&program).args(&words)).await {
                Ok(_) => {
                    return Ok([program.into()].into_iter().chain(words.iter().map(Into::into)).collect());
                }
                Err(error) => said = format!("{error}\n{}", error.said()),
            }
        }
        Err(self.refusal("systemd-run gave no scope").quoting(&said))
    }

    /// Systemd accepts a cap that the kernel has not delegated to it, and then sets none.
    pub fn check(&self, pid: u32) -> Result<(), Problem> {
        let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        match in_force(Path::new("/sys/fs/cgroup"), &membership) {
            Some(bytes) if bytes <= self.bytes => Ok(()),
            _ => Err(self.refusal("the sandbox's cgroup did not get the limit")),
        }
    }

    fn refusal(&self, cause: &str) -> Problem {
        Problem::new(
            format!("{}: memoryLimit cannot be enforced here: {cause}.", self.origin),
            "It needs a systemd session with cgroup v2's memory controller. Get one, or remove memoryLimit.",
        )
        .lasting()
    }
}

fn in_force(cgroups: &Path, membership: &str) -> Option<u64> {
    let group = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
    fs::read_to_string(cgroups.join(group).join("memory.max")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_in_the_own_cgroup_is_a_cap() {
        let cgroups = tempfile::tempdir().unwrap();
        for (group, limit) in [("capped.scope", "4096\n"), ("free.scope", "max\n")] {
            fs::create_dir(cgroups.path().join(group)).unwrap();
            fs::write(cgroups.path().join(group).join("memory.max"), limit).unwrap();
        }
        let found = ["0::/capped.scope\n", "0::/free.scope\n", "4:memory:/capped.scope\n0::/\n"];
        assert_eq!(found.map(|membership| in_force(cgroups.path(), membership)), [Some(4096), None, None]);
    }
}
