//! The built-in sandbox while it runs: its proxy, and the upkeep of its protected paths.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::accept::serve_each;
use pi_sbx_base::text::printable;
use pi_sbx_base::{CallId, Frontend, Problem};
use pi_sbx_policy::network::Rules;
use pi_sbx_policy::{AccessPlan, Policy};
use pi_sbx_proxy::{Dialer, Gate, MAX_CONNECTIONS, Proxy};
use pi_sbx_workspace::{Caller, Scope};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::briefing::briefing;
use super::callers::{CALL_VARIABLE, Callers};
use super::launch::Launched;
use super::matches::{self, Matches};
use super::monitor::{Check, MountMonitor};
use super::notices;
use crate::client::RunningClient;
use crate::kind::Context;
use crate::running::{Action, Alarm, Briefing, Diagnostics, EndedCall, EnforcedPolicy, Running};

/// The longest that a background job can use a protected file that the host replaced, or a new host socket.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_NAMED_FILES: usize = 40;

pub struct RunningSandbox {
    bubblewrap: RunningClient,
    policy: Policy,
    plan: Arc<AccessPlan>,
    gate: Rc<Gate>,
    monitor: Rc<RefCell<MountMonitor>>,
    /// What matched the user's deny rules at the last scan.
    matches: RefCell<Matches>,
    frontend: Rc<dyn Frontend>,
    /// The proxy and the periodic check, which end when this is dropped.
    tasks: JoinSet<()>,
}

impl RunningSandbox {
    /// Returns once every path is protected. The worker runs nothing before its channel is opened.
    pub async fn start(
        context: &Context,
        policy: Policy,
        plan: AccessPlan,
        launched: Launched,
    ) -> Result<Self, Problem> {
        let Launched { process, layers, listener, namespace, root } = launched;
        let frontend = context.frontend.clone();
        let gate =
            Rc::new(Gate::new(Rules::of(&policy), context.policies.approvals.clone(), frontend.clone()));
        let proxy = serve_proxy(listener, &root, gate.clone()).map_err(|error| {
            Problem::new(format!("The sandbox's proxy could not start: {error}."), "Try again.")
        })?;
        let mut sandbox = Self {
            bubblewrap: RunningClient::new(process),
            monitor: Rc::new(MountMonitor::new(&plan, layers, namespace, root)?.into()),
            policy,
            plan: Arc::new(plan),
            gate,
            matches: RefCell::default(),
            frontend,
            tasks: JoinSet::new(),
        };
        sandbox.protect_new_matches().await?;
        sandbox.monitor.borrow().hide_host_sockets()?;
        sandbox.tasks.spawn_local(proxy);
        sandbox.tasks.spawn_local(check_periodically(sandbox.monitor.clone(), sandbox.frontend.clone()));
        Ok(sandbox)
    }

    /// Returns the files that did not match before.
    async fn protect_new_matches(&self) -> Result<Vec<PathBuf>, Problem> {
        let plan = self.plan.clone();
        let now = if plan.user_denials.is_empty() {
            Matches::new()
        } else {
            spawn_blocking(move || matches::find(&plan)).await.expect("scanning does not panic")?
        };
        let new: Vec<_> =
            now.keys().filter(|path| !self.matches.borrow().contains_key(*path)).cloned().collect();
        let mut monitor = self.monitor.borrow_mut();
        for path in &new {
            if now[path].depends_on_parents {
                monitor.paths.pin_parents(path);
            }
            monitor.paths.add(path, now[path].seal);
        }
        monitor.restore(Check::All)?;
        self.matches.replace(now);
        Ok(new)
    }

    fn describe_new_matches(&self, paths: &[PathBuf]) -> String {
        let name = |path: &PathBuf| {
            printable(&path.strip_prefix(&self.plan.workspace).unwrap_or(path).to_string_lossy())
        };
        let mut names: Vec<_> = paths.iter().take(MAX_NAMED_FILES).map(name).collect();
        if paths.len() > MAX_NAMED_FILES {
            names.push(format!("and {} more", paths.len() - MAX_NAMED_FILES));
        }
        format!(
            "These files are new, and match a deny rule of the sandbox's policy:\n  {}\n\
             A command could have read or written them until now. From now on they are protected.",
            names.join("\n  ")
        )
    }
}

impl Running for RunningSandbox {
    /// Restores any protection that the host's own work has dropped, and tags the command for the proxy.
    fn before_call(&self, scope: &Scope) -> Result<Vec<(String, String)>, Problem> {
        self.monitor.borrow_mut().restore(Check::BeforeCall)?;
        Ok(match scope.caller {
            Caller::Agent(call) => vec![(CALL_VARIABLE.into(), call.to_string())],
            Caller::Check => Vec::new(),
        })
    }

    fn on_command(&self, call: CallId, text: &str) {
        self.gate.begin_command(call, text);
    }

    fn after_call<'a>(&'a self, call: EndedCall<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            if call.action == Action::Command {
                self.gate.end_command(call.id, call.has_timed_out);
                if let Some(note) =
                    call.has_failed.then(|| notices::missing_login(&self.plan, call.output)).flatten()
                {
                    self.frontend.tell_model(note, Some(call.id));
                }
            }
        })
    }

    fn after_turn(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            match self.protect_new_matches().await {
                Ok(new) if new.is_empty() => {}
                Ok(new) => self.frontend.warn(self.describe_new_matches(&new)),
                Err(problem) => self
                    .frontend
                    .warn(format!("New files may have escaped the policy's deny rules. {problem}")),
            }
        })
    }

    fn briefing(&self) -> Option<Briefing> {
        Some(briefing(&self.policy, &*self.frontend))
    }

    fn enforced_policy(&self) -> Option<EnforcedPolicy<'_>> {
        Some(EnforcedPolicy { policy: &self.policy, plan: &self.plan, waived: self.gate.waived() })
    }

    fn alarm(&self, is_starting: bool) -> LocalBoxFuture<'_, Alarm> {
        self.bubblewrap.alarm(is_starting)
    }

    fn diagnostics(&self) -> LocalBoxFuture<'_, Diagnostics> {
        self.bubblewrap.diagnostics()
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        self.bubblewrap.close()
    }
}

/// The listener lies in the sandbox's network namespace, so no other process of the host can use the proxy.
fn serve_proxy(
    listener: OwnedFd,
    root: &OwnedFd,
    gate: Rc<Gate>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let listener = std::net::TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let callers = Callers::new(root.try_clone()?, listener.local_addr()?.port());
    let proxy = Proxy::new(gate, Dialer::from_environment());
    let on_full = {
        let proxy = proxy.clone();
        move || proxy.warn_of_limit()
    };
    Ok(serve_each(TcpListener::from_std(listener)?, MAX_CONNECTIONS, on_full, move |stream: TcpStream| {
        let client = callers.client(stream.peer_addr().map_or(0, |address| address.port()));
        proxy.clone().serve(stream, client)
    }))
}

async fn check_periodically(monitor: Rc<RefCell<MountMonitor>>, frontend: Rc<dyn Frontend>) {
    let mut has_warned = false;
    loop {
        sleep(CHECK_INTERVAL).await;
        let mut monitor = monitor.borrow_mut();
        if let Err(problem) = monitor.restore(Check::Periodic).and_then(|()| monitor.hide_host_sockets())
            && !has_warned
        {
            has_warned = true;
            frontend.warn(problem.to_string());
        }
    }
}
