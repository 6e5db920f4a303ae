//! The connection as a pure state machine: events and a clock in, effects out.
//!
//! Each discovery and each connection is an [`Attempt`]. Only the latest counts, so a late result
//! selects nothing. There is no effect that runs anything on the host.

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

pub use wording::timed_out;

use crate::kinds::{Discovery, Sandbox};
use crate::link::{Generation, Level, Phase, RequestId};
use crate::problem::Problem;
use crate::which::Which;

pub const SEARCH_TIME: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A little over the 60 s that the image's helper is given.
pub const READINESS_TIME: Duration = Duration::from_secs(65);
/// How long a call waits for a sandbox that is not ready.
pub const CALL_WAIT: Duration = Duration::from_secs(2);
/// Workers in a row that may be lost soon after their start, with no call made, before recovery ends.
const MAX_IDLE_LOSSES: u32 = 5;

pub type Attempt = u64;

#[derive(Clone, Debug)]
pub enum Choice {
    Host,
    /// This sandbox, or else the best that discovery finds.
    Sandbox(Option<Which>),
    /// The sandbox of a controller that died.
    Recover(Which),
    /// The user named something that is no sandbox.
    Invalid(Problem),
}

#[derive(Clone, Debug)]
pub enum Event {
    Select {
        generation: Generation,
        choice: Choice,
    },
    Discovered {
        attempt: Attempt,
        discovery: Discovery,
    },
    Initializing {
        attempt: Attempt,
    },
    Connected {
        attempt: Attempt,
    },
    /// The connection failed, before it was ready or after.
    Ended {
        attempt: Attempt,
        problem: Problem,
    },
    Call {
        id: RequestId,
        generation: Generation,
    },
    Abort {
        id: RequestId,
    },
    /// [`Machine::deadline`] has come.
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Ends the attempt under way: its discovery, or its connection with the calls on it.
    Stop,
    Discover {
        attempt: Attempt,
        wanted: Option<Which>,
    },
    Connect {
        attempt: Attempt,
        sandbox: Sandbox,
    },
    Send {
        id: RequestId,
    },
    /// The call was never sent.
    Refuse {
        id: RequestId,
        message: String,
    },
    Status {
        generation: Generation,
        phase: Phase,
        which: Option<Which>,
    },
    /// The first look for a sandbox has found none.
    Absent {
        generation: Generation,
    },
    Notice {
        level: Level,
        text: String,
    },
}

#[derive(Clone, Debug)]
struct Search {
    wanted: Option<Which>,
    ends: Instant,
    recovering: bool,
    /// Why the last attempt came to nothing.
    setback: Option<Problem>,
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    Unselected,
    Host,
    Discovering(Search),
    Pausing {
        search: Search,
        until: Instant,
    },
    Connecting {
        search: Search,
        which: Which,
        initializing: bool,
        patience: Duration,
        since: Instant,
    },
    Ready {
        which: Which,
        since: Instant,
    },
    Failed {
        which: Option<Which>,
        problem: Problem,
    },
}

#[derive(Default)]
pub struct Machine {
    /// How long to look for a sandbox that has not been connected yet, if longer than usual.
    first_search_time: Duration,
    state: State,
    generation: Generation,
    attempt: Attempt,
    /// Calls that came early, oldest first, each with the time at which it gives up.
    waiting: VecDeque<(RequestId, Instant)>,
    idle_losses: u32,
    reported: Option<Effect>,
    effects: Vec<Effect>,
}

impl Machine {
    pub fn new(first_search_time: Duration) -> Self {
        Self { first_search_time, ..Self::default() }
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        // Time comes first: an event that arrives after a deadline must not undo it.
        self.expire(now);
        match event {
            Event::Select { generation, choice } if generation > self.generation => {
                self.select(generation, choice, now);
            }
            Event::Discovered { attempt, discovery } if attempt == self.attempt => {
                self.discovered(discovery, now)
            }
            Event::Initializing { attempt } if attempt == self.attempt => self.initializing(now),
            Event::Connected { attempt } if attempt == self.attempt => self.connected(now),
            Event::Ended { attempt, problem } if attempt == self.attempt => self.ended(problem, now),
            Event::Call { id, generation } if generation == self.generation => {
                self.waiting.push_back((id, now + CALL_WAIT));
            }
            Event::Call { id, .. } => self.refuse(id, wording::SELECTION_CHANGED.into()),
            Event::Abort { id } => {
                if let Some(place) = self.waiting.iter().position(|(waiting, _)| *waiting == id) {
                    self.waiting.remove(place);
                    self.refuse(id, wording::ABORTED.into());
                }
            }
            _ => {}
        }
        self.report();
        self.settle_calls();
        mem::take(&mut self.effects)
    }

