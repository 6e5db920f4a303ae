//! The tasks that discover and connect for the state machine.

use std::cell::OnceCell;
use std::rc::Rc;

use futures_util::future::join;
use pi_sbx_protocol::{Answer, Client, Reply, Request, SandboxPath, Tool, WorkerIdentity};
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::{JoinSet, spawn_local};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::connection::{Connection, path_map};
use crate::host::Host;
use crate::kinds::{self, Sandbox};
use crate::link::{ReadySandbox, SharedFolder};
use crate::machine::{Attempt, Event};
use crate::mounts::PathMap;
use crate::problem::Problem;
use crate::user::User;
use crate::watch::Watcher;
use crate::which::Which;
use crate::workspace;

pub enum Report {
    Event(Event),
    Ready(Box<Ready>),
}

/// A connection that takes calls.
pub struct Ready {
    pub attempt: Attempt,
    pub sandbox: Sandbox,
    pub client: Client,
    pub paths: PathMap,
    pub worker: WorkerIdentity,
    /// Set before the calls end, if the connection was lost and not closed.
    pub loss: Rc<OnceCell<Problem>>,
}

impl Ready {
    pub fn describe(&self, host: &Host) -> ReadySandbox {
        let WorkerIdentity { pid, start_time, boot_id } = &self.worker;
        ReadySandbox {
            cwd: self.paths.cwd.to_string(),
            folders: SharedFolder::all(&self.paths.mounts),
            worker: format!("{pid} {start_time} {boot_id}"),
            briefing: host.local.briefing(&self.sandbox.which),
        }
    }
}

fn parse_worker(text: &str) -> Option<WorkerIdentity> {
    let mut parts = text.splitn(3, ' ');
    let (pid, start_time) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(WorkerIdentity { pid, start_time, boot_id: parts.next()?.into() })
}

pub struct Attempts {
    host: Rc<Host>,
    watcher: Watcher,
    reports: UnboundedSender<Report>,
    current: Option<(Attempt, DropGuard)>,
    tasks: JoinSet<()>,
    last_worker: Option<(Which, WorkerIdentity)>,
}

impl Attempts {
    pub fn new(host: Rc<Host>, watcher: Watcher, reports: UnboundedSender<Report>) -> Self {
        Self { host, watcher, reports, current: None, tasks: JoinSet::new(), last_worker: None }
    }

    pub fn is_current(&self, attempt: Attempt) -> bool {
        self.current.as_ref().is_some_and(|(current, _)| *current == attempt)
    }

    pub fn remember_worker(&mut self, ready: &Ready) {
        self.last_worker = Some((ready.sandbox.which.clone(), ready.worker.clone()));
    }

    /// Takes over the worker of a controller that died, as [`Ready::describe`] named it.
    pub fn inherit_worker(&mut self, which: Which, worker: &str) {
        self.last_worker = parse_worker(worker).map(|worker| (which, worker));
    }

    pub fn discover(&mut self, attempt: Attempt, wanted: Option<Which>) {
        let task = self.begin(attempt);
        self.tasks.spawn_local(async move {
            let discovery = kinds::discover(&task.host, wanted.as_ref());
            if let Some(discovery) = task.stopped.run_until_cancelled(discovery).await {
                task.report(Event::Discovered { attempt, discovery });
            }
        });
    }

    pub fn connect(&mut self, attempt: Attempt, sandbox: Sandbox) {
        let retire =
            self.last_worker.clone().filter(|(which, _)| *which == sandbox.which).map(|(_, worker)| worker);
        let task = self.begin(attempt);
        self.tasks.spawn_local(task.connect(sandbox, retire));
    }

    pub fn stop(&mut self) {
        self.current = None;
    }

    /// Stops, and waits for workers to leave.
    pub async fn finish(mut self) {
        self.stop();
        while self.tasks.join_next().await.is_some() {}
    }

    fn begin(&mut self, attempt: Attempt) -> Task {
        while self.tasks.try_join_next().is_some() {}
        let stopped = CancellationToken::new();
        self.current = Some((attempt, stopped.clone().drop_guard()));
        Task {
            attempt,
            host: self.host.clone(),
            watcher: self.watcher.clone(),
            reports: self.reports.clone(),
            stopped,
        }
    }
}

struct Task {
    attempt: Attempt,
    host: Rc<Host>,
    watcher: Watcher,
    reports: UnboundedSender<Report>,
    stopped: CancellationToken,
}

impl Task {
    async fn connect(self, sandbox: Sandbox, retire: Option<WorkerIdentity>) {
        let attempt = self.attempt;
        // What the sandbox could change is noted before it gets its first call.
        let opening =
            join(Connection::open(&self.host, &sandbox, retire), self.watcher.cover(&sandbox.mounts));
        let mut connection = match self.stopped.run_until_cancelled(opening).await {
            Some((Ok(connection), ())) => connection,
            Some((Err(problem), ())) => return self.report(Event::Ended { attempt, problem }),
            None => return,
        };
        if let Some(problem) = self.stopped.run_until_cancelled(self.serve(&mut connection, &sandbox)).await {
            self.report(Event::Ended { attempt, problem });
        }
        connection.close().await;
    }

    async fn serve(&self, connection: &mut Connection, sandbox: &Sandbox) -> Problem {
        let attempt = self.attempt;
        let info = match connection.ready(|| self.report(Event::Initializing { attempt })).await {
            Ok(info) => info,
            Err(problem) => return problem,
        };
        let loss = Rc::new(OnceCell::new());
        let ready = Ready {
            attempt,
            sandbox: sandbox.clone(),
            client: connection.client.clone(),
            paths: path_map(&self.host, sandbox, &info),
            worker: info.identity,
            loss: loss.clone(),
        };
        let is_typed = self.host.sandbox_cwd.is_some() || sandbox.mounts.is_empty();
        let (client, cwd) = (ready.client.clone(), ready.paths.cwd.clone());
        self.reports.send(Report::Ready(Box::new(ready))).ok();
        if is_typed {
            spawn_local(warn_if_missing(client.clone(), cwd.clone(), self.host.user.clone()));
        }
        if let Some(problem) = sandbox.unenforced_policy(&self.host) {
            self.host.user.warn_once(problem.to_string());
        }
        let is_writable = connection.greeted.writable.as_ref() == Some(&cwd);
        let (host, sandbox) = (self.host.clone(), sandbox.clone());
        spawn_local(async move {
            for fault in workspace::check(&client, &host, &sandbox, &cwd, is_writable).await {
                host.user.warn_once(fault.problem.to_string());
            }
        });
        let problem = connection.run().await;
        loss.get_or_init(|| problem).clone()
    }

    fn report(&self, event: Event) {
        self.reports.send(Report::Event(event)).ok();
    }
}

/// A read tells a missing folder from one that is there, without listing it.
async fn warn_if_missing(client: Client, cwd: SandboxPath, user: User) {
    let tool = Tool::Read { offset: None, limit: Some(1.0) };
    let Ok(call) = client.call(Request { tool, path: cwd.clone(), given_path: String::new(), body_bytes: 0 })
    else {
        return;
    };
    if let Some(Answer { reply: Reply::Failed { message }, .. }) = call.finish(&[]).await
        && message.starts_with("ENOENT")
    {
        let what =
            format!("The working directory {cwd} does not exist in the sandbox, so commands will fail.");
        user.warn(Problem::new(what, "Create it, or name another with --sbx-cwd.").to_string());
    }
}
