//! Decides on one call of an agent.

use pi_sbx_base::text::{printable, short_command};

use super::roster::{Agent, Roster};
use super::rules::{Action, BASH, EDIT, OUTSIDE, READ, Resource, Rule, TASK, permission_of};
use super::shell;
use crate::approvals::Approval;

/// How many reasons a question lists. It shows the whole call too.
const MAX_REASONS: usize = 10;

pub struct Caller<'a> {
    /// The session's role, for which a yes for the session holds.
    pub role: &'a str,
    pub agent: &'a Agent,
    /// The agents that it works for. It inherits only that they are read-only, or ask first.
    pub above: Vec<&'a Agent>,
    /// Whether the kernel can keep its commands from changing files.
    pub can_be_confined: bool,
    pub is_on_host: bool,
}

impl Caller<'_> {
    pub fn is_read_only(&self) -> bool {
        self.above.iter().chain([&self.agent]).any(|agent| agent.is_read_only)
    }
}

pub enum Target<'a> {
    Command(&'a str),
    /// With `pattern`, it is a search of that path.
    Path {
        path: &'a str,
        pattern: Option<&'a str>,
    },
    Agent(&'a str),
    /// Another extension's tool for subagents. What it does in the sandbox is judged call by call.
    SandboxedTool,
    HostTool,
}

pub struct Call<'a> {
    pub tool: &'a str,
    pub target: Target<'a>,
    /// Returns what a path is matched as, and whether it lies in the project.
    pub locate: &'a dyn Fn(&str) -> (Resource, bool),
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub action: Action,
    /// Why it asks or is denied, each on one line that is safe to print.
    pub reasons: Vec<String>,
    /// What a yes for the session approves.
    pub approvals: Vec<Approval>,
    /// Whether a rule that names the tool, with no wildcard, has allowed it.
    pub is_allowed_by_name: bool,
}

/// An action with its cause.
#[derive(Clone)]
struct Ruling<'a> {
    action: Action,
    rule: Option<&'a Rule>,
    cause: String,
}

impl<'a> Ruling<'a> {
    fn new(action: Action, cause: String) -> Self {
        Self { action, rule: None, cause }
    }

    fn by(rule: &'a Rule) -> Self {
        Self { action: rule.action, rule: Some(rule), cause: format!("{} has {rule}", rule.origin) }
    }

    fn or_stricter(self, other: Self) -> Self {
        if other.action > self.action { other } else { self }
    }
}

impl Roster {
    /// `approved` is called only if the call would ask. An approval never overrides a denial.
    pub fn judge(&self, caller: &Caller, call: &Call, approved: impl FnOnce() -> Vec<Approval>) -> Verdict {
        let own = permission_of(call.tool);
        let denied = |reason: String| Verdict {
            action: Action::Deny,
            reasons: vec![reason],
            approvals: Vec::new(),
            is_allowed_by_name: false,
        };
        if caller.is_read_only() && own == EDIT {
            return denied(format!("{} is read-only", caller.agent.name));
        }
        let Some(resources) = resources(call) else {
            return denied("The command is too large to be checked against the rules; split it up".into());
        };
        let (mut asked, mut is_allowed_by_name) = (Vec::new(), false);
        for (permission, resource) in resources {
            let may_change = matches!(permission, BASH | EDIT) || matches!(call.target, Target::HostTool);
            let ruling = self.rule_for_caller(caller, permission, &resource, may_change);
            let reason = match resource.text.as_str() {
                "" => ruling.cause,
                text => format!("For {permission} `{}`, {}", short_command(text), ruling.cause),
            };
            match ruling.action {
                Action::Deny => return denied(printable(&reason)),
                Action::Ask => asked.push((permission, resource, reason)),
                Action::Allow => is_allowed_by_name |= ruling.rule.is_some_and(|rule| rule.permission == own),
            }
        }
        // A yes holds where it was given. Only one for the sandbox also holds for a confined call, which can do less.
        let place = match (caller.is_on_host, caller.is_read_only(), caller.can_be_confined) {
            (true, true, _) => ", read-only on the host",
            (true, false, _) => ", on the host",
            (false, true, true) => ", confined",
            (false, true, false) => ", read-only but not confined",
            (false, false, _) => "",
        };
        let role = &format!("{}{place}", caller.role);
        let wider = if caller.is_read_only() && caller.can_be_confined { caller.role } else { role };
        if !asked.is_empty() {
            let approved = approved();
            asked.retain(|(permission, resource, _)| {
                !approved.iter().any(|each| covers(each, [role, wider], permission, resource))
            });
        }
        let mut verdict =
            Verdict { action: Action::Allow, reasons: Vec::new(), approvals: Vec::new(), is_allowed_by_name };
        for (permission, Resource { text, prefix, .. }, reason) in asked {
            let (is_prefix, text) = (prefix.is_some(), prefix.unwrap_or(text));
            let approval =
                Approval::Call { role: role.into(), permission: permission.into(), text, is_prefix };
            verdict.action = Action::Ask;
            verdict.reasons.extend((verdict.reasons.len() < MAX_REASONS).then(|| printable(&reason)));
            verdict.approvals.extend((!verdict.approvals.contains(&approval)).then_some(approval));
        }
        verdict
    }