    /// When a [`Event::Tick`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        let state = match &self.state {
            State::Pausing { until, .. } => Some(*until),
            State::Connecting { since, patience, .. } => Some(*since + *patience),
            _ => None,
        };
        state.into_iter().chain(self.waiting.front().map(|(_, until)| *until)).min()
    }

    fn select(&mut self, generation: Generation, choice: Choice, now: Instant) {
        self.generation = generation;
        self.idle_losses = 0;
        self.stop();
        for (id, _) in mem::take(&mut self.waiting) {
            self.refuse(id, wording::SELECTION_CHANGED.into());
        }
        match choice {
            Choice::Host => self.state = State::Host,
            Choice::Sandbox(wanted) => {
                let ends = now + self.first_search_time.max(SEARCH_TIME);
                self.discover(Search { wanted, ends, recovering: false, setback: None });
            }
            Choice::Recover(which) => self.discover(Search::recovery(which, now)),
            Choice::Invalid(problem) => self.fail(None, problem),
        }
    }

    fn discovered(&mut self, discovery: Discovery, now: Instant) {
        let State::Discovering(search) = self.state.clone() else { return };
        match discovery {
            Discovery::Found(sandbox) => {
                let (which, patience) = (sandbox.which.clone(), sandbox.start_time());
                self.state = State::Connecting { search, which, initializing: false, patience, since: now };
                self.attempt += 1;
                self.effects.push(Effect::Connect { attempt: self.attempt, sandbox });
            }
            Discovery::Absent(problem) => {
                if !search.recovering && search.setback.is_none() {
                    self.notify(
                        Level::Info,
                        wording::waiting(&problem, self.first_search_time.max(SEARCH_TIME)),
                    );
                    self.effects.push(Effect::Absent { generation: self.generation });
                }
                self.try_again(search, problem, now);
            }
            Discovery::Failed(problem) => self.set_back(search.wanted.clone(), search, problem, now),
        }
    }

    fn initializing(&mut self, now: Instant) {
        if let State::Connecting { initializing: initializing @ false, patience, since, .. } = &mut self.state
        {
            (*initializing, *patience, *since) = (true, READINESS_TIME, now);
        }
    }

    fn connected(&mut self, now: Instant) {
        if let State::Connecting { which, .. } = &self.state {
            self.state = State::Ready { which: which.clone(), since: now };
        }
    }

    fn ended(&mut self, problem: Problem, now: Instant) {
        match self.state.clone() {
            State::Connecting { search, which, .. } => {
                self.stop();
                self.set_back(Some(which), search, problem, now);
            }
            State::Ready { which, .. } if problem.lasting => {
                self.stop();
                self.fail(Some(which), problem);
            }
            State::Ready { which, since } => {
                self.stop();
                self.idle_losses = if now < since + SEARCH_TIME { self.idle_losses + 1 } else { 0 };
                if self.idle_losses > MAX_IDLE_LOSSES {
                    return self.fail(Some(which), wording::keeps_being_lost(problem));
                }
                self.notify(Level::Info, wording::reconnecting(&problem));
                // A worker that dies as soon as it starts must not make us spin.
                let until = now.max(since + POLL_INTERVAL);
                self.state = State::Pausing { search: Search::recovery(which, now), until };
                self.expire(now);
            }
            _ => {}
        }
    }

    /// Only recovery tolerates an error, and only one that may pass.
    fn set_back(&mut self, which: Option<Which>, search: Search, problem: Problem, now: Instant) {
        if search.recovering && !problem.lasting {
            self.try_again(search, problem, now)
        } else {
            self.fail(which, problem)
        }
    }

    fn try_again(&mut self, search: Search, problem: Problem, now: Instant) {
        let until = search.ends.min(now + POLL_INTERVAL);
        self.state = State::Pausing { search: Search { setback: Some(problem), ..search }, until };
        self.expire(now);
    }

    fn expire(&mut self, now: Instant) {
        match &self.state {
            State::Pausing { search: Search { wanted, ends, setback: Some(problem), .. }, .. }
                if now >= *ends =>
            {
                self.fail(wanted.clone(), problem.clone());
            }
            State::Pausing { search, until } if now >= *until => self.discover(search.clone()),
            State::Connecting { which, initializing, patience, since, .. } if now >= *since + *patience => {
                self.ended(wording::timed_out(which, *initializing, *patience), now);
            }
            _ => {}
        }
        while let Some((id, _)) = self.waiting.pop_front_if(|(_, until)| now >= *until) {
            self.refuse(id, wording::not_run(&self.state));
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
                _ => self.refuse(id, wording::not_run(&self.state)),
            }
        }
    }

    fn report(&mut self) {
        let Some((phase, which)) = self.state.phase() else { return };
        let status = Effect::Status { generation: self.generation, phase, which: which.cloned() };
        if self.reported.as_ref() != Some(&status) {
            self.effects.push(status.clone());
            self.reported = Some(status);
        }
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

    fn fail(&mut self, which: Option<Which>, problem: Problem) {
        self.notify(Level::Warning, wording::failed(&problem));
        self.state = State::Failed { which, problem };
    }

    fn refuse(&mut self, id: RequestId, message: String) {
        self.effects.push(Effect::Refuse { id, message });
    }

    fn notify(&mut self, level: Level, text: String) {
        self.effects.push(Effect::Notice { level, text });
    }
}

impl Search {
    fn recovery(which: Which, now: Instant) -> Self {
        Self { wanted: Some(which), ends: now + SEARCH_TIME, recovering: true, setback: None }
    }
}

impl State {
    fn phase(&self) -> Option<(Phase, Option<&Which>)> {
        Some(match self {
            Self::Unselected => return None,
            Self::Host => (Phase::Host, None),
            Self::Discovering(search) | Self::Pausing { search, .. } => {
                (if search.recovering { Phase::Reconnecting } else { Phase::Waiting }, search.wanted.as_ref())
            }
            Self::Connecting { which, initializing: true, .. } => (Phase::Initializing, Some(which)),
            Self::Connecting { which, search, .. } => {
                (if search.recovering { Phase::Reconnecting } else { Phase::Connecting }, Some(which))
            }
            Self::Ready { which, .. } => (Phase::Ready, Some(which)),
            Self::Failed { which, .. } => (Phase::Failed, which.as_ref()),
        })
    }
}
