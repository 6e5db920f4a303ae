//! The built-in sandbox while it runs: its proxy, its upkeep, and what the user and the model are told of both.

use std::cell::RefCell;
use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::accept::serve_each;
use pi_sbx_base::{Answer, CallId, Frontend, Problem};
use pi_sbx_policy::audit::Audit;
use pi_sbx_policy::network::Rules;
use pi_sbx_policy::{AccessPlan, Policy};
use pi_sbx_proxy::{Dialer, Gate, MAX_CONNECTIONS, Proxy};
use pi_sbx_workspace::{Caller, CheckedWrite, Scope};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::briefing::briefing;
use super::callers::{CALL_VARIABLE, Callers};
use super::git::commands::runs_git;
use super::git::config_copies::{ConfigCopies, RemovedUrls};
use super::git::wording;
use super::git::write_back::{self, Proposal, Report};
use super::launch::Launched;
use super::reporter::Reporter;
use super::upkeep::{Calls, Trouble, Upkeep};
use super::walker::Walker;
use crate::client::RunningClient;
use crate::kind::Context;
use crate::running::{Action, Alarm, Briefing, Diagnostics, EndedCall, EnforcedPolicy, Running};

/// The longest that a background job can use a protected file that the host replaced, or a new host socket.
const PATROL_INTERVAL: Duration = Duration::from_secs(1);

pub struct RunningSandbox {
    bubblewrap: RunningClient,
    policy: Policy,
    plan: Arc<AccessPlan>,
    gate: Rc<Gate>,
    upkeep: Rc<RefCell<Upkeep>>,
    calls: Rc<Calls>,
    walker: Rc<Walker>,
    /// Held while the user is asked about git's config.
    asking: Mutex<()>,
    reporter: Rc<Reporter>,
    frontend: Rc<dyn Frontend>,
    audit: Rc<Audit>,
    /// The proxy, the patrol and the walker, which end when this is dropped.
    _tasks: JoinSet<()>,
}

impl RunningSandbox {
    /// Returns once every path is protected. The worker runs nothing before its channel is opened.
    pub async fn start(
        context: &Context,
        policy: Policy,
        plan: AccessPlan,
        launched: Launched,
        removed_urls: RemovedUrls,
    ) -> Result<Self, Problem> {
        let Launched { process, layers, listener, inside, secrets } = launched;
        let (bubblewrap, frontend, plan) =
            (RunningClient::new(process), context.frontend.clone(), Arc::new(plan));
        let rules = Rules::of(&policy);
        let reporter = Rc::new(Reporter::new(
            frontend.clone(),
            rules.is_shadow,
            briefing(&policy, &plan, secrets.as_deref(), &*frontend),
        ));
        let gate = Rc::new(Gate::new(rules, context.policies.approvals.clone(), frontend.clone()));
        let proxy = Proxy::new(gate.clone(), Dialer::from_environment(), secrets);
        let proxy = serve_proxy(listener, &inside.root, proxy).map_err(|error| {
            Problem::new(format!("The sandbox's proxy could not start: {error}."), "Try again.")
        })?;
        let upkeep =
            Upkeep::start(plan.clone(), &policy, layers, inside, ConfigCopies::new(removed_urls)).await?;
        let (upkeep, calls, mut tasks) =
            (Rc::new(RefCell::new(upkeep)), Rc::<Calls>::default(), JoinSet::new());
        tasks.spawn_local(proxy);
        tasks.spawn_local(patrol(upkeep.clone(), calls.clone(), frontend.clone()));
        let walker = Walker::new(upkeep.clone(), calls.clone(), reporter.clone());
        tasks.spawn_local(walker.clone().run());
        Ok(Self {
            bubblewrap,
            policy,
            plan,
            gate,
            upkeep,
            calls,
            walker,
            asking: Mutex::default(),
            reporter,
            frontend,
            audit: context.audit.clone(),
            _tasks: tasks,
        })
    }

    fn check(&self) -> Result<(), Trouble> {
        self.upkeep.borrow_mut().check(!self.calls.borrow().is_empty())
    }

    fn propose(&self, report: &mut Report) -> Vec<Proposal> {
        let Upkeep { configs, inside, .. } = &mut *self.upkeep.borrow_mut();
        write_back::propose(configs, inside, report)
    }

    fn carry_out(&self, proposals: Vec<Proposal>, is_approved: bool, report: &mut Report) {
        let Upkeep { configs, inside, .. } = &mut *self.upkeep.borrow_mut();
        for proposal in proposals {
            write_back::carry_out(configs, proposal, is_approved, inside, report);
        }
    }

    /// Carries a call's changes to git's config to the host.
    async fn write_back(&self, call: CallId) {
        if self.upkeep.borrow().configs.touched.is_empty() {
            return;
        }
        let _asking = self.asking.lock().await;
        let mut report = Report::default();
        let proposals = self.propose(&mut report);
        let is_approved = match wording::question(&proposals, &self.plan.workspace) {
            Some(title) => self.frontend.choose(title, &wording::OPTIONS).await == Answer::Picked(true),
            None => false,
        };
        for change in proposals.iter().flat_map(Proposal::needing_approval).filter(|_| is_approved) {
            self.audit.approval(&format!("a change of {} in git's config", change.key), "once");
        }
        self.carry_out(proposals, is_approved, &mut report);
        self.reporter.on_write_back(&report, Some(call));
    }

