//! A running Docker or Podman container. None is ever created, started or removed.

mod inspection;

use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use inspection::{Container, Exit, State};

use super::tool::Tool;
use super::{Channel, FarEnd, Finding, Kind, Pending, Sandbox, Workplace};
use crate::bootstrap::shell_word;
use crate::host::{Host, variable};
use crate::mounts::Mount;
use crate::problem::Problem;
use crate::process::query;
use crate::shortage::{KILLED, Shortage};
use crate::which::Which;

/// One container that goes between `ps` and `inspect` fails the whole of that `inspect`.
const LISTING_TRIES: u32 = 3;
const NO_SHELL: &str = "The container's image needs `sh` and basic utilities; BusyBox is enough.";
const NO_ENGINE: &str = "Start the container engine, and check which one its client is set to use.";
const ROOM_FOR_THE_WORKER: &str = "Create the container with `--tmpfs /tmp:exec`: a plain `--tmpfs` may be noexec. \
    Or run `pi-sbx worker export DIR`, and create it with `-v DIR/pi-sbx-worker:/usr/local/bin/pi-sbx-worker:ro`.";
const FIXES: &[(&str, &str)] = &[
    ("executable file", NO_SHELL),
    (
        "unable to find user",
        "Add that user to the image, or correct `remoteUser` in the dev container's settings. If the user is \
         there, stop the container and start it again.",
    ),
    ("chdir to", "Make the container's working directory again: `exec --workdir /` gets in without it."),
    (
        "permission denied while trying to connect",
        "Give your user access to the engine, or use a rootless one.",
    ),
    ("Cannot connect to", NO_ENGINE),
    ("failed to connect to", NO_ENGINE),
];

pub static DOCKER: Engine = Engine { tool: Tool { name: "docker", fixes: FIXES }, syntax: "docker:NAME" };
pub static PODMAN: Engine = Engine { tool: Tool { name: "podman", fixes: FIXES }, syntax: "podman:NAME" };

pub struct Engine {
    tool: Tool,
    syntax: &'static str,
}

impl Engine {
    async fn running_ids(&self) -> Result<Vec<String>, Problem> {
        let output = query(self.tool.command()?.args(["ps", "--quiet", "--no-trunc"])).await;
        let output = output.map_err(|error| self.tool.failure("ps", &error))?;
        Ok(String::from_utf8_lossy(&output).split_whitespace().map(Into::into).collect())
    }

    /// `None` if one does not exist.
    async fn inspect(&self, names: &[String]) -> Result<Option<Vec<Container>>, Problem> {
        if names.is_empty() {
            return Ok(Some(Vec::new()));
        }
        match query(self.tool.command()?.args(["container", "inspect", "--"]).args(names)).await {
            Ok(output) => inspection::parse(&output)
                .map(Some)
                .ok_or_else(|| self.tool.nonsense("container inspect", &output)),
            Err(error) if error.said().to_lowercase().contains("no such container") => Ok(None),
            Err(error) => Err(self.tool.failure("container inspect", &error)),
        }
    }

    async fn named(&self, name: &str) -> Result<Option<Container>, Problem> {
        let found = self.inspect(&[name.into()]).await?;
        Ok(found.into_iter().flatten().find(|container| container.answers_to(name)))
    }

    async fn running(&self, name: &str) -> Result<Option<Container>, Problem> {
        Ok(self.named(name).await?.filter(Container::is_running))
    }

    fn more_memory(&self, name: &str) -> String {
        // Docker refuses a limit above that on memory and swap together, which it has set unasked.
        format!("Give it more memory with `{} update --memory SIZE --memory-swap SIZE {name}`.", self.id())
    }

