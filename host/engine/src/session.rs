//! A session: carries out the state machine's effects, and feeds it what comes of them.

use std::collections::{HashMap, VecDeque};
use std::panic::resume_unwind;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use pi_sbx_base::CallId;
use pi_sbx_kinds::{Kind, Kinds, Sandbox, SandboxId};
use pi_sbx_protocol::{ProcessControl, Tool, WorkerIdentity};
use pi_sbx_workspace::{Scope, Watcher};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::attempts::{Attempts, Progress, Settings};
use crate::connection::{CallRequest, Connection, parse_worker_token};
use crate::failure::Failure;
use crate::machine::{Choice, Effect, Input, Machine};
use crate::ports::{Forwards, HostPorts};
use crate::recorder::Recorder;
use crate::relay::{CallOutput, OutputSender, Relay, RelayHandle};
use crate::status::{Generation, Notice, Phase};
use crate::timings::Timings;

/// A turn that has no last checkpoint by then gets it at the next start.
const LAST_CHECKPOINT_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Options {
    pub timings: Timings,
    /// How long to look for a newly selected sandbox, if that is longer than `timings.search`.
    pub first_search_time: Duration,
    /// The working directory in the sandbox, if the user chose one.
    pub directory: Option<String>,
    /// Is given each sandbox's mounts before the sandbox gets a call.
    pub watcher: Option<Watcher>,
    /// Takes checkpoints around the calls. Its own `select` comes before the session's.
    pub recorder: Option<Rc<Recorder>>,
}

pub enum Selection {
    /// No sandbox. Calls are refused.
    Off,
    /// The sandbox of this name, or else the stored default, or else the best one for the project.
    Sandbox(Option<String>),
    /// The sandbox of a controller that died. `worker` is its [`Connection::worker_token`].
    Recover { name: String, worker: String },
}

pub enum Event {
    /// `connection` is there in the phase `Ready`. Holding on to it keeps the kind's process alive.
    Status {
        generation: Generation,
        phase: Phase,
        id: Option<SandboxId>,
        connection: Option<Rc<Connection>>,
    },
    Notice(Notice),
    /// The search has chosen this sandbox, and connecting begins.
    Found(Sandbox),
    /// The worker is being sent to it. A fast link has none of these.
    Uploaded {
        generation: Generation,
        percent: u8,
    },
    /// Its worker has started, and may still have to wait for the image.
    Greeted,
    Call {
        id: CallId,
        output: CallOutput,
    },
}

/// At most one sandbox at a time, and the calls on it. Its deadlines and its reconnection need
/// [`Self::next_event`] to be awaited.
pub struct Session {
    kinds: Rc<Kinds>,
    timings: Timings,
    machine: Machine,
    attempts: Attempts,
    progress: UnboundedReceiver<Progress>,
    connection: Option<Rc<Connection>>,
    /// The last worker, which may outlive its channel. The next one in that sandbox ends it.
    last_worker: Option<(SandboxId, WorkerIdentity)>,
    forwards: Rc<Forwards>,
    host_ports: Rc<HostPorts>,
    recorder: Option<Rc<Recorder>>,
    calls: HashMap<CallId, RelayHandle>,
    unsent: HashMap<CallId, Relay>,
    relays: JoinSet<()>,
    output_sender: OutputSender,
    outputs: UnboundedReceiver<(CallId, CallOutput)>,
    events: VecDeque<Event>,
}

impl Session {
    pub fn new(kinds: Rc<Kinds>, options: Options) -> Self {
        let Options { timings, first_search_time, directory, watcher, recorder } = options;
        let forwards = Rc::new(Forwards::new(kinds.context.frontend.clone()));
        let host_ports = Rc::new(HostPorts::new(kinds.clone(), forwards.clone()));
        let (attempts, progress) = Attempts::new(Settings {
            kinds: kinds.clone(),
            timings,
            directory,
            watcher,
            host_ports: host_ports.clone(),
            recorder: recorder.clone(),
        });
        let (output_sender, outputs) = unbounded_channel();
        Self {
            forwards,
            host_ports,
            recorder,
            machine: Machine::new(timings, first_search_time),
            kinds,
            timings,
            attempts,
            progress,
            connection: None,
            last_worker: None,
            calls: HashMap::new(),
            unsent: HashMap::new(),
            relays: JoinSet::new(),
            output_sender,
            outputs,
            events: VecDeque::new(),
        }
    }

