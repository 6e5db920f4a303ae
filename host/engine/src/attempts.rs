//! The tasks that search and connect for the state machine. Starting one cancels the one before.

use std::rc::Rc;

use futures_util::future::join;
use pi_sbx_base::Problem;
use pi_sbx_kinds::{Discovery, Kinds, Sandbox, SandboxId};
use pi_sbx_protocol::WorkerIdentity;
use pi_sbx_workspace::Watcher;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::channel::WorkerChannel;
use crate::connection::Connection;
use crate::machine::{Attempt, Input};
use crate::ports::HostPorts;
use crate::recorder::Recorder;
use crate::timings::Timings;

pub enum Progress {
    Input(Input),
    Greeted(Attempt),
    Ready(Attempt, Rc<Connection>),
}

/// What every attempt works with.
pub struct Settings {
    pub kinds: Rc<Kinds>,
    pub timings: Timings,
    pub directory: Option<String>,
    pub watcher: Option<Watcher>,
    pub host_ports: Rc<HostPorts>,
    pub recorder: Option<Rc<Recorder>>,
}

pub struct Attempts {
    settings: Rc<Settings>,
    progress: UnboundedSender<Progress>,
    current: Option<(Attempt, DropGuard)>,
    tasks: JoinSet<()>,
}

impl Attempts {
    pub fn new(settings: Settings) -> (Self, UnboundedReceiver<Progress>) {
        let (progress, receiver) = unbounded_channel();
        (Self { settings: Rc::new(settings), progress, current: None, tasks: JoinSet::new() }, receiver)
    }

    pub fn current(&self) -> Option<Attempt> {
        self.current.as_ref().map(|(attempt, _)| *attempt)
    }

    pub fn is_current(&self, attempt: Attempt) -> bool {
        self.current() == Some(attempt)
    }

    pub fn discover(&mut self, attempt: Attempt, wanted: Option<SandboxId>) {
        let task = self.begin(attempt);
        self.tasks.spawn_local(task.discover(wanted));
    }

    pub fn connect(&mut self, attempt: Attempt, sandbox: Sandbox, retire: Option<WorkerIdentity>) {
        let task = self.begin(attempt);
        self.tasks.spawn_local(task.connect(sandbox, retire));
    }

    pub fn stop(&mut self) {
        self.current = None;
    }

    /// Stops, and waits for the workers to exit.
    pub async fn finish(mut self) {
        self.stop();
        while self.tasks.join_next().await.is_some() {}
    }

    fn begin(&mut self, attempt: Attempt) -> Task {
        while self.tasks.try_join_next().is_some() {}
        let stopped = CancellationToken::new();
        self.current = Some((attempt, stopped.clone().drop_guard()));
        Task { attempt, settings: self.settings.clone(), progress: self.progress.clone(), stopped }
    }
}

struct Task {
    attempt: Attempt,
    settings: Rc<Settings>,
    progress: UnboundedSender<Progress>,
    stopped: CancellationToken,
}

impl Task {
    async fn discover(self, wanted: Option<SandboxId>) {
        let Settings { kinds, directory, host_ports, recorder, .. } = &*self.settings;
        let discovery = async {
            let has_copy = recorder.as_ref().is_some_and(|recorder| recorder.copy_id().is_some());
            let mut discovery = kinds.discover(wanted.as_ref(), directory.is_some() || has_copy).await;
            // The user is asked here, since connecting has a deadline.
            if let Discovery::Found(sandbox) = &mut discovery {
                host_ports.prepare(sandbox).await;
                if let Some(recorder) = recorder
                    && let Err(problem) = recorder.prepare(sandbox).await
                {
                    return Discovery::Failed(problem);
                }
            }
            discovery
        };
        if let Some(discovery) = self.stopped.run_until_cancelled(discovery).await {
            self.report(Progress::Input(Input::Discovered { attempt: self.attempt, discovery }));
        }
    }

    async fn connect(self, sandbox: Sandbox, retire: Option<WorkerIdentity>) {
        let Settings { kinds, timings, watcher, .. } = &*self.settings;
        // The files that the sandbox could change are recorded before it gets its first call.
        let recording = async {
            if let Some(watcher) = watcher {
                watcher.add_mounts(&sandbox.mounts).await;
            }
        };
        let on_upload =
            |progress| self.report(Progress::Input(Input::Uploading { attempt: self.attempt, progress }));
        let opening = join(WorkerChannel::open(kinds, &sandbox, retire, timings, &on_upload), recording);
        let mut channel = match self.stopped.run_until_cancelled(opening).await {
            Some((Ok(channel), ())) => channel,
            Some((Err(problem), ())) => return self.report_end(problem),
            None => return,
        };
        self.report(Progress::Greeted(self.attempt));
        if let Some(problem) = self.stopped.run_until_cancelled(self.serve(&mut channel, &sandbox)).await {
            self.report_end(problem);
        }
        channel.close(timings.close).await;
    }

    async fn serve(&self, channel: &mut WorkerChannel<'_>, sandbox: &Sandbox) -> Problem {
        let (attempt, Settings { kinds, directory, recorder, .. }) = (self.attempt, &*self.settings);
        let worker =
            match channel.ready(|| self.report(Progress::Input(Input::Initializing { attempt }))).await {
                Ok(worker) => worker,
                Err(problem) => return problem,
            };
        let directory = directory.as_deref();
        let mut connection =
            Connection::new(&kinds.context.project, sandbox.clone(), directory, channel, worker);
        if let Some(recorder) = recorder {
            tokio::select! {
                biased;
                entered = recorder.enter_copy(&mut connection, directory) => if let Err(problem) = entered { return problem },
                problem = channel.run() => return problem,
            }
        }
        let connection = Rc::new(connection);
        self.report(Progress::Ready(attempt, connection.clone()));
        let problem = channel.run().await;
        connection.loss.get_or_init(|| problem).clone()
    }

    fn report_end(&self, problem: Problem) {
        self.report(Progress::Input(Input::Ended { attempt: self.attempt, problem }));
    }

    fn report(&self, progress: Progress) {
        self.progress.send(progress).ok();
    }
}
