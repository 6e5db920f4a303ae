//! `pi-sbx serve`: carries out the state machine's effects, and feeds it what comes of them.

mod attempt;
mod command;
mod forward;
mod offers;
mod relay;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use attempt::{Attempts, Ready, Report};
use bytes::Bytes;
use forward::Forwards;
use futures_util::StreamExt;
use pi_sbx_protocol::{Reply, limits};
use relay::{Relay, RelayHandle};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep_until;
use tokio_util::codec::FramedRead;

use crate::host::Host;
use crate::link::{FromController, Level, LinkCodec, Output, Phase, RequestId, Selection, ToController};
use crate::machine::{Choice, Effect, Event, Machine};
use crate::watch::Watcher;
use crate::which::Which;

/// Runs until Pi closes stdin, and takes the worker with it.
pub async fn serve(host: Host, package_dir: PathBuf, first_search_time: Duration) -> io::Result<()> {
    let stdin = pipe::Receiver::from_owned_fd_unchecked(nonblocking(io::stdin())?)?;
    let stdout = pipe::Sender::from_owned_fd_unchecked(nonblocking(io::stdout())?)?;
    let mut input = FramedRead::with_capacity(stdin, LinkCodec, limits::CHUNK_BYTES);
    let (output, writing) = Output::new(stdout);
    let mut writing = pin!(spawn_local(writing));
    let (reports, mut reported) = mpsc::unbounded_channel();
    let mut terminate = signal(SignalKind::terminate())?;
    host.user.attach(output.clone());
    let host = Rc::new(host);
    let watcher = Watcher::new(host.cwd.clone(), package_dir);
    let mut controller = Controller {
        attempts: Attempts::new(host.clone(), watcher.clone(), reports),
        watcher,
        host,
        output,
        machine: Machine::new(first_search_time),
        ready: None,
        forwards: Rc::default(),
        calls: HashMap::new(),
        unsent: HashMap::new(),
        relays: JoinSet::new(),
    };
    let result = loop {
        let deadline = controller.machine.deadline();
        tokio::select! {
            frame = input.next() => match frame {
                Some(Ok((message, body))) => controller.obey(message, body),
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            },
            Some(report) = reported.recv() => controller.hear(report),
            Some(finished) = controller.relays.join_next() => drop(controller.calls.remove(&finished?)),
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now).into()).await }, if deadline.is_some() => {
                controller.step(Event::Tick);
            }
            _ = &mut writing => break Ok(()),
            _ = terminate.recv() => break Ok(()),
        }
    };
    controller.attempts.finish().await;
    result
}

/// Node gives a child sockets for its stdio, which serve as pipes do.
fn nonblocking(stdio: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stdio, true)?;
    stdio.as_fd().try_clone_to_owned()
}

struct Controller {
    host: Rc<Host>,
    output: Output,
    machine: Machine,
    attempts: Attempts,
    watcher: Watcher,
    ready: Option<Ready>,
    forwards: Rc<Forwards>,
    calls: HashMap<RequestId, RelayHandle>,
    /// A call leaves this map to be sent or refused, so it cannot be sent twice.
    unsent: HashMap<RequestId, Relay>,
    relays: JoinSet<RequestId>,
}

impl Controller {
    fn obey(&mut self, message: ToController, body: Bytes) {
        self.host.user.note_presence();
        match message {
            ToController::Select { generation, selection } => {
                let choice = self.choice(selection);
                self.step(Event::Select { generation, choice });
            }
            ToController::Call { id, generation, tool, path, given_path, body_bytes } => {
                let (relay, handle) = Relay::new(id, tool, path, given_path, body_bytes, self.output.clone());
                self.unsent.insert(id, relay);
                self.calls.insert(id, handle);
                self.step(Event::Call { id, generation });
            }
            ToController::Data { id } => self.with_call(id, |call| call.upload(body)),
            ToController::Credit { id, chunks } => self.with_call(id, |call| call.grant(chunks)),
            ToController::Cancel { id } => {
                self.with_call(id, RelayHandle::cancel);
                self.step(Event::Abort { id });
            }
            ToController::List { id } => {
                let (host, output) = (self.host.clone(), self.output.clone());
                spawn_local(async move { output.send(&offers::list(&host, id).await) });
            }
            ToController::Inspect { id, ignore } => {
                let (host, watcher, output) = (self.host.clone(), self.watcher.clone(), self.output.clone());
                spawn_local(async move {
                    host.local.inspect().await;
                    let (paths, loaded) = watcher.changes(ignore).await;
                    output.send(&FromController::Changes { id, paths, loaded });
                });
            }
            ToController::Command { id, name, argument } => {
                let (host, forwards, output) =
                    (self.host.clone(), self.forwards.clone(), self.output.clone());
                spawn_local(async move {
                    output.send(&command::run(&host, &forwards, id, name, &argument).await)
                });
            }
            ToController::KillJobs => self.ready.iter().for_each(|ready| ready.client.close_and_kill_jobs()),
            ToController::Answer { question, answer } => self.host.user.hear(question, answer),
        }
    }