    /// Ends the connection and its calls, and follows this selection. `generation` must rise each time.
    pub fn select(&mut self, generation: Generation, selection: Selection) {
        let choice = match selection {
            Selection::Off => {
                self.forwards.close_all("sandboxing is off");
                Ok(Choice::Off)
            }
            Selection::Sandbox(name) => {
                self.kinds.iter().for_each(Kind::forget);
                self.host_ports.forget();
                self.kinds.named_or_default(name.as_deref()).map(Choice::Sandbox)
            }
            Selection::Recover { name, worker } => self.kinds.parse(&name).map(|id| {
                self.last_worker = parse_worker_token(&worker).map(|worker| (id.clone(), worker));
                Choice::Recover(id)
            }),
        };
        self.step(Input::Select { generation, choice: choice.unwrap_or_else(Choice::Invalid) });
    }

    /// Starts a call under the selection of `generation`. It ends with one [`CallOutput::Done`].
    pub fn call(&mut self, id: CallId, generation: Generation, scope: Scope, request: CallRequest) {
        // The call then waits for the new sandbox.
        if let Some(problem) =
            self.connection.as_ref().and_then(|connection| connection.running.needs_restart())
            && let Some(attempt) = self.attempts.current()
        {
            self.step(Input::Ended { attempt, problem });
        }
        if matches!(request.tool, Tool::Bash { .. }) {
            self.host_ports.refresh();
        }
        let (relay, handle) = Relay::new(id, scope, request, self.output_sender.clone());
        self.unsent.insert(id, relay);
        self.calls.insert(id, handle);
        self.step(Input::Call { id, generation });
    }

    /// Sends a chunk of a call's body. Like the next three, it does nothing for a call that has ended.
    pub fn upload(&self, id: CallId, chunk: Bytes) {
        if let Some(call) = self.calls.get(&id) {
            call.upload(chunk);
        }
    }

    /// Lets the worker send this many more chunks for a call.
    pub fn grant(&self, id: CallId, chunks: u32) {
        if let Some(call) = self.calls.get(&id) {
            call.grant(chunks);
        }
    }

    pub fn control(&self, id: CallId, control: ProcessControl) {
        if let Some(call) = self.calls.get(&id) {
            call.control(control);
        }
    }

    pub fn cancel(&mut self, id: CallId) {
        if let Some(call) = self.calls.get(&id) {
            call.cancel();
            self.step(Input::Abort { id });
        }
    }

    /// The sandbox that is in use, or is being looked for by name.
    pub fn selected(&self) -> Option<&SandboxId> {
        self.machine.selected()
    }

    /// The connection, while it is ready.
    pub fn connection(&self) -> Option<Rc<Connection>> {
        self.connection.clone()
    }

    pub fn forwards(&self) -> Rc<Forwards> {
        self.forwards.clone()
    }

    pub fn host_ports(&self) -> Rc<HostPorts> {
        self.host_ports.clone()
    }

