//! Which `sbx` to run.

use std::path::PathBuf;

use pi_sbx_base::environment::variable;
use pi_sbx_base::{Problem, is_program};
use tokio::process::Command;

use crate::external;
use crate::kind::Context;

pub const CACHE_VARIABLE: &str = "DOCKER_SANDBOXES_ENABLE_VIRTIOFS_CACHE";

#[derive(Clone, Debug)]
pub struct Executable {
    pub path: PathBuf,
}

impl Executable {
    pub fn find(context: &Context) -> Result<Self, Problem> {
        let programs = &context.programs;
        let path = match variable("PI_SBX_EXECUTABLE") {
            Some(name) => named(context, &name)?,
            None => programs
                .find("sbx")
                .or_else(|| in_wsl().then(|| programs.find("sbx.exe")).flatten())
                .ok_or_else(|| not_installed(context))?,
        };
        Ok(Self { path })
    }

    /// Whether the virtiofs cache must be off. With it, commands in a sandbox in WSL see stale files.
    pub fn needs_cache_off(&self) -> bool {
        in_wsl() && !self.is_for_windows()
    }

    pub fn is_for_windows(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("exe"))
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        if self.needs_cache_off() {
            command.env(CACHE_VARIABLE, "0");
        }
        command
    }
}

fn named(context: &Context, name: &str) -> Result<PathBuf, Problem> {
    let found = if name.contains('/') {
        Some(context.project.cwd.join(name)).filter(|path| is_program(path))
    } else {
        context.programs.find(name)
    };
    found.ok_or_else(|| {
        Problem::new(
            format!("PI_SBX_EXECUTABLE is \"{name}\", which is not a program."),
            "Set it to the path or the command name of sbx, with no arguments or quotes.",
        )
    })
}

fn not_installed(context: &Context) -> Problem {
    let alternative = if cfg!(target_os = "linux") {
        let default = context.frontend.command("default local");
        format!(
            ", or use the built-in sandbox with `--sbx local`, or for good with `{default}` (`pi-sbx doctor local` checks it)"
        )
    } else {
        String::new()
    };
    let server = variable(external::VARIABLE)
        .map(|_| format!(" `--sbx external` uses the server in {}.", external::VARIABLE))
        .unwrap_or_default();
    Problem::new(
        "sbx was not found on PATH.",
        format!("Install Docker Sandboxes (https://docs.docker.com/ai/sandboxes/){alternative}.{server}"),
    )
}

fn in_wsl() -> bool {
    cfg!(target_os = "linux")
        && (variable("WSL_DISTRO_NAME").or_else(|| variable("WSL_INTEROP")).is_some()
            || rustix::system::uname().release().to_string_lossy().to_lowercase().contains("microsoft"))
}
