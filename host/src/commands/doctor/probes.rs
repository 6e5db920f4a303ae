//! The doctor's checks that need a ready worker.

use std::io::{Read, Seek, Write};
use std::time::Instant;

use pi_sbx_protocol::{Client, SandboxPath, Tool, WorkerInfo};
use serde::Deserialize;

use super::report::{Check, Report, Status};
use crate::bootstrap::shell_word;
use crate::host::Host;
use crate::kinds::{self, Opening, Sandbox};
use crate::mounts::PathMap;
use crate::problem::Problem;
use crate::{probe, workspace};

const ROUND_TRIPS: usize = 21;
const MAX_CHECKS: usize = 100;

pub struct Probes {
    pub client: Client,
    pub paths: PathMap,
    pub worker: WorkerInfo,
}

#[derive(Deserialize)]
struct SelfCheck {
    checks: Vec<Check>,
}

impl Probes {
    pub async fn self_check(&self, report: &mut Report, sandbox: &Sandbox) {
        let command = format!("{} self-check --json", shell_word(&self.worker.executable.to_string()));
        let parsed = self.shell(&SandboxPath::new("/"), &command).await.and_then(|(_, output)| {
            // BASH_ENV may have printed something first.
            let json = output
                .match_indices('{')
                .take(MAX_CHECKS)
                .find_map(|(start, _)| serde_json::from_str(&output[start..]).ok());
            json.ok_or_else(|| {
                Problem::new(
                    "The self-check printed no report.",
                    "Run `pi-sbx-worker self-check` in the sandbox.",
                )
                .quoting(&output)
            })
        });
        let Ok(SelfCheck { mut checks }) = report.need("self-check", parsed) else { return };
        // Its advice is for an image's author, and the built-in sandbox has the host's own /etc.
        checks.retain(|check| check.name != "profile-path" || sandbox.which.kind != "local");
        let passed = checks.iter().filter(|check| check.status == Status::Passed).count();
        if checks.iter().all(|check| check.status != Status::Failed) {
            report.say(
                Status::Passed,
                "self-check",
                &format!("{passed} of {} checks passed, none failed", checks.len()),
            );
        }
        for check in checks.iter().filter(|check| check.status != Status::Passed).take(MAX_CHECKS) {
            let detail = format!("{:.60}: {:.500}", check.name, check.detail);
            match &check.fix {
                Some(fix) => report.object(
                    check.status,
                    "self-check",
                    &Problem::new(format!("{detail}."), format!("To fix it, {fix:.500}.")),
                ),
                None => report.say(check.status, "self-check", &detail),
            }
        }
    }

    pub async fn workspace(&self, report: &mut Report, host: &Host, sandbox: &Sandbox) {
        let entered = self.shell(&self.paths.cwd, "true").await.map_err(|problem| {
            problem.with_fix("Check the sandbox's mounts, or name a folder that it has with --sbx-cwd.")
        });
        if report.need("workspace", entered).is_err() {
            return;
        }
        let faults = workspace::check(&self.client, host, sandbox, &self.paths.cwd, false).await;
        for fault in &faults {
            report.object(
                if fault.may_be_meant { Status::Warning } else { Status::Failed },
                fault.name,
                &fault.problem,
            );
        }
        let is_writable = faults.iter().all(|fault| fault.name != "workspace");
        let Some(folder) = sandbox.mounted_cwd(host) else {
            let detail = format!("files are not shared with the host; tools work in {}", self.paths.cwd);
            return report.say(Status::Note, "workspace", &detail);
        };
        match tempfile::Builder::new().prefix(".pi-sbx-doctor-").tempfile_in(&host.cwd) {
            Ok(probe) => match self.share(&folder, probe).await {
                Ok(_) if !is_writable => {}
                Ok(true) => {
                    report.say(Status::Passed, "workspace", &format!("{folder} is shared in both directions"))
                }
                Ok(false) => report.object(
                    Status::Warning,
                    "workspace",
                    &Problem::new(
                        "The sandbox can read this folder but not write it.",
                        "Mount it writable if Pi is to edit it.",
                    ),
                ),
                Err(problem) => report.object(Status::Failed, "workspace", &problem),
            },
            Err(error) => report.say(
                Status::NotChecked,
                "workspace",
                &format!("no test file can be made here: {error}"),
            ),
        }
    }

    pub async fn openings(&self, report: &mut Report, sandbox: &Sandbox) {
        for Opening { name, variable, what, fix } in kinds::of(&sandbox.which).openings() {
            let Some(variable) = variable else {
                report.say(Status::Note, name, &format!("{what} {fix}"));
                continue;
            };
            match self.shell(&SandboxPath::new("/"), &format!("[ -z \"${{{variable}:-}}\" ]")).await {
                Ok((0, _)) => {
                    report.say(Status::Note, name, &format!("not offered here: {variable} is not set"))
                }
                _ => report.object(Status::Warning, name, &Problem::new(what, fix)),
            }
        }
    }

    /// Each side must see what the other wrote. Returns whether the sandbox can write at all.
    async fn share(&self, folder: &SandboxPath, mut probe: tempfile::NamedTempFile) -> Result<bool, Problem> {
        let unshared = |what: &str| {
            Problem::new(what, "The sandbox has a copy or a stale mount. Restart or recreate it.")
        };
        let name = probe.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let on_host = |error| {
            Problem::new(format!("The test file failed on the host ({error})."), "Check this folder's disk.")
        };
        probe.write_all(b"host").map_err(on_host)?;
        // The sandbox's user may be another one.
        probe
            .as_file()
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .map_err(on_host)?;
        let file = shell_word(&name);
        if self.shell(folder, &format!("[ \"$(cat {file})\" = host ]")).await?.0 != 0 {
            return Err(unshared("A file made on the host does not show in the sandbox."));
        }
        if self.shell(folder, &format!("printf sandbox >>{file}")).await?.0 != 0 {
            return Ok(false);
        }
        let mut text = Vec::new();
        probe.rewind().and_then(|()| probe.as_file().take(64).read_to_end(&mut text)).map_err(on_host)?;
        if text == b"hostsandbox" {
            Ok(true)
        } else {
            Err(unshared("A change in the sandbox does not show on the host."))
        }
    }

    pub async fn round_trip(&self) -> Result<String, Problem> {
        let mut times = Vec::new();
        for _ in 0..ROUND_TRIPS {
            let started = Instant::now();
            probe::call(&self.client, Tool::Ls, &SandboxPath::new("/"), "").await?;
            times.push(started.elapsed());
        }
        times.sort();
        Ok(format!(
            "{:.2} ms, the median of {ROUND_TRIPS} calls",
            times[ROUND_TRIPS / 2].as_secs_f64() * 1000.0
        ))
    }

    async fn shell(&self, folder: &SandboxPath, command: &str) -> Result<(i32, String), Problem> {
        probe::shell(&self.client, folder, command).await
    }
}
