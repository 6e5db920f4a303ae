//! The commands that requests come from, and the user's answers that hold for only one of them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pi_sbx_base::CallId;
use pi_sbx_base::text::short_command;
use pi_sbx_policy::domain::{Pattern, Target};
use pi_sbx_policy::network::Rules;

/// The ended commands whose names are kept for the jobs that they may have left.
const MAX_ENDED: usize = 4096;
/// How long an answer holds for a request with no running command. A process can claim to be any
/// command's, so such an answer must end by itself.
const JOB_ANSWER_TIME: Duration = Duration::from_secs(60);

/// Where a request comes from. A command's name is safe to print.
pub enum Source {
    Running(String),
    /// A job that has outlived its command.
    Job(Option<String>),
    Unknown,
}

pub enum ShortAnswer {
    Allowed(Vec<Pattern>),
    AllowedAnyDomain,
    Dismissed(Target),
}

struct Kept {
    call: Option<CallId>,
    /// With none, it holds until the command ends.
    deadline: Option<Instant>,
    answer: ShortAnswer,
}

#[derive(Default)]
pub struct Commands {
    running: BTreeMap<CallId, String>,
    ended: BTreeMap<CallId, String>,
    answers: Vec<Kept>,
}

impl Commands {
    pub fn begin(&mut self, call: CallId, text: &str) {
        self.running.insert(call, short_command(text));
    }

    pub fn end(&mut self, call: CallId) {
        self.answers.retain(|kept| kept.deadline.map_or(kept.call != Some(call), |end| Instant::now() < end));
        self.ended.extend(self.running.remove_entry(&call));
        if self.ended.len() > MAX_ENDED {
            self.ended.pop_first();
        }
    }

    pub fn source(&self, call: Option<CallId>) -> Source {
        match call.map(|call| (self.running.get(&call), self.ended.get(&call))) {
            Some((Some(name), _)) => Source::Running(name.clone()),
            Some((None, name)) => Source::Job(name.cloned()),
            None => Source::Unknown,
        }
    }

    /// Keeps an answer for as long as its question said, which depends on the source that it named.
    pub fn keep(&mut self, call: Option<CallId>, named: &Source, answer: ShortAnswer) {
        let deadline = match (named, self.source(call)) {
            (Source::Running(_), Source::Running(_)) => None,
            (Source::Running(_), _) => return,
            _ => Some(Instant::now() + JOB_ANSWER_TIME),
        };
        self.answers.push(Kept { call, deadline, answer });
    }

    /// Adds what has been allowed for this command alone.
    pub fn widen(&self, call: Option<CallId>, rules: &mut Rules) {
        for answer in self.answers_for(call) {
            match answer {
                ShortAnswer::Allowed(patterns) => rules.allowed.extend_from_slice(patterns),
                ShortAnswer::AllowedAnyDomain => rules.allows_all = true,
                ShortAnswer::Dismissed(_) => {}
            }
        }
    }

    pub fn has_dismissed(&self, call: Option<CallId>, target: &Target) -> bool {
        self.answers_for(call).any(|answer| matches!(answer, ShortAnswer::Dismissed(own) if own == target))
    }

    fn answers_for(&self, call: Option<CallId>) -> impl Iterator<Item = &ShortAnswer> {
        let holds =
            move |kept: &&Kept| kept.call == call && kept.deadline.is_none_or(|end| Instant::now() < end);
        self.answers.iter().filter(holds).map(|kept| &kept.answer)
    }
}