    /// A call may end while the extension is still speaking of it.
    fn with_call(&self, id: RequestId, act: impl FnOnce(&RelayHandle)) {
        if let Some(call) = self.calls.get(&id) {
            act(call);
        }
    }

    fn choice(&mut self, selection: Selection) -> Choice {
        let parsed = match selection {
            Selection::Host => {
                self.forwards.close("sandboxing is off", &self.host.user);
                Ok(Choice::Host)
            }
            Selection::Sandbox { which } => {
                crate::kinds::ALL.iter().for_each(|kind| kind.forget());
                which.as_deref().map(Which::parse).transpose().map(Choice::Sandbox)
            }
            Selection::Recover { which, worker } => Which::parse(&which).map(|which| {
                self.attempts.inherit_worker(which.clone(), &worker);
                Choice::Recover(which)
            }),
        };
        parsed.unwrap_or_else(Choice::Invalid)
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Event(event) => self.step(event),
            Report::Ready(ready) if self.attempts.is_current(ready.attempt) => {
                let attempt = ready.attempt;
                self.attempts.remember_worker(&ready);
                self.forwards.lead_to(&ready.sandbox.which, &ready.client, &self.host.user);
                self.ready = Some(*ready);
                self.step(Event::Connected { attempt });
            }
            Report::Ready(_) => {}
        }
    }

    fn step(&mut self, event: Event) {
        for effect in self.machine.handle(event, Instant::now()) {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Stop => {
                self.ready = None;
                self.forwards.pause();
                self.attempts.stop();
            }
            Effect::Discover { attempt, wanted } => self.attempts.discover(attempt, wanted),
            Effect::Connect { attempt, sandbox } => self.attempts.connect(attempt, sandbox),
            Effect::Send { id } => {
                let ready = self.ready.as_ref().expect("the machine sends only on a ready connection");
                if let Err(problem) = self.host.local.before_call(&ready.sandbox.which) {
                    let message = format!("This call was not run. {problem}");
                    return self.carry_out(Effect::Refuse { id, message });
                }
                if let Some(mut relay) = self.unsent.remove(&id) {
                    relay.add_variables(self.host.local.call_variable(&ready.sandbox.which, id));
                    self.relays.spawn_local(relay.send(ready));
                }
            }
            Effect::Refuse { id, message } => {
                tracing::debug!(id, "refused a call");
                self.unsent.remove(&id);
                self.calls.remove(&id);
                self.output.send(&FromController::Done { id, reply: Reply::failed(message) });
            }
            Effect::Status { generation, phase, which } => {
                // The name may hold a path.
                tracing::debug!(generation, ?phase, kind = which.as_ref().map(|which| which.kind), "status");
                let which = which.map(|which| which.to_string());
                let ready = self.ready.as_ref().filter(|_| phase == Phase::Ready);
                let sandbox = ready.map(|ready| ready.describe(&self.host));
                self.output.send(&FromController::Status { generation, phase, which, sandbox });
                for (_, problem) in ready.iter().flat_map(|ready| ready.sandbox.exposures(&self.host)) {
                    self.output
                        .send(&FromController::Notice { level: Level::Warning, text: problem.to_string() });
                }
            }
            Effect::Absent { generation } => self.output.send(&FromController::Absent { generation }),
            Effect::Notice { level, text } => self.output.send(&FromController::Notice { level, text }),
        }
    }
}