    /// It is safe to cancel.
    pub async fn next_event(&mut self) -> Event {
        loop {
            if let Some(event) = self.events.pop_front() {
                return event;
            }
            let deadline = self.machine.deadline().map(Instant::from_std);
            tokio::select! {
                biased;
                Some(progress) = self.progress.recv() => self.on_progress(progress),
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                    self.step(Input::Tick);
                }
                Some(ended) = self.relays.join_next() => ended.unwrap_or_else(|error| resume_unwind(error.into_panic())),
                Some((id, output)) = self.outputs.recv() => {
                    if matches!(output, CallOutput::Done(_)) {
                        self.calls.remove(&id);
                    }
                    return Event::Call { id, output };
                }
            }
        }
    }

    /// Ends the worker and its running commands, and waits for that.
    pub async fn close(self) {
        self.host_ports.pause();
        // A copy in the sandbox can be scanned only over the channel. Other files are, once nothing changes them.
        let copy = self.connection.as_ref().and_then(|connection| connection.sandbox.copy.as_ref());
        if let Some(recorder) =
            self.recorder.as_ref().filter(|_| copy.is_some_and(|copy| copy.on_host.is_none()))
        {
            self.calls.values().for_each(RelayHandle::cancel);
            timeout(LAST_CHECKPOINT_TIME, recorder.finish()).await.ok();
        }
        self.attempts.finish().await;
        if let Some(recorder) = &self.recorder {
            timeout(LAST_CHECKPOINT_TIME, recorder.finish()).await.ok();
        }
        self.kinds.context.audit.flush();
    }

    fn on_progress(&mut self, progress: Progress) {
        match progress {
            Progress::Input(input) => self.step(input),
            Progress::Greeted(attempt) if self.attempts.is_current(attempt) => {
                self.events.push_back(Event::Greeted)
            }
            Progress::Ready(attempt, connection) if self.attempts.is_current(attempt) => {
                self.last_worker = Some((connection.sandbox.id.clone(), connection.worker.identity.clone()));
                self.forwards.retarget(&connection.sandbox.id, &connection.client);
                self.host_ports.retarget(&connection.sandbox.id, &connection.client);
                self.recorder.iter().for_each(|recorder| recorder.start(&connection));
                self.connection = Some(connection);
                self.step(Input::Connected { attempt });
            }
            Progress::Greeted(_) | Progress::Ready(..) => {}
        }
    }

    fn step(&mut self, input: Input) {
        for effect in self.machine.handle(input, Instant::now().into_std()) {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Stop => {
                self.connection = None;
                self.forwards.pause();
                self.host_ports.pause();
                self.attempts.stop();
            }
            Effect::Discover { attempt, wanted } => self.attempts.discover(attempt, wanted),
            Effect::Connect { attempt, sandbox } => {
                let retire =
                    self.last_worker.clone().filter(|(id, _)| *id == sandbox.id).map(|(_, worker)| worker);
                self.events.push_back(Event::Found(sandbox.clone()));
                self.attempts.connect(attempt, sandbox, retire);
            }
            Effect::Send { id } => {
                let connection =
                    self.connection.clone().expect("the machine sends only on a ready connection");
                let Some(relay) = self.unsent.remove(&id) else { return };
                match self.recorder.as_ref().and_then(|recorder| recorder.admit(relay.changes_files())) {
                    Some(held) => {
                        self.relays.spawn_local(relay.send_after(held, connection, self.timings.abort))
                    }
                    None => self.relays.spawn_local(relay.send(connection, self.timings.abort)),
                };
            }
            Effect::Refuse { id, reason } => {
                tracing::debug!(id, "refused a call");
                self.unsent.remove(&id);
                self.calls.remove(&id);
                self.events
                    .push_back(Event::Call { id, output: CallOutput::Done(Err(Failure::NotRun(reason))) });
            }
            Effect::Status { generation, phase, id } => {
                // Only the kind is logged, since a name may hold a path.
                tracing::debug!(generation, ?phase, kind = id.as_ref().map(|id| id.kind), "status");
                let connection = self.connection.clone().filter(|_| phase == Phase::Ready);
                self.events.push_back(Event::Status { generation, phase, id, connection });
            }
            Effect::Uploaded { generation, percent } => {
                self.events.push_back(Event::Uploaded { generation, percent })
            }
            Effect::Notice(notice) => self.events.push_back(Event::Notice(notice)),
        }
    }
}
