//! Ports of the host's loopback that appear on the sandbox's. The worker listens, and tells of each connection.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_kinds::{Context, Kinds, Sandbox, SandboxId};
use pi_sbx_policy::audit::Decision;
use pi_sbx_policy::domain::Target;
use pi_sbx_protocol::{Call, CallEvent, Client, LOOPBACK_IS_DOWN, Reply, Tool};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

use super::consent::Consent;
use super::{Forwards, MAX_CONNECTIONS, RAISE_LOOPBACK, copy, is_taken, request};

/// A shorter wait for a free connection is not reported.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// Dropping the task closes the port, and the connections to it.
type OpenPort = (Rc<Listener>, JoinSet<()>);

pub struct HostPorts {
    consent: Consent,
    forwards: Rc<Forwards>,
    /// The sandbox that the user has been asked about. A reconnection does not ask again.
    asked: RefCell<Option<SandboxId>>,
    connection: RefCell<Option<(SandboxId, Client)>>,
    /// The approvals' version that `open` follows.
    stamp: Cell<Option<(u64, SystemTime)>>,
    open: RefCell<BTreeMap<u16, OpenPort>>,
    warned: Rc<RefCell<BTreeSet<String>>>,
}

impl HostPorts {
    pub(crate) fn new(kinds: Rc<Kinds>, forwards: Rc<Forwards>) -> Self {
        let (asked, connection, stamp, open, warned) = Default::default();
        Self { consent: Consent::new(kinds), forwards, asked, connection, stamp, open, warned }
    }

    /// The ports that the connected sandbox has.
    pub fn list(&self) -> Vec<u16> {
        self.open.borrow().keys().copied().collect()
    }

    /// Follows an approval or a revocation. It may ask the user, also about a port that they have refused
    /// before and now `want`.
    pub async fn review(self: &Rc<Self>, want: Option<u16>) -> Result<(), Problem> {
        self.consent.asked_ports.borrow_mut().retain(|port| Some(*port) != want);
        let Some((id, _)) = self.connection.borrow().clone() else { return Ok(()) };
        self.follow_policy();
        let asked = self.consent.ask_if_remote(&id).await;
        self.follow_policy();
        asked
    }

    /// Asks what a sandbox needs a yes for, before it is connected.
    pub(crate) async fn prepare(&self, sandbox: &Sandbox) {
        if self.asked.borrow().as_ref() == Some(&sandbox.id) || !self.consent.is_needed() {
            return;
        }
        let asking = async {
            self.consent.ask_about_files(sandbox).await?;
            self.consent.ask_if_remote(&sandbox.id).await
        };
        if let Err(problem) = asking.await {
            self.warn_of(&problem);
        }
        self.asked.replace(Some(sandbox.id.clone()));
    }

    /// The user is choosing again, and so is asked and warned again.
    pub(crate) fn forget(&self) {
        self.asked.take();
        self.consent.asked_ports.take();
        self.warned.take();
    }

    /// Opens the ports on a new connection, ahead of any other call.
    pub(crate) fn retarget(self: &Rc<Self>, id: &SandboxId, client: &Client) {
        self.pause();
        self.connection.replace(Some((id.clone(), client.clone())));
        self.follow_policy();
    }

    pub(crate) fn pause(&self) {
        self.connection.take();
        self.open.take();
    }

    /// Follows what another Pi or the command line has approved or revoked, and tries a busy port again.
    pub fn refresh(self: &Rc<Self>) {
        if self.stamp.get() != self.context().policies.approvals.stamp() {
            let this = self.clone();
            let mut review =
                Box::pin(
                    async move { this.review(None).await.unwrap_or_else(|problem| this.warn_of(&problem)) },
                );
            // What needs no waiting is done ahead of the command.
            if (&mut review).now_or_never().is_none() {
                spawn_local(review);
            }
        }
        for (listener, task) in self.open.borrow_mut().values_mut() {
            if listener.was_busy.take() {
                *task = listener.start();
            }
        }
    }

    fn follow_policy(self: &Rc<Self>) {
        let Some((id, client)) = self.connection.borrow().clone() else { return };
        self.stamp.set(self.context().policies.approvals.stamp());
        let (allowed, _) =
            self.consent.ports(&id).inspect_err(|problem| self.warn_of(problem)).unwrap_or_default();
        let mut open = self.open.borrow_mut();
        open.retain(|port, _| allowed.contains(port));
        for port in allowed {
            open.entry(port).or_insert_with(|| {
                let (context, forwards, warned) =
                    (self.context().clone(), self.forwards.clone(), self.warned.clone());
                let listener = Rc::new(Listener {
                    all: Rc::downgrade(self),
                    port,
                    client: client.clone(),
                    context,
                    forwards,
                    warned,
                    was_busy: false.into(),
                });
                let task = listener.start();
                (listener, task)
            });
        }
    }

