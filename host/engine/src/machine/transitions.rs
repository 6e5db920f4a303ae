//! The states, and how each input and each deadline changes them.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use pi_sbx_base::{CallId, Problem};
use pi_sbx_kinds::{Discovery, SandboxId};

use super::messages::{Attempt, Choice, Effect, Input};
use crate::diagnosis::startup_hooks_problem;
use crate::failure::NotRun;
use crate::status::{Cause, Generation, Notice, Phase};
use crate::timings::Timings;
use crate::upload::{self, UploadProgress};

/// How many workers in a row may be lost soon after their start, with no call made, before recovery ends.
pub(super) const MAX_IDLE_LOSSES: u32 = 5;

#[derive(Clone, Debug)]
struct Search {
    wanted: Option<SandboxId>,
    ends: Instant,
    recovering: bool,
    /// Why the last attempt failed.
    last_cause: Option<Cause>,
}

/// What a sandbox that is being connected is waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Starting,
    Uploading,
    Initializing,
}

#[derive(Clone, Debug)]
enum State {
    Unselected,
    Off,
    Discovering(Search),
    Pausing { search: Search, until: Instant },
    Connecting { search: Search, id: SandboxId, stage: Stage, limit: Duration, since: Instant },
    Ready { id: SandboxId, since: Instant },
    Failed { id: Option<SandboxId>, cause: Cause },
}

pub struct Machine {
    timings: Timings,
    /// How long to look for a sandbox that has not been connected yet.
    first_search_time: Duration,
    state: State,
    generation: Generation,
    attempt: Attempt,
    /// Calls that came early, oldest first, each with the time at which it gives up.
    waiting: VecDeque<(CallId, Instant)>,
    idle_losses: u32,
    reported: Option<(Generation, Phase, Option<SandboxId>)>,
    effects: Vec<Effect>,
}

impl Machine {
    pub fn new(timings: Timings, first_search_time: Duration) -> Self {
        Self {
            timings,
            first_search_time: first_search_time.max(timings.search),
            state: State::Unselected,
            generation: 0,
            attempt: 0,
            waiting: VecDeque::new(),
            idle_losses: 0,
            reported: None,
            effects: Vec::new(),
        }
    }

    pub fn handle(&mut self, input: Input, now: Instant) -> Vec<Effect> {
        // Time comes first: an input that arrives after a deadline must not undo it.
        self.expire(now);
        match input {
            Input::Select { generation, choice } if generation > self.generation => {
                self.select(generation, choice, now);
            }
            Input::Discovered { attempt, discovery } if attempt == self.attempt => {
                self.discovered(discovery, now)
            }
            Input::Uploading { attempt, progress } if attempt == self.attempt => {
                self.uploading(progress, now)
            }
            Input::Initializing { attempt } if attempt == self.attempt => self.initializing(now),
            Input::Connected { attempt } if attempt == self.attempt => self.connected(now),
            Input::Ended { attempt, problem } if attempt == self.attempt => self.ended(problem, now),
            Input::Call { id, generation } if generation == self.generation => {
                self.waiting.push_back((id, now + self.timings.call_wait));
            }
            Input::Call { id, .. } => self.refuse(id, NotRun::SelectionChanged),
            Input::Abort { id } => {
                if let Some(place) = self.waiting.iter().position(|(waiting, _)| *waiting == id) {
                    self.waiting.remove(place);
                    self.refuse(id, NotRun::Aborted);
                }
            }
            _ => {}
        }
        self.report();
        self.settle_calls();
        mem::take(&mut self.effects)
    }

    pub fn selected(&self) -> Option<&SandboxId> {
        self.state.phase()?.1
    }