    fn explain_state(&self, name: &str, container: &Container) -> Option<Problem> {
        let engine = self.id();
        let start = format!("Start it with `{engine} start {name}`.");
        let explain_exit = |exit: &Exit| match container.memory_limit_text() {
            _ if exit.out_of_memory => ("ran out of memory".into(), self.more_memory(name)),
            Some(limit) if exit.code == KILLED => {
                (format!("was stopped, or killed at its memory limit of {limit}"), self.more_memory(name))
            }
            _ => (
                format!("has exited with code {}", exit.code),
                format!(
                    "Its command has to keep running, as `sleep infinity` does: see `{engine} logs {name}`."
                ),
            ),
        };
        let (what, fix) = match &container.state {
            State::Running | State::Other => return None,
            State::Paused => ("is paused".into(), format!("Resume it with `{engine} unpause {name}`.")),
            State::Created => ("has never been started".into(), start),
            State::Exited(exit) if container.was_stopped(exit) => ("has been stopped".into(), start),
            State::Exited(exit) => {
                let (what, fix) = explain_exit(exit);
                (what, format!("{fix} {start}"))
            }
            State::Restarting(exit) => {
                let (what, fix) = explain_exit(exit);
                (format!("{what}, and is restarting"), fix)
            }
        };
        Some(Problem::new(format!("Sandbox {engine}:{name} {what}."), fix))
    }

    fn sandbox(&self, name: &str, mounts: Vec<Mount>) -> Sandbox {
        let which = Which::new(self.id(), name);
        Sandbox { which, status: "running".into(), mounts, workplace: Workplace::Mounted }
    }
}

impl Kind for Engine {
    fn id(&self) -> &'static str {
        self.tool.name
    }

    fn syntax(&self) -> &'static str {
        self.syntax
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if inspection::is_name(name) {
            return Ok(());
        }
        Err("a container's name has only letters, digits, \"-\", \"_\" and \".\", and starts with no \"-\""
            .into())
    }

    fn is_installed(&self, _: &Host) -> bool {
        self.tool.path().is_ok()
    }

    fn list<'a>(&'a self, host: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async move {
            if !self.is_installed(host) {
                return Ok(Vec::new());
            }
            for _ in 0..LISTING_TRIES {
                if let Some(containers) = self.inspect(&self.running_ids().await?).await? {
                    return Ok(containers
                        .into_iter()
                        .filter(Container::is_running)
                        .map(|each| self.sandbox(&each.name, each.mounts))
                        .collect());
                }
            }
            Err(Problem::new(
                format!("{}'s containers kept changing while they were listed.", self.id()),
                "Try again.",
            ))
        })
    }

    /// One that is named serves even without the working directory, in its own.
    fn find<'a>(&'a self, host: &'a Host, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            Ok(self.running(name).await?.map(|container| {
                let mut sandbox = self.sandbox(name, container.mounts);
                if !sandbox.is_candidate(host) {
                    sandbox.workplace = Workplace::Own(container.working_dir);
                }
                sandbox
            }))
        })
    }

    fn open<'a>(&'a self, _: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            // Engines list mounts in no fixed order.
            let has_same_mounts = |now: &Container| {
                now.mounts.len() == sandbox.mounts.len()
                    && now.mounts.iter().all(|mount| sandbox.mounts.contains(mount))
            };
            let container =
                self.running(&sandbox.which.name).await?.filter(has_same_mounts).ok_or_else(|| {
                    Problem::new(
                        format!("Sandbox {} has just stopped or changed.", sandbox.which),
                        self.advice(sandbox, ""),
                    )
                })?;
            let mut command = self.tool.command()?;
            // Podman watches for its detach keys even with no terminal, and frames can hold any bytes.
            command.args(["exec", "-i", "--detach-keys="]);
            command.args(container.remote_user.map(|user| format!("--user={user}")));
            Channel::through(command.args([&container.id, "sh", "-s"]), FarEnd::Shell { unfit: None })
        })
    }

    fn examine<'a>(&'a self, _: &'a Host) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            let mut findings = vec![self.tool.finding()];
            if findings[0].1.is_ok() {
                let ids = self.running_ids().await;
                findings.push((
                    "engine",
                    ids.map(|ids| format!("it answers, and runs {} container(s)", ids.len())),
                ));
            }
            findings
        })
    }

    fn how_to_create(&self, host: &Host, name: Option<&str>) -> String {
        let (engine, name, cwd) = (self.id(), name.unwrap_or("NAME"), host.cwd.display());
        let volume = shell_word(&format!("{cwd}:{cwd}"));
        format!(
            "Check the name with `{engine} ps --all`, or create it with: \
             {engine} run -d --init --name {name} -v {volume} IMAGE sleep infinity"
        )
    }

    fn advice(&self, sandbox: &Sandbox, said: &str) -> String {
        let check =
            || format!("Check the container with `{} exec {} sh -c true`.", self.id(), sandbox.which.name);
        self.tool.known_fix(said).unwrap_or_else(check)
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move { self.explain_state(name, &self.named(name).await.ok()??) })
    }

    fn memory_limit<'a>(&'a self, sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async move { self.running(&sandbox.which.name).await.ok()??.memory_limit_text() })
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "Create the container again with `--user {uid}`, or give its user write access to that folder."
        )
    }

    fn remedy(&self, sandbox: &Sandbox, shortage: Shortage) -> Option<String> {
        let (engine, name) = (self.id(), &sandbox.which.name);
        Some(match shortage {
            Shortage::Folder => ROOM_FOR_THE_WORKER.into(),
            Shortage::Memory => self.more_memory(name),
            // Not `restart`, after which Docker 26 can fail to find the container's users.
            Shortage::Processes => format!(
                "Raise the limit with `{engine} update --pids-limit NUMBER {name}`, or end all that runs there \
                 with `{engine} stop {name}` and `{engine} start {name}`."
            ),
        })
    }
}

