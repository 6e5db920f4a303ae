//! The agents and rules in force: the built-in ones, with each file laid over them.

use std::num::NonZeroU32;

use super::field::{AgentMode, Field, Thinking};
use super::parse::{Definition, Parsed};
use super::rules::{Action, Rule};
use crate::merge::Unapproved;

pub const MAX_SUBAGENTS: u32 = 16;

const PLAN_PROMPT: &str = "You are planning. Study the project and propose what to do. The user must approve each \
                           command and each change, so prefer the tools that only read.";
const EXPLORE_PROMPT: &str = "Find what you are asked for, and answer with paths and line numbers.";

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub name: String,
    pub description: String,
    pub mode: AgentMode,
    pub prompt: String,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    pub steps: Option<NonZeroU32>,
    /// In seconds.
    pub timeout: Option<NonZeroU32>,
    pub is_read_only: bool,
    pub has_copy: bool,
    pub is_hidden: bool,
    pub(super) is_disabled: bool,
    /// Whether it and its subagents ask before all but reading, whatever the rules for all agents allow.
    pub(super) asks_first: bool,
    pub(super) rules: Vec<Rule>,
}

impl Agent {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    fn set(&mut self, field: Field) {
        match field {
            Field::Description(text) => self.description = text,
            Field::Mode(mode) => self.mode = mode,
            Field::Prompt(text) => self.prompt = text,
            Field::Model(model) => self.model = Some(model),
            Field::Thinking(level) => self.thinking = Some(level),
            Field::Steps(steps) => self.steps = Some(steps),
            Field::Timeout(seconds) => self.timeout = Some(seconds),
            Field::ReadOnly(flag) => self.is_read_only = flag,
            Field::Copy(flag) => self.has_copy = flag,
            Field::Hidden(flag) => self.is_hidden = flag,
            Field::Disable(flag) => self.is_disabled = flag,
        }
    }

    fn is_narrowed_by(&self, field: &Field) -> bool {
        match field {
            Field::Steps(steps) => self.steps.is_none_or(|own| *steps <= own),
            Field::Timeout(seconds) => self.timeout.is_none_or(|own| *seconds <= own),
            Field::ReadOnly(flag) | Field::Disable(flag) => *flag,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub struct Roster {
    pub max_subagents: u32,
    /// Disabled ones are kept, since a later file may enable them.
    agents: Vec<Agent>,
    /// The rules for all agents.
    pub(super) rules: Vec<Rule>,
    pub unapproved: Vec<Unapproved>,
    /// Whole sentences on what has no effect.
    pub warnings: Vec<String>,
}

impl Default for Roster {
    fn default() -> Self {
        let agent = |name: &str, mode, description: &str, prompt: &str| Agent {
            mode,
            description: description.into(),
            prompt: prompt.into(),
            ..Agent::named(name)
        };
        let (role, subagent) = (AgentMode::Primary, AgentMode::Subagent);
        let agents = vec![
            agent("build", role, "Works with all tools", ""),
            Agent {
                asks_first: true,
                ..agent("plan", role, "Asks before each command and change", PLAN_PROMPT)
            },
            agent("general", subagent, "Does work of several steps, with all tools", ""),
            Agent {
                is_read_only: true,
                ..agent(
                    "explore",
                    subagent,
                    "Searches and reads the project, and cannot change it",
                    EXPLORE_PROMPT,
                )
            },
        ];
        Self { max_subagents: 0, agents, rules: Vec::new(), unapproved: Vec::new(), warnings: Vec::new() }
    }
}

impl Roster {
    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(|agent| !agent.is_disabled)
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents().find(|agent| agent.name == name)
    }

    /// Whether the agent's calls need judging. If not, all are allowed.
    pub fn restricts(&self, agent: &Agent) -> bool {
        agent.asks_first || agent.is_read_only || !agent.rules.is_empty() || !self.rules.is_empty()
    }

    /// A file that is not trusted only narrows. Returns what that left out, as the user is to see it.
    pub(crate) fn add(&mut self, file: Parsed, is_trusted: bool) -> Vec<String> {
        let mut left_out = Vec::new();
        self.warnings.extend(file.warnings);
        match file.max_subagents {
            Some(max) if is_trusted || max <= self.max_subagents => self.max_subagents = max,
            Some(max) => left_out.push(format!("run {max} subagents at once")),
            None => {}
        }
        let all_rules = || self.agents.iter().flat_map(|agent| &agent.rules).chain(&self.rules);
        let has_denials = all_rules().any(|rule| rule.action == Action::Deny);
        let admit = |rules: Vec<Rule>, owner: &str, left_out: &mut Vec<String>| {
            let may_widen =
                |rule: &&Rule| rule.action == Action::Allow || (rule.action == Action::Ask && has_denials);
            // Such a rule still lifts the file's own, so that an allowlist works as a whole.
            let entry = |rule: &Rule| format!("{owner}: {rule} (over your own rules)");
            left_out.extend(rules.iter().filter(may_widen).filter(|_| !is_trusted).map(entry));
            rules.into_iter().map(|rule| Rule { is_trusted, ..rule }).collect::<Vec<_>>()
        };
        self.rules.extend(admit(file.rules, "all agents", &mut left_out));
        for Definition { name, fields, rules } in file.agents {
            let owner = format!("agent {name}");
            let mut new = Agent::named(&name);
            let known = self.agents.iter_mut().find(|agent| agent.name == name);
            let is_new = known.is_none();
            left_out.extend((is_new && !is_trusted).then(|| format!("a new {owner}")));
            let agent = known.unwrap_or(&mut new);
            for field in fields {
                match is_trusted || agent.is_narrowed_by(&field) {
                    true => agent.set(field),
                    false => left_out.push(format!("{owner}: {}", field.describe())),
                }
            }
            agent.rules.extend(admit(rules, &owner, &mut left_out));
            self.agents.extend((is_new && is_trusted).then_some(new));
        }
        left_out
    }
}