    /// The same for a background job's changes. One that needs approval waits for the next call's end.
    fn write_back_unasked(&self) {
        let Ok(_asking) = self.asking.try_lock() else { return };
        let mut report = Report::default();
        let mut proposals = self.propose(&mut report);
        proposals.retain(|proposal| proposal.needing_approval().next().is_none());
        self.carry_out(proposals, false, &mut report);
        self.reporter.on_write_back(&report, None);
    }
}

impl Running for RunningSandbox {
    fn needs_restart(&self) -> Option<Problem> {
        let trouble = self.check().err().filter(|trouble| matches!(trouble, Trouble::Replaced(_)))?;
        let problem = Problem::from(trouble);
        self.frontend.tell_model(
            format!("{} Its background jobs ended, and its /tmp is empty.", problem.cause()),
            None,
        );
        Some(problem)
    }

    /// Mends what the host's own work has changed, and tags the command for the proxy.
    fn before_call(&self, scope: &Scope) -> Result<Vec<(String, String)>, Problem> {
        self.check()?;
        let Caller::Agent(call) = scope.caller else { return Ok(Vec::new()) };
        let mut upkeep = self.upkeep.borrow_mut();
        self.reporter.before_call(&mut upkeep);
        upkeep.was_idle = false;
        self.walker.note_call();
        self.calls.borrow_mut().insert(call, String::new());
        Ok(vec![(CALL_VARIABLE.into(), call.to_string())])
    }

    fn on_command(&self, call: CallId, text: &str) {
        self.gate.begin_command(call, text);
        self.calls.borrow_mut().insert(call, text.into());
    }

    fn after_call<'a>(&'a self, call: EndedCall<'a>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let Some(text) = self.calls.borrow_mut().remove(&call.id) else { return };
            if call.action == Action::Command {
                self.gate.end_command(call.id, call.has_timed_out);
            }
            // A failure stays, and refuses the next call.
            self.check().ok();
            let is_left_to_another = {
                let (mut upkeep, calls) = (self.upkeep.borrow_mut(), self.calls.borrow());
                let others: Vec<_> = calls.values().map(String::as_str).collect();
                self.reporter.after_call(&mut upkeep, &call, &text, &others);
                !runs_git(&text) && others.into_iter().any(runs_git)
            };
            if !is_left_to_another && call.action != Action::Read {
                self.write_back(call.id).await;
            }
        })
    }

    fn catch_up(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.walker.catch_up())
    }

    fn between_turns(&self) {
        self.walker.start_if_due();
        self.check().ok();
        note_if_idle(&mut self.upkeep.borrow_mut(), &self.calls);
        self.write_back_unasked();
        self.reporter.warn_of_late_matches(&mut self.upkeep.borrow_mut());
    }

    fn is_idle(&self) -> bool {
        self.upkeep.borrow().was_idle
    }

    fn take_checked_writes(&self) -> Vec<CheckedWrite> {
        mem::take(&mut self.upkeep.borrow_mut().configs.checked_writes)
    }

    fn briefing(&self) -> Option<Briefing> {
        Some(self.reporter.briefing.clone())
    }

    fn enforced_policy(&self) -> Option<EnforcedPolicy<'_>> {
        let (waived, lost_writes) = (self.gate.waived(), self.reporter.shadowed_writes());
        Some(EnforcedPolicy { policy: &self.policy, plan: &self.plan, waived, lost_writes })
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

/// A job may have made a submodule or changed git's config since the last call.
impl Drop for RunningSandbox {
    fn drop(&mut self) {
        if let Err(problem) = self.upkeep.borrow_mut().finish() {
            self.frontend.warn(problem.to_string());
        }
        self.reporter.warn_of_set_aside(&mut self.upkeep.borrow_mut());
        self.write_back_unasked();
    }
}

/// Records that the sandbox has become idle, after a last check, so that what is new from then on is the host's.
fn note_if_idle(upkeep: &mut Upkeep, calls: &Calls) {
    if !upkeep.was_idle && calls.borrow().is_empty() && !upkeep.inside.has_jobs() {
        upkeep.was_idle |= upkeep.check(false).is_ok();
    }
}

/// The listener lies in the sandbox's network namespace, so no other process of the host can use the proxy.
fn serve_proxy(
    listener: OwnedFd,
    root: &OwnedFd,
    proxy: Rc<Proxy>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let listener = std::net::TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let callers = Callers::new(root.try_clone()?, listener.local_addr()?.port());
    let on_full = {
        let proxy = proxy.clone();
        move || proxy.warn_of_limit()
    };
    Ok(serve_each(TcpListener::from_std(listener)?, MAX_CONNECTIONS, on_full, move |stream: TcpStream| {
        let client = callers.client(stream.peer_addr().map_or(0, |address| address.port()));
        proxy.clone().serve(stream, client)
    }))
}

async fn patrol(upkeep: Rc<RefCell<Upkeep>>, calls: Rc<Calls>, frontend: Rc<dyn Frontend>) {
    let mut has_warned = false;
    loop {
        sleep(PATROL_INTERVAL).await;
        let mut upkeep = upkeep.borrow_mut();
        note_if_idle(&mut upkeep, &calls);
        if let Err(problem) = upkeep.patrol()
            && !mem::replace(&mut has_warned, true)
        {
            frontend.warn(problem.to_string());
        }
    }
}
