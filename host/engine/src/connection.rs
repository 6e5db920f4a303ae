//! A sandbox whose worker takes calls.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::{Problem, Project};
use pi_sbx_kinds::{Running, Sandbox, WorkingDirectory};
use pi_sbx_protocol::{
    Answer, BashOutput, Call, Client, Process, Reply, Request, SandboxPath, Tool, WorkerIdentity, WorkerInfo,
};
use pi_sbx_workspace::mounts::resolve_in_sandbox;
use pi_sbx_workspace::{PathMap, Scope};
use tokio::time::timeout;

use crate::channel::WorkerChannel;
use crate::failure::{Failure, NotRun};

/// How long one of the controller's own calls may take.
const CHECK_TIME: Duration = Duration::from_secs(90);

pub struct CallRequest {
    pub tool: Tool,
    /// The tool's file or folder: relative, under `~`, or absolute on the host or in the sandbox.
    pub path: String,
    /// The path as the model wrote it, which some of Pi's messages repeat.
    pub given_path: String,
    pub body_bytes: u32,
}

pub struct Connection {
    pub sandbox: Sandbox,
    pub running: Rc<dyn Running>,
    pub paths: PathMap,
    pub worker: WorkerInfo,
    /// Whether the working directory was typed by the user, and so may not exist.
    pub(crate) is_directory_typed: bool,
    /// Whether the shell that started the worker could write the working directory.
    pub(crate) is_known_writable: bool,
    pub(crate) client: Client,
    /// Set before the calls end, if the connection was lost and not closed.
    pub(crate) loss: OnceCell<Problem>,
    enforces_read_only: tokio::sync::OnceCell<bool>,
}

impl Connection {
    /// `directory` is the working directory that the user asked for, if any.
    pub(crate) fn new(
        project: &Project,
        sandbox: Sandbox,
        directory: Option<&str>,
        channel: &WorkerChannel,
        worker: WorkerInfo,
    ) -> Self {
        let mut cwd = sandbox.mounted_cwd(project).unwrap_or_else(|| worker.start_directory.clone());
        if let WorkingDirectory::Own(folder) = &sandbox.directory {
            cwd = resolve_in_sandbox(folder, &cwd, &worker.home);
        }
        if let Some(folder) = directory {
            cwd = resolve_in_sandbox(folder, &cwd, &worker.home);
        }
        Self {
            is_directory_typed: directory.is_some() || sandbox.mounts.is_empty(),
            is_known_writable: channel.writable.as_ref() == Some(&cwd),
            paths: PathMap {
                mounts: sandbox.mounts.clone(),
                redirects: Vec::new(),
                cwd,
                home: worker.home.clone(),
            },
            running: channel.running.clone(),
            client: channel.client.clone(),
            loss: OnceCell::new(),
            enforces_read_only: Default::default(),
            sandbox,
            worker,
        }
    }

    /// Names the worker, so that a later controller can end it.
    pub fn worker_token(&self) -> String {
        let WorkerIdentity { pid, start_time, boot_id } = &self.worker.identity;
        format!("{pid} {start_time} {boot_id}")
    }

    /// Ends the worker with all its background jobs, those under `nohup` too.
    pub fn kill_jobs(&self) {
        self.client.close_and_kill_jobs();
    }

    /// Sends a call, once. Every tool call goes through here.
    pub(crate) fn send(&self, scope: &Scope, request: CallRequest) -> Result<Call, Failure> {
        let CallRequest { mut tool, path, given_path, body_bytes } = request;
        let added = self
            .running
            .before_call(scope)
            .map_err(|problem| Failure::NotRun(NotRun::Unprotected(problem)))?;
        if let Tool::Bash { variables, .. } | Tool::Process(Process { variables, .. }) = &mut tool {
            variables.extend(added);
        }
        let tool = match tool {
            Tool::Bash { timeout, variables, output } if scope.is_read_only => {
                Tool::ReadOnlyBash { timeout, variables, output }
            }
            other => other,
        };
        let request = Request { tool, path: self.paths.resolve(scope, &path), given_path, body_bytes };
        self.client.call(request).map_err(|refusal| Failure::NotRun(NotRun::Refused(refusal)))
    }

    pub(crate) fn interruption(&self) -> Failure {
        Failure::Interrupted(self.loss.get().cloned())
    }

    /// Runs a tool on a folder for the controller itself, and waits for the whole answer.
    pub async fn run(&self, folder: &SandboxPath, tool: Tool, body: &str) -> Result<Answer, Failure> {
        self.run_within(Scope::check_in(folder), tool, body, CHECK_TIME).await
    }

    /// Whether the worker and its kernel can run a read-only command. The first call tries one.
    pub async fn enforces_read_only(&self) -> bool {
        let trial = async || {
            let scope = Scope { is_read_only: true, ..Scope::check_in(&SandboxPath::new("/")) };
            let tool = Tool::Bash { timeout: None, variables: Vec::new(), output: BashOutput::Tail };
            let answer = self.run_within(scope, tool, ":", CHECK_TIME).await?;
            Ok::<_, Failure>(matches!(answer.reply, Reply::Ran { exit_code: 0, .. }))
        };
        self.enforces_read_only.get_or_try_init(trial).await.is_ok_and(|enforces| *enforces)
    }

    async fn run_within(
        &self,
        scope: Scope,
        tool: Tool,
        body: &str,
        time: Duration,
    ) -> Result<Answer, Failure> {
        let request = CallRequest {
            tool,
            path: String::new(),
            given_path: scope.directory.as_ref().unwrap_or(&self.paths.cwd).to_string(),
            body_bytes: body.len() as u32,
        };
        let call = self.send(&scope, request)?;
        match timeout(time, call.finish(body.as_bytes())).await {
            Ok(Some(Answer { reply: Reply::Failed { message }, .. })) => Err(Failure::Tool(message)),
            Ok(Some(answer)) => Ok(answer),
            Ok(None) => Err(self.interruption()),
            Err(_) => Err(Failure::NoAnswer),
        }
    }

    /// Runs a command for the controller itself. Returns its exit code and its output.
    pub async fn shell(&self, folder: &SandboxPath, command: &str) -> Result<(i32, String), Failure> {
        self.shell_within(folder, command, CHECK_TIME).await
    }

    pub(crate) async fn shell_within(
        &self,
        folder: &SandboxPath,
        command: &str,
        time: Duration,
    ) -> Result<(i32, String), Failure> {
        let tool = Tool::Bash { timeout: None, variables: Vec::new(), output: BashOutput::Tail };
        match self.run_within(Scope::check_in(folder), tool, command, time).await? {
            Answer { reply: Reply::Ran { exit_code, text_bytes, .. }, body } => {
                Ok((exit_code, String::from_utf8_lossy(&body[text_bytes as usize..]).into_owned()))
            }
            _ => unreachable!("the client lets no other reply to bash through"),
        }
    }
}

/// Reads what [`Connection::worker_token`] wrote.
pub fn parse_worker_token(text: &str) -> Option<WorkerIdentity> {
    let mut parts = text.splitn(3, ' ');
    let (pid, start_time) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(WorkerIdentity { pid, start_time, boot_id: parts.next()?.into() })
}