    /// When a [`Input::Tick`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        let state = match &self.state {
            State::Pausing { until, .. } => Some(*until),
            State::Connecting { since, limit, .. } => Some(*since + *limit),
            _ => None,
        };
        state.into_iter().chain(self.waiting.front().map(|(_, until)| *until)).min()
    }

    fn select(&mut self, generation: Generation, choice: Choice, now: Instant) {
        self.generation = generation;
        self.idle_losses = 0;
        self.stop();
        for (id, _) in mem::take(&mut self.waiting) {
            self.refuse(id, NotRun::SelectionChanged);
        }
        match choice {
            Choice::Off => self.state = State::Off,
            Choice::Sandbox(wanted) => {
                let ends = now + self.first_search_time;
                self.discover(Search { wanted, ends, recovering: false, last_cause: None });
            }
            Choice::Recover(id) => self.discover(self.recovery(id, now)),
            Choice::Invalid(problem) => self.fail(None, Cause::Problem(problem)),
        }
    }

    fn discovered(&mut self, discovery: Discovery, now: Instant) {
        let State::Discovering(search) = self.state.clone() else { return };
        match discovery {
            Discovery::Found(sandbox) => {
                let (id, limit) =
                    (sandbox.id.clone(), self.timings.start.unwrap_or(sandbox.capabilities.start_time));
                self.state = State::Connecting { search, id, stage: Stage::Starting, limit, since: now };
                self.attempt += 1;
                self.effects.push(Effect::Connect { attempt: self.attempt, sandbox });
            }
            Discovery::Absent(problem) => {
                if !search.recovering && search.last_cause.is_none() {
                    let (generation, time) = (self.generation, self.first_search_time);
                    self.notify(Notice::Waiting { generation, problem: problem.clone(), time });
                }
                self.try_again(search, Cause::Problem(problem), now);
            }
            Discovery::Failed(problem) => {
                self.attempt_failed(search.wanted.clone(), search, Cause::Problem(problem), now)
            }
        }
    }

    /// The deadline counts silence, so a slow link may take as long as it needs.
    fn uploading(&mut self, progress: UploadProgress, now: Instant) {
        if let State::Connecting { stage: stage @ (Stage::Starting | Stage::Uploading), since, .. } =
            &mut self.state
        {
            *stage = if progress == UploadProgress::Done { Stage::Starting } else { Stage::Uploading };
            *since = now;
            if let UploadProgress::Percent(percent) = progress {
                self.effects.push(Effect::Uploaded { generation: self.generation, percent });
            }
        }
    }

    fn initializing(&mut self, now: Instant) {
        if let State::Connecting {
            stage: stage @ (Stage::Starting | Stage::Uploading), limit, since, ..
        } = &mut self.state
        {
            (*stage, *limit, *since) = (Stage::Initializing, self.timings.readiness, now);
        }
    }

    fn connected(&mut self, now: Instant) {
        if let State::Connecting { id, .. } = &self.state {
            self.state = State::Ready { id: id.clone(), since: now };
        }
    }

    fn ended(&mut self, problem: Problem, now: Instant) {
        match self.state.clone() {
            State::Connecting { .. } => self.start_failed(Cause::Problem(problem), now),
            State::Ready { id, .. } if problem.is_permanent => {
                self.stop();
                self.fail(Some(id), Cause::Problem(problem));
            }
            State::Ready { id, since } => {
                self.stop();
                self.idle_losses = if now < since + self.timings.search { self.idle_losses + 1 } else { 0 };
                if self.idle_losses > MAX_IDLE_LOSSES {
                    return self.fail(Some(id), Cause::KeepsBeingLost(problem));
                }
                self.notify(Notice::Reconnecting(problem));
                // A worker that dies as soon as it starts must not make us spin.
                let until = now.max(since + self.timings.poll);
                self.state = State::Pausing { search: self.recovery(id, now), until };
                self.expire(now);
            }
            _ => {}
        }
    }

    fn start_failed(&mut self, cause: Cause, now: Instant) {
        if let State::Connecting { search, id, .. } = self.state.clone() {
            self.stop();
            self.attempt_failed(Some(id), search, cause, now);
        }
    }

    /// Only recovery tries again after an error, and only after one that may pass.
    fn attempt_failed(&mut self, id: Option<SandboxId>, search: Search, cause: Cause, now: Instant) {
        let is_permanent = matches!(&cause, Cause::Problem(problem) if problem.is_permanent);
        if search.recovering && !is_permanent {
            self.try_again(search, cause, now)
        } else {
            self.fail(id, cause)
        }
    }

    fn try_again(&mut self, search: Search, cause: Cause, now: Instant) {
        let until = search.ends.min(now + self.timings.poll);
        self.state = State::Pausing { search: Search { last_cause: Some(cause), ..search }, until };
        self.expire(now);
    }

    fn expire(&mut self, now: Instant) {
        match &self.state {
            State::Pausing { search: Search { wanted, ends, last_cause: Some(cause), .. }, .. }
                if now >= *ends =>
            {
                self.fail(wanted.clone(), cause.clone());
            }
            State::Pausing { search, until } if now >= *until => self.discover(search.clone()),
            State::Connecting { id, stage, limit, since, .. } if now >= *since + *limit => {
                let cause = match stage {
                    Stage::Starting => Cause::StartTimedOut { id: id.clone(), after: *limit },
                    Stage::Uploading => Cause::Problem(upload::stalled(id, *limit)),
                    Stage::Initializing => {
                        let what = format!("was still initializing after {} s", limit.as_secs_f32());
                        Cause::Problem(startup_hooks_problem(id, &what))
                    }
                };
                self.start_failed(cause, now);
            }
            _ => {}
        }
        while let Some((id, _)) = self.waiting.pop_front_if(|(_, until)| now >= *until) {
            self.refuse(id, self.state.unavailable());
        }
    }

    fn settle_calls(&mut self) {
        if matches!(self.state, State::Discovering(_) | State::Pausing { .. } | State::Connecting { .. }) {
            return;
        }
        while let Some((id, _)) = self.waiting.pop_front() {
            match self.state {
                State::Ready { .. } => {
                    self.idle_losses = 0;
                    self.effects.push(Effect::Send { id });
                }
                _ => self.refuse(id, self.state.unavailable()),
            }
        }
    }

    /// Reports the status if it has changed.
    fn report(&mut self) {
        let Some((phase, id)) = self.state.phase() else { return };
        let status = (self.generation, phase, id.cloned());
        if self.reported.replace(status.clone()).as_ref() != Some(&status) {
            self.effects.push(Effect::Status { generation: self.generation, phase, id: status.2 });
        }
    }

    fn recovery(&self, id: SandboxId, now: Instant) -> Search {
        Search { wanted: Some(id), ends: now + self.timings.search, recovering: true, last_cause: None }
    }

    fn discover(&mut self, search: Search) {
        self.attempt += 1;
        self.effects.push(Effect::Discover { attempt: self.attempt, wanted: search.wanted.clone() });
        self.state = State::Discovering(search);
    }

    fn stop(&mut self) {
        self.attempt += 1;
        self.effects.push(Effect::Stop);
    }

    fn fail(&mut self, id: Option<SandboxId>, cause: Cause) {
        self.notify(Notice::Failed(cause.clone()));
        self.state = State::Failed { id, cause };
    }

    fn refuse(&mut self, id: CallId, reason: NotRun) {
        self.effects.push(Effect::Refuse { id, reason });
    }

    fn notify(&mut self, notice: Notice) {
        self.effects.push(Effect::Notice(notice));
    }
}

impl State {
    fn unavailable(&self) -> NotRun {
        let (phase, id) = self.phase().unwrap_or((Phase::Off, None));
        let cause = match self {
            Self::Failed { cause, .. } => Some(cause.clone()),
            Self::Discovering(search) | Self::Pausing { search, .. } => search.last_cause.clone(),
            _ => None,
        };
        NotRun::Unavailable { phase, id: id.cloned(), cause: cause.map(Box::new) }
    }

    fn phase(&self) -> Option<(Phase, Option<&SandboxId>)> {
        Some(match self {
            Self::Unselected => return None,
            Self::Off => (Phase::Off, None),
            Self::Discovering(search) | Self::Pausing { search, .. } => {
                (if search.recovering { Phase::Reconnecting } else { Phase::Waiting }, search.wanted.as_ref())
            }
            Self::Connecting { id, stage: Stage::Initializing, .. } => (Phase::Initializing, Some(id)),
            Self::Connecting { id, search, .. } => {
                (if search.recovering { Phase::Reconnecting } else { Phase::Connecting }, Some(id))
            }
            Self::Ready { id, .. } => (Phase::Ready, Some(id)),
            Self::Failed { id, .. } => (Phase::Failed, id.as_ref()),
        })
    }
}