/// The trouble, if a sandbox of any kind mounts a container engine's socket. Read-only is no protection.
pub fn engine_exposure(sandbox: &Sandbox) -> Option<Problem> {
    let sockets = usual_sockets();
    let mount = sandbox.mounts.iter().find(|mount| holds_socket(mount, &sockets))?;
    Some(Problem::new(
        format!(
            "Sandbox {} mounts {}, which exposes a container engine's socket: commands there can take over the \
             engine's machine.",
            sandbox.which,
            mount.host.display()
        ),
        "Use a sandbox that mounts only the project.",
    ))
}

fn usual_sockets() -> Vec<PathBuf> {
    let runtime_dirs = [Some("/run".into()), Some("/var/run".into()), variable("XDG_RUNTIME_DIR")];
    let names = ["docker.sock", "podman/podman.sock", "containerd/containerd.sock"];
    let mut sockets: Vec<_> =
        runtime_dirs.iter().flatten().flat_map(|dir| names.map(|name| Path::new(dir).join(name))).collect();
    let addresses = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().filter_map(variable);
    sockets.extend(addresses.filter_map(|address| address.strip_prefix("unix://").map(PathBuf::from)));
    sockets
}

fn holds_socket(mount: &Mount, sockets: &[PathBuf]) -> bool {
    let name = mount.host.file_name().unwrap_or_default().to_string_lossy();
    // Docker Desktop has docker.raw.sock and docker.proxy.sock.
    let is_socket = name.ends_with(".sock")
        && ["docker", "podman", "containerd", "crio"].iter().any(|engine| name.starts_with(engine));
    is_socket || sockets.iter().any(|socket| mount.below(socket).is_some())
}

#[cfg(test)]
mod tests {
    use pi_sbx_protocol::SandboxPath;

    use super::*;

    #[test]
    fn a_socket_is_known_by_its_name_or_by_a_folder_above_it() {
        let sockets = [PathBuf::from("/made/up/run/engine")];
        for (host, exposed) in [
            ("/made/up/docker.proxy.sock", true),
            ("/made/up/run/engine", true),
            ("/made/up", true),
            ("/made/up/run/other", false),
            ("/made/up/docker", false),
            ("/made/up/postgres.sock", false),
        ] {
            let mount = Mount::new(host.into(), SandboxPath::new("/x"), false);
            assert_eq!(holds_socket(&mount, &sockets), exposed, "{host}");
        }
    }
}