    fn warn_of(&self, problem: &Problem) {
        warn_once(self.context(), &self.warned, format!("The sandbox gets no port of the host. {problem}"));
    }

    fn context(&self) -> &Rc<Context> {
        &self.consent.kinds.context
    }
}

fn warn_once(context: &Context, warned: &RefCell<BTreeSet<String>>, text: String) {
    if warned.borrow_mut().insert(text.clone()) {
        context.frontend.warn(text);
    }
}

struct Listener {
    all: Weak<HostPorts>,
    port: u16,
    client: Client,
    context: Rc<Context>,
    forwards: Rc<Forwards>,
    warned: Rc<RefCell<BTreeSet<String>>>,
    /// Whether the worker could not have the port.
    was_busy: Cell<bool>,
}

impl Listener {
    /// Sends the call now, so that it comes before a command that needs the port.
    fn start(self: &Rc<Self>) -> JoinSet<()> {
        let (was_free, mut task) = (!self.is_taken_on_host(), JoinSet::new());
        match self.client.call(request(Tool::Listen { port: self.port })) {
            Ok(call) => _ = task.spawn_local(self.clone().serve(call, was_free).map(drop)),
            Err(refusal) => self.warn(format!("cannot be given to the sandbox: {refusal}.")),
        }
        task
    }

    async fn serve(self: Rc<Self>, mut call: Call, was_free: bool) -> Option<()> {
        if let CallEvent::Done(Reply::Failed { message }) = call.next().await? {
            // The sandbox wrote the message, so it must not tell one warning from the next.
            if self.warned.borrow_mut().insert(self.port.to_string()) {
                let advice = match message.as_str() {
                    LOOPBACK_IS_DOWN => RAISE_LOOPBACK,
                    _ => {
                        "The sandbox may use that port itself, share the host's network, or lack the right to a port below 1024."
                    }
                };
                self.warn(format!("cannot be given to the sandbox: {:.200}. {advice}", printable(&message)));
            }
            self.was_busy.set(true);
            return None;
        }
        // The worker has then taken the host's own port, and each connection would lead back to it.
        if was_free && self.is_taken_on_host() {
            return None;
        }
        let mut connections = JoinSet::new();
        loop {
            call.grant(1);
            let CallEvent::Data(number) = call.next().await? else { return None };
            let number = u64::from_le_bytes(number.try_into().ok()?);
            let mut permit = pin!(self.forwards.permits.clone().acquire_owned());
            let permit = match timeout(QUIET_WAIT, &mut permit).await {
                Ok(permit) => permit,
                Err(_) => {
                    self.warn(format!("has to wait: {MAX_CONNECTIONS} connections are open, which is the limit over all ports."));
                    permit.await
                }
            };
            let listener = self.clone();
            connections.spawn_local(async move {
                listener.connect(number).await;
                drop(permit);
            });
            while connections.try_join_next().is_some() {}
        }
    }

    async fn connect(&self, number: u64) {
        // The port may have been revoked since the last command.
        if !self.all.upgrade().inspect(HostPorts::refresh).is_some_and(|all| all.list().contains(&self.port))
        {
            return;
        }
        let (port, Context { audit, frontend, .. }) = (self.port, &*self.context);
        let target = Target::on_loopback(port);
        let addresses: Vec<_> =
            target.fixed_addresses().into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        let stream = match self.forwards.list().iter().any(|(_, host_port)| *host_port == port) {
            true => Err("that port is forwarded back into the sandbox"),
            false => TcpStream::connect(&addresses[..]).await.map_err(|_| "nothing listens there"),
        };
        let decision = if stream.is_ok() { Decision::Reached } else { Decision::Unreachable };
        audit.network(&target, decision, stream.as_ref().err().copied());
        if let Err(why) = &stream {
            frontend.tell_model(format!("localhost:{port} leads to that port of the host, and {why}."), None);
        }
        // Without a stream the call is dropped, which closes the client's connection.
        if let (Ok(call), Ok(stream)) =
            (self.client.call(request(Tool::Accept { connection: number })), stream)
        {
            stream.set_nodelay(true).ok();
            copy(stream, call, || ()).await;
        }
    }

    fn is_taken_on_host(&self) -> bool {
        is_taken(Ipv4Addr::LOCALHOST.into(), self.port)
    }

    fn warn(&self, text: String) {
        warn_once(&self.context, &self.warned, format!("The host's port {} {text}", self.port));
    }
}
