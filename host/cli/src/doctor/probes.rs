//! The doctor's checks that need a ready worker.

use std::io::{Read, Seek, Write};
use std::time::Instant;

use pi_sbx_base::Problem;
use pi_sbx_base::text::shell_word;
use pi_sbx_engine::checks::{self, Subject};
use pi_sbx_engine::{Connection, Failure};
use pi_sbx_kinds::{HostAccess, Kinds};
use pi_sbx_protocol::{SandboxPath, Tool};
use serde::Deserialize;

use super::report::{Check, Report, Status};
use crate::wording;

const ROUND_TRIPS: usize = 21;
const MAX_CHECKS: usize = 100;

pub struct Probes<'a> {
    pub kinds: &'a Kinds,
    pub connection: &'a Connection,
}

#[derive(Deserialize)]
struct SelfCheck {
    checks: Vec<Check>,
}

impl Probes<'_> {
    pub async fn run(&self, report: &mut Report) {
        self.self_check(report).await;
        self.workspace(report).await;
        self.host_access(report).await;
        report.step("round trip", self.round_trip().await).ok();
    }

    async fn self_check(&self, report: &mut Report) {
        let command =
            format!("{} self-check --json", shell_word(&self.connection.worker.executable.to_string()));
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
        let Ok(SelfCheck { mut checks }) = report.require("self-check", parsed) else { return };
        // This check's advice is for an image's author, so it is of no use where /etc is the host's own.
        let has_image = !self.connection.sandbox.capabilities.uses_host_system;
        checks.retain(|check| has_image || check.name != "profile-path");
        let passed = checks.iter().filter(|check| check.status == Status::Passed).count();
        if checks.iter().all(|check| check.status != Status::Failed) {
            report.add(
                Status::Passed,
                "self-check",
                &format!("{passed} of {} checks passed, none failed", checks.len()),
            );
        }
        for check in checks.iter().filter(|check| check.status != Status::Passed).take(MAX_CHECKS) {
            let detail = format!("{:.60}: {:.500}", check.name, check.detail);
            match &check.fix {
                Some(fix) => report.add_problem(
                    check.status,
                    "self-check",
                    &Problem::new(format!("{detail}."), format!("To fix it, {fix:.500}.")),
                ),
                None => report.add(check.status, "self-check", &detail),
            }
        }
    }

    async fn workspace(&self, report: &mut Report) {
        let entered = self.shell(&self.connection.paths.cwd, "true").await.map_err(|problem| {
            problem.with_fix("Check the sandbox's mounts, or name a folder that it has with --sbx-cwd.")
        });
        if report.require("workspace", entered).is_err() {
            return;
        }
        let findings = checks::workspace(self.kinds, self.connection).await;
        for finding in &findings {
            report.add_finding(finding);
        }
        let is_writable = findings.iter().all(|finding| finding.subject != Subject::Workspace);
        let project = &self.kinds.context.project;
        let Some(folder) = self.connection.sandbox.mounted_cwd(project) else {
            let detail =
                format!("files are not shared with the host; tools work in {}", self.connection.paths.cwd);
            return report.add(Status::Note, "workspace", &detail);
        };
        match tempfile::Builder::new().prefix(".pi-sbx-doctor-").tempfile_in(&project.cwd) {
            Ok(probe) => match self.share(&folder, probe).await {
                Ok(_) if !is_writable => {}
                Ok(true) => {
                    report.add(Status::Passed, "workspace", &format!("{folder} is shared in both directions"))
                }
                Ok(false) => report.add_problem(
                    Status::Warning,
                    "workspace",
                    &Problem::new(
                        "The sandbox can read this folder but not write it.",
                        "Mount it writable if Pi is to edit it.",
                    ),
                ),
                Err(problem) => report.add_problem(Status::Failed, "workspace", &problem),
            },
            Err(error) => report.add(
                Status::NotChecked,
                "workspace",
                &format!("no test file can be made here: {error}"),
            ),
        }
    }

    async fn host_access(&self, report: &mut Report) {
        for HostAccess { name, variable, what, fix } in
            self.kinds.of(&self.connection.sandbox.id).host_access()
        {
            let Some(variable) = variable else {
                report.add(Status::Note, name, &format!("{what} {fix}"));
                continue;
            };
            match self.shell(&SandboxPath::new("/"), &format!("[ -z \"${{{variable}:-}}\" ]")).await {
                Ok((0, _)) => {
                    report.add(Status::Note, name, &format!("not offered here: {variable} is not set"))
                }
                _ => report.add_problem(Status::Warning, name, &Problem::new(what, fix)),
            }
        }
    }

    /// Checks that each side sees what the other wrote. Returns whether the sandbox can write at all.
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

    async fn round_trip(&self) -> Result<String, Problem> {
        let mut times = Vec::new();
        for _ in 0..ROUND_TRIPS {
            let started = Instant::now();
            self.connection.run(&SandboxPath::new("/"), Tool::Ls, "").await.map_err(call_failed)?;
            times.push(started.elapsed());
        }
        times.sort();
        Ok(format!(
            "{:.2} ms, the median of {ROUND_TRIPS} calls",
            times[ROUND_TRIPS / 2].as_secs_f64() * 1000.0
        ))
    }

    async fn shell(&self, folder: &SandboxPath, command: &str) -> Result<(i32, String), Problem> {
        self.connection.shell(folder, command).await.map_err(call_failed)
    }
}

fn call_failed(failure: Failure) -> Problem {
    Problem::new("A call failed.", "Run `pi-sbx-worker self-check` in the sandbox.")
        .quoting(&wording::failure(failure))
}
