//! A running Docker or Podman container. None is ever created, started or removed.

mod inspection;

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use inspection::{Container, Exit, State};
use pi_sbx_base::Problem;
use pi_sbx_base::environment::variable;
use pi_sbx_base::text::shell_word;

use crate::client::{ClientProgram, Fixes};
use crate::kind::{Context, Kind, Pending, Step};
use crate::running::{Channel, FarEnd};
use crate::sandbox::{Sandbox, WorkingDirectory};
use crate::shortage::{KILLED, Shortage};

/// How often a listing is tried. A container that is removed after `ps` fails the whole `inspect`.
const LISTING_TRIES: u32 = 3;
const NO_SHELL: &str = "The container's image needs `sh` and basic utilities; BusyBox is enough.";
const NO_ENGINE: &str = "Start the container engine, and check which one its client is set to use.";
const ROOM_FOR_THE_WORKER: &str = "Create the container with `--tmpfs /tmp:exec`: a plain `--tmpfs` may be noexec. \
    Or run `pi-sbx worker export DIR`, and create it with `-v DIR/pi-sbx-worker:/usr/local/bin/pi-sbx-worker:ro`.";
const FIXES: Fixes = &[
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

pub struct ContainerEngine {
    context: Rc<Context>,
    client: ClientProgram,
    syntax: &'static str,
}

impl ContainerEngine {
    pub fn docker(context: &Rc<Context>) -> Self {
        Self {
            context: context.clone(),
            client: ClientProgram::new(context, "docker", FIXES),
            syntax: "docker:NAME",
        }
    }

    pub fn podman(context: &Rc<Context>) -> Self {
        Self {
            context: context.clone(),
            client: ClientProgram::new(context, "podman", FIXES),
            syntax: "podman:NAME",
        }
    }

    async fn running_ids(&self) -> Result<Vec<String>, Problem> {
        let output = self.client.query(self.client.command()?.args(["ps", "--quiet", "--no-trunc"])).await;
        let output = output.map_err(|error| self.client.failure("ps", &error))?;
        Ok(String::from_utf8_lossy(&output).split_whitespace().map(Into::into).collect())
    }

    /// Returns `None` if one of the containers does not exist.
    async fn inspect(&self, names: &[String]) -> Result<Option<Vec<Container>>, Problem> {
        if names.is_empty() {
            return Ok(Some(Vec::new()));
        }
        match self.client.query(self.client.command()?.args(["container", "inspect", "--"]).args(names)).await
        {
            Ok(output) => inspection::parse(&output)
                .map(Some)
                .ok_or_else(|| self.client.invalid_json("container inspect", &output)),
            Err(error) if error.output().to_lowercase().contains("no such container") => Ok(None),
            Err(error) => Err(self.client.failure("container inspect", &error)),
        }
    }

    async fn named(&self, name: &str) -> Result<Option<Container>, Problem> {
        let found = self.inspect(&[name.into()]).await?;
        Ok(found.into_iter().flatten().find(|container| container.is_named(name)))
    }

    async fn running(&self, name: &str) -> Result<Option<Container>, Problem> {
        Ok(self.named(name).await?.filter(Container::is_running))
    }

    fn more_memory(&self, name: &str) -> String {
        // Docker refuses a memory limit above the memory-swap limit, which it sets by itself.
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
}

impl Kind for ContainerEngine {
    fn id(&self) -> &'static str {
        self.client.name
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

    fn is_installed(&self) -> bool {
        self.client.path().is_ok()
    }

    /// An engine behind a socket is this machine's, or its virtual machine's.
    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async move {
            let ask = async |arguments: &[&str]| {
                self.client.query(self.client.command().ok()?.args(arguments)).await.ok()
            };
            let (answer, expected) = match (self.id(), variable("CONTAINER_HOST")) {
                ("docker", _) => {
                    (ask(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).await, "unix://")
                }
                (_, Some(host)) => (Some(host.into()), "unix://"),
                (_, None) => (ask(&["info", "--format={{.Host.ServiceIsRemote}}"]).await, "false"),
            };
            answer.is_some_and(|answer| answer.starts_with(expected.as_bytes()))
        })
    }

    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async move {
            if !self.is_installed() {
                return Ok(Vec::new());
            }
            for _ in 0..LISTING_TRIES {
                if let Some(containers) = self.inspect(&self.running_ids().await?).await? {
                    return Ok(containers
                        .into_iter()
                        .filter(Container::is_running)
                        .map(|each| Sandbox { mounts: each.mounts, ..self.sandbox(&each.name, "running") })
                        .collect());
                }
            }
            Err(Problem::new(
                format!("{}'s containers kept changing while they were listed.", self.id()),
                "Try again.",
            ))
        })
    }

    /// A container that the user names need not mount the project. Tools then work in its own working directory.
    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            Ok(self.running(name).await?.map(|container| {
                let mut sandbox = Sandbox { mounts: container.mounts, ..self.sandbox(name, "running") };
                if !sandbox.is_candidate(&self.context.project) {
                    sandbox.directory = WorkingDirectory::Own(container.working_dir);
                }
                sandbox
            }))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            // Engines list mounts in no fixed order.
            let has_same_mounts = |now: &Container| {
                now.mounts.len() == sandbox.mounts.len()
                    && now.mounts.iter().all(|mount| sandbox.mounts.contains(mount))
            };
            let container =
                self.running(&sandbox.id.name).await?.filter(has_same_mounts).ok_or_else(|| {
                    Problem::new(
                        format!("Sandbox {} has just stopped or changed.", sandbox.id),
                        self.advice(sandbox, ""),
                    )
                })?;
            let mut command = self.client.command()?;
            // Podman watches for its detach keys even with no terminal, and frames can hold any bytes.
            command.args(["exec", "-i", "--detach-keys="]);
            command.args(container.remote_user.map(|user| format!("--user={user}")));
            self.client.open(command.args([&container.id, "sh", "-s"]), FarEnd::SHELL)
        })
    }

    fn check_tool(&self) -> LocalBoxFuture<'_, Vec<Step>> {
        Box::pin(async move {
            let mut steps = vec![self.client.executable_step()];
            if steps[0].1.is_ok() {
                let ids = self.running_ids().await;
                steps.push((
                    "engine",
                    ids.map(|ids| format!("it answers, and runs {} container(s)", ids.len())),
                ));
            }
            steps
        })
    }

    fn how_to_create(&self, name: Option<&str>) -> String {
        let (engine, name, cwd) = (self.id(), name.unwrap_or("NAME"), self.context.project.cwd.display());
        let volume = shell_word(&format!("{cwd}:{cwd}"));
        format!(
            "Check the name with `{engine} ps --all`, or create it with: \
             {engine} run -d --init --name {name} -v {volume} IMAGE sleep infinity"
        )
    }

    fn advice(&self, sandbox: &Sandbox, stderr: &str) -> String {
        let check =
            || format!("Check the container with `{} exec {} sh -c true`.", self.id(), sandbox.id.name);
        self.client.known_fix(stderr).unwrap_or_else(check)
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move { self.explain_state(name, &self.named(name).await.ok()??) })
    }

    fn memory_limit<'a>(&'a self, sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async move { self.running(&sandbox.id.name).await.ok()??.memory_limit_text() })
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "Create the container again with `--user {uid}`, or give its user write access to that folder."
        )
    }

    fn how_to_supply(&self, sandbox: &Sandbox, shortage: Shortage) -> String {
        let (engine, name) = (self.id(), &sandbox.id.name);
        match shortage {
            Shortage::Folder => ROOM_FOR_THE_WORKER.into(),
            Shortage::Memory => self.more_memory(name),
            // Not `restart`, after which Docker 26 can fail to find the container's users.
            Shortage::Processes => format!(
                "Raise the limit with `{engine} update --pids-limit NUMBER {name}`, or end all that runs there \
                 with `{engine} stop {name}` and `{engine} start {name}`."
            ),
        }
    }
}