    /// Whether no call of this tool could run, so that the agent need not be offered it.
    pub fn denies_all(&self, agent: &Agent, tool: &str) -> bool {
        let permission = permission_of(tool);
        let last = self.rules.iter().chain(&agent.rules).rfind(|rule| rule.is_for(permission));
        last.is_some_and(|rule| rule.action == Action::Deny && rule.pattern == "*")
    }

    /// Whether it may start subagents when it is one itself.
    pub fn may_nest(&self, agent: &Agent) -> bool {
        let opens = |rule: &Rule| rule.is_trusted && rule.permission == TASK && rule.action != Action::Deny;
        self.rules.iter().chain(&agent.rules).any(opens)
    }

    pub fn may_start(&self, agent: &Agent, subagent: &Agent) -> bool {
        self.rule_for(agent, TASK, &Resource::new(&subagent.name), false).action != Action::Deny
    }

    fn rule_for_caller<'a>(
        &'a self,
        caller: &Caller<'a>,
        permission: &str,
        resource: &Resource,
        may_change: bool,
    ) -> Ruling<'a> {
        let askers = caller.above.iter().filter(|agent| agent.asks_first && may_change);
        let rulings = askers.map(|agent| self.rule_for(agent, permission, resource, may_change));
        let ruling =
            rulings.fold(self.rule_for(caller.agent, permission, resource, may_change), Ruling::or_stricter);
        let is_confined = caller.can_be_confined && matches!(permission, BASH | EDIT);
        if caller.is_read_only() && may_change && !is_confined {
            let cause = format!("{} is read-only, and nothing enforces that here", caller.agent.name);
            return ruling.or_stricter(Ruling::new(Action::Ask, cause));
        }
        ruling
    }

    fn rule_for<'a>(
        &'a self,
        agent: &'a Agent,
        permission: &str,
        resource: &Resource,
        may_change: bool,
    ) -> Ruling<'a> {
        let among = |counts: fn(&Rule) -> bool| {
            let last = |rules: &'a [Rule]| {
                rules.iter().rfind(|rule| counts(rule) && rule.matches(permission, resource)).map(Ruling::by)
            };
            last(&agent.rules).unwrap_or_else(|| {
                let ruling = last(&self.rules).unwrap_or(Ruling::new(Action::Allow, String::new()));
                let asks = (agent.asks_first && may_change).then(|| format!("{} asks first", agent.name));
                asks.map(|cause| Ruling::new(Action::Ask, cause))
                    .into_iter()
                    .fold(ruling, Ruling::or_stricter)
            })
        };
        let ruling = among(|rule| rule.is_trusted).or_stricter(among(|_| true));
        // What only the shell knows could be anything that a rule restricts.
        let restricts = |rule: &&Rule| rule.restricts() && rule.is_for(permission);
        match self.rules.iter().chain(&agent.rules).filter(|_| resource.is_uncertain).find(restricts) {
            Some(rule) => {
                let cause = format!("only the shell knows what it means, and {}", Ruling::by(rule).cause);
                ruling.or_stricter(Ruling::new(Action::Ask, cause))
            }
            None => ruling,
        }
    }
}

/// All that a call touches, each with the permission that it needs. `None` if that cannot be told.
fn resources<'a>(call: &Call<'a>) -> Option<Vec<(&'a str, Resource)>> {
    let own = permission_of(call.tool);
    let at_path = |permission: Option<&'a str>, path: &str, is_uncertain: bool| {
        let (resource, is_inside) = (call.locate)(path);
        let resource = Resource { is_uncertain, ..resource };
        let permissions = permission.into_iter().chain((!is_inside).then_some(OUTSIDE));
        permissions.map(move |permission| (permission, resource.clone()))
    };
    Some(match call.target {
        Target::Command(line) => {
            let shell::Line { commands, redirections } = shell::split(line)?;
            let files =
                redirections.into_iter().flat_map(|shell::Redirection { path, writes, is_uncertain }| {
                    at_path(Some(if writes { EDIT } else { READ }), &path, is_uncertain).collect::<Vec<_>>()
                });
            commands.into_iter().map(|command| (own, command)).chain(files).collect()
        }
        Target::Path { path, pattern: None } => at_path(Some(own), path, false).collect(),
        Target::Path { path, pattern: Some(pattern) } => {
            [(own, Resource::new(pattern))].into_iter().chain(at_path(None, path, false)).collect()
        }
        Target::Agent(name) => vec![(own, Resource::new(name))],
        Target::SandboxedTool | Target::HostTool => vec![(own, Resource::default())],
    })
}

fn covers(approval: &Approval, roles: [&str; 2], own_permission: &str, resource: &Resource) -> bool {
    let Approval::Call { role, permission, text, is_prefix } = approval else { return false };
    // Only a command that was parsed has a bare form.
    let continues = |rest: &str| *is_prefix && !resource.bare.is_empty() && rest.starts_with(' ');
    roles.contains(&&**role)
        && permission == own_permission
        && resource.text.strip_prefix(text).is_some_and(|rest| rest.is_empty() || continues(rest))
}
