//! Keeps the session's roster, and judges its agents' calls.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_engine::Connection;
use pi_sbx_kinds::Context;
use pi_sbx_policy::agents::{Action, Agent, AgentMode, Call, Caller, Roster, Target};
use pi_sbx_policy::{Approval, ApprovalScope};

use super::frontend::PiFrontend;
use super::locate::Locator;
use crate::link::{AgentCall, AgentInfo, CallTarget, Remember, Verdict};

const TOOLS: [&str; 8] = ["bash", "read", "write", "edit", "grep", "find", "ls", "task"];

pub struct Agents {
    context: Rc<Context>,
    frontend: Rc<PiFrontend>,
    locator: Locator,
    /// `None` until it has been loaded, and while a file is broken. No call is allowed then.
    roster: RefCell<Option<Roster>>,
    /// The listings that the user has been asked to approve. Each is asked about once.
    asked: RefCell<HashSet<String>>,
}

impl Agents {
    pub fn new(context: Rc<Context>, frontend: Rc<PiFrontend>) -> Rc<Self> {
        let locator = Locator::new(&context.project);
        Rc::new(Self { context, frontend, locator, roster: RefCell::default(), asked: RefCell::default() })
    }

    /// Reads the files again. Returns how many subagents may run, and the agents.
    pub async fn load(&self, registered: &[(String, String)]) -> Result<(u32, Vec<AgentInfo>), Problem> {
        let policies = &self.context.policies;
        let read = || policies.roster(registered).inspect_err(|_| _ = self.roster.take());
        let mut roster = read()?;
        let mut new = std::mem::take(&mut roster.unapproved);
        let is_approved = new.is_empty();
        new.retain(|file| self.asked.borrow_mut().insert(file.listing()));
        for file in new {
            policies.ask_for_approval(file, &*self.context.frontend).await?;
        }
        if !is_approved {
            roster = read()?;
        }
        let unapproved = roster.unapproved.iter().map(|file| file.notice(&*self.frontend));
        for warning in roster.warnings.iter().cloned().chain(unapproved) {
            self.frontend.warn_once(printable(&warning));
        }
        let loaded = (roster.max_subagents, roster.agents().map(|agent| describe(&roster, agent)).collect());
        self.roster.replace(Some(roster));
        Ok(loaded)
    }

    /// With `remember`, what the call lacks is approved first.
    pub async fn judge(
        &self,
        call: AgentCall,
        remember: Option<Remember>,
        connection: Option<Rc<Connection>>,
    ) -> Result<Verdict, Problem> {
        let connection = connection.filter(|_| !call.is_on_host);
        let is_read_only = self.with_caller(&call, |_, caller| caller.is_read_only())?;
        // With no connection the call waits for one, and is refused if that cannot confine it.
        let can_be_confined = match &connection {
            Some(connection) if is_read_only => connection.enforces_read_only().await,
            _ => !call.is_on_host,
        };
        let approvals = &self.context.policies.approvals;
        let approved = || approvals.all().into_iter().map(|(approval, _)| approval).collect::<Vec<_>>();
        let locate = |path: &str| self.locator.locate(path, connection.as_deref(), call.copy_cwd.as_deref());
        let target = match &call.target {
            CallTarget::Command { line } => Target::Command(line),
            CallTarget::Path { path, pattern } => Target::Path { path, pattern: pattern.as_deref() },
            CallTarget::Agent { name } => Target::Agent(name),
            CallTarget::SandboxedTool => Target::SandboxedTool,
            CallTarget::HostTool | CallTarget::Delegation => Target::HostTool,
        };
        let judged = Call { tool: &call.tool, target, locate: &locate };
        let verdict = self.with_caller(&call, |roster, caller| {
            roster.judge(&Caller { can_be_confined, ..caller }, &judged, approved)
        })?;
        let consent = Approval::Tool(call.tool.clone());
        let lacks_consent = matches!(call.target, CallTarget::Delegation)
            && verdict.action == Action::Allow
            && !verdict.is_allowed_by_name
            && !approved().contains(&consent);
        match remember {
            Some(Remember::Always) if lacks_consent => approvals.add(consent, ApprovalScope::Always)?,
            Some(_) if lacks_consent => approvals.add(consent, ApprovalScope::Session)?,
            Some(_) => verdict
                .approvals
                .iter()
                .try_for_each(|each| approvals.add(each.clone(), ApprovalScope::Session))?,
            None => {}
        }
        Ok(Verdict {
            action: verdict.action,
            reasons: verdict.reasons,
            approvals: verdict.approvals.iter().map(Approval::call_text).collect(),
            is_confined: is_read_only && can_be_confined,
            lacks_consent,
        })
    }

    fn with_caller<T>(
        &self,
        call: &AgentCall,
        work: impl FnOnce(&Roster, Caller) -> T,
    ) -> Result<T, Problem> {
        let roster = self.roster.borrow();
        let roster = roster
            .as_ref()
            .ok_or_else(|| Problem::new("The permission rules are not loaded.", "`/sbx agents` says why."))?;
        let find = |name: &String| {
            let gone = || {
                Problem::new(format!("There is no agent {name} any more."), "`/sbx agents` lists the roles.")
            };
            roster.agent(name).ok_or_else(gone)
        };
        let nameless = Agent::named("the subagent");
        let agent = call.agent.as_ref().map_or(Ok(&nameless), find)?;
        let above = call.above.iter().map(find).collect::<Result<_, _>>()?;
        Ok(work(
            roster,
            Caller { role: &call.role, agent, above, can_be_confined: false, is_on_host: call.is_on_host },
        ))
    }
}

fn describe(roster: &Roster, agent: &Agent) -> AgentInfo {
    let may_start = |other: &&Agent| other.mode != AgentMode::Primary && roster.may_start(agent, other);
    AgentInfo {
        name: agent.name.clone(),
        description: agent.description.clone(),
        mode: agent.mode,
        prompt: agent.prompt.clone(),
        model: agent.model.clone(),
        thinking: agent.thinking,
        steps: agent.steps.map(Into::into),
        timeout: agent.timeout.map(Into::into),
        is_read_only: agent.is_read_only,
        has_copy: agent.has_copy,
        is_hidden: agent.is_hidden,
        is_restricted: roster.restricts(agent),
        denied_tools: TOOLS
            .into_iter()
            .filter(|tool| roster.denies_all(agent, tool))
            .map(Into::into)
            .collect(),
        may_nest: roster.may_nest(agent),
        subagents: roster.agents().filter(may_start).map(|other| other.name.clone()).collect(),
    }
}
