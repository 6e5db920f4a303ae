//! Enforces `memoryLimit` with a cgroup from systemd. A limit on each process would not bound their sum.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use pi_sbx_base::{Problem, Programs};
use tokio::process::Command;

pub struct MemoryLimit<'a> {
    pub bytes: u64,
    pub origin: &'a str,
}

impl MemoryLimit<'_> {
    /// The words to put before a command to run it under the limit, with an empty environment.
    pub async fn wrapper(&self, programs: &Programs, workspace: &Path) -> Result<Vec<OsString>, Problem> {
        let program = programs
            .find_outside("systemd-run", workspace)
            .ok_or_else(|| self.refusal("systemd-run was not found"))?;
        let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
        let limit = format!("--property=MemoryMax={}", self.bytes);
        let mut stderr = String::new();
        // From systemd 253 on, one killed process ends its whole scope. Earlier ones refuse the setting.
        for newer in [&["--property=OOMPolicy=continue"][..], &[]] {
            let options = [manager, "--scope", "--quiet", "--collect", &limit, "--property=MemorySwapMax=0"];
            let words = [&options[..], newer, &["--", "/usr/bin/env", "-i"]].concat();
            match programs.query(Command::new(&program).args(&words)).await {
                Ok(_) => {
                    return Ok([program.into()].into_iter().chain(words.iter().map(Into::into)).collect());
                }
                Err(error) => stderr = format!("{error}\n{}", error.output()),
            }
        }
        Err(self.refusal("systemd-run gave no scope").quoting(&stderr))
    }

    /// Checks that the process has the limit. Systemd accepts one that the kernel has not delegated to it, and then sets none.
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
        .permanent()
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
