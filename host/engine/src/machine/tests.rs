//! The machine's timings and races, on a clock that the test moves.

use std::time::{Duration, Instant};

use pi_sbx_base::{CallId, Problem};
use pi_sbx_kinds::{Capabilities, Discovery, Sandbox, SandboxId};

use super::messages::{Attempt, Choice, Effect, Input};
use super::transitions::{MAX_IDLE_LOSSES, Machine};
use crate::failure::NotRun;
use crate::status::{Cause, Generation, Notice, Phase};
use crate::timings::Timings;

pub(super) fn named(name: &str) -> SandboxId {
    SandboxId::new("sbx", name)
}

pub(super) fn sandbox(name: &str, status: &str) -> Sandbox {
    let start_time =
        if status == "stopped" { Duration::from_secs(60) } else { Capabilities::default().start_time };
    Sandbox::new(named(name), status, Capabilities { start_time, ..Capabilities::default() })
}

pub(super) fn problem(what: &str) -> Problem {
    Problem::new(what, "Fix it.")
}

pub(super) fn machine(first_search_seconds: u64) -> Machine {
    Machine::new(Timings::default(), Duration::from_secs(first_search_seconds))
}

struct Rig {
    machine: Machine,
    generation: Generation,
    /// The last connection.
    attempt: Attempt,
    phase: Phase,
    start: Instant,
    now: Instant,
    effects: Vec<Effect>,
    /// What every discovery finds at once. With `None` the test answers for itself.
    listing: Option<Discovery>,
}

impl Rig {
    fn selecting(wanted: Option<&str>, listing: Option<Discovery>) -> Self {
        let now = Instant::now();
        let mut rig = Self {
            machine: machine(0),
            generation: 0,
            attempt: 0,
            phase: Phase::Off,
            start: now,
            now,
            effects: Vec::new(),
            listing,
        };
        rig.select(Choice::Sandbox(wanted.map(named)));
        rig
    }

    fn connecting(status: &str) -> Self {
        Self::selecting(None, Some(Discovery::Found(sandbox("dev", status))))
    }

    /// Ready for long enough that a loss is followed up at once, with what led there forgotten.
    fn ready() -> Self {
        let mut rig = Self::connecting("running");
        rig.connected();
        rig.pass(10_000);
        (rig.start, rig.effects) = (rig.now, Vec::new());
        rig
    }

    fn feed(&mut self, input: Input) {
        let mut discovery = None;
        for effect in self.machine.handle(input, self.now) {
            match effect {
                Effect::Discover { attempt, .. } => discovery = Some(attempt),
                Effect::Connect { attempt, .. } => self.attempt = attempt,
                Effect::Status { phase, .. } => self.phase = phase,
                _ => {}
            }
            self.effects.push(effect);
        }
        if let Some((attempt, discovery)) = discovery.zip(self.listing.clone()) {
            self.feed(Input::Discovered { attempt, discovery });
        }
    }

    fn select(&mut self, choice: Choice) {
        self.generation += 1;
        self.feed(Input::Select { generation: self.generation, choice });
    }

    fn connected(&mut self) {
        self.feed(Input::Connected { attempt: self.attempt });
    }

    fn end(&mut self, problem: Problem) {
        self.feed(Input::Ended { attempt: self.attempt, problem });
    }

    fn call(&mut self, id: CallId) {
        self.feed(Input::Call { id, generation: self.generation });
    }

    fn pass(&mut self, milliseconds: u64) {
        let until = self.now + Duration::from_millis(milliseconds);
        while let Some(deadline) = self.machine.deadline().filter(|deadline| *deadline <= until) {
            self.now = deadline;
            self.feed(Input::Tick);
        }
        self.now = until;
    }

    /// Passes time, and checks that the machine fails at exactly this second after the start.
    fn fails_at(&mut self, second: u64) {
        self.pass(second * 1000 - 1 - (self.now - self.start).as_millis() as u64);
        assert_ne!(self.phase, Phase::Failed);
        self.pass(1);
        assert_eq!(self.phase, Phase::Failed);
        assert_eq!(self.machine.deadline(), None);
    }

    fn collect<'a, T>(&'a self, pick: impl Fn(&'a Effect) -> Option<T>) -> Vec<T> {
        self.effects.iter().filter_map(pick).collect()
    }

    fn notices(&self) -> Vec<&'static str> {
        self.collect(|effect| match effect {
            Effect::Notice(Notice::Waiting { .. }) => Some("waiting"),
            Effect::Notice(Notice::Reconnecting(_)) => Some("reconnecting"),
            Effect::Notice(Notice::Failed(_)) => Some("failed"),
            _ => None,
        })
    }

    fn discoveries(&self) -> Vec<Option<SandboxId>> {
        self.collect(
            |effect| if let Effect::Discover { wanted, .. } = effect { Some(wanted.clone()) } else { None },
        )
    }

    fn sent(&self) -> Vec<CallId> {
        self.collect(|effect| if let Effect::Send { id } = effect { Some(*id) } else { None })
    }

    fn refusals(&self) -> Vec<(CallId, &NotRun)> {
        self.collect(
            |effect| if let Effect::Refuse { id, reason } = effect { Some((*id, reason)) } else { None },
        )
    }
}

fn absent() -> Option<Discovery> {
    Some(Discovery::Absent(problem("It is not there.")))
}

#[test]
fn discovery_polls_each_second_for_a_minute_with_one_notice_and_one_warning() {
    let mut rig = Rig::selecting(Some("dev"), absent());
    rig.fails_at(60);
    assert_eq!(rig.discoveries(), vec![Some(named("dev")); 60]);
    assert_eq!(rig.notices(), ["waiting", "failed"]);
}

#[test]
fn an_unattended_run_can_ask_for_a_longer_search() {
    let mut rig = Rig::selecting(None, absent());
    rig.machine = machine(300);
    rig.select(Choice::Sandbox(None));
    rig.fails_at(300);
}

#[test]
fn polls_never_overlap() {
    let mut rig = Rig::selecting(None, None);
    rig.pass(30_000);
    assert_eq!(rig.discoveries().len(), 1);
}

#[test]
fn success_is_silent() {
    let mut rig = Rig::connecting("running");
    rig.feed(Input::Initializing { attempt: rig.attempt });
    rig.connected();
    let phases =
        rig.collect(|effect| if let Effect::Status { phase, .. } = effect { Some(*phase) } else { None });
    assert_eq!(phases, [Phase::Waiting, Phase::Connecting, Phase::Initializing, Phase::Ready]);
    assert_eq!(rig.notices(), [""; 0]);
}

#[test]
fn an_error_on_the_first_connection_is_one_warning_and_no_retry() {
    let mut listing = Rig::selecting(None, Some(Discovery::Failed(problem("Signed out."))));
    let mut start = Rig::connecting("stopped");
    start.end(problem("It did not start."));
    for rig in [&mut listing, &mut start] {
        rig.pass(100_000);
        assert_eq!((rig.phase, rig.notices(), rig.discoveries().len()), (Phase::Failed, vec!["failed"], 1));
    }
}

#[test]
fn starting_and_readiness_each_have_their_time() {
    Rig::connecting("running").fails_at(15);
    Rig::connecting("stopped").fails_at(60);
    let mut rig = Rig::connecting("running");
    rig.pass(10_000);
    rig.feed(Input::Initializing { attempt: rig.attempt });
    rig.fails_at(10 + 65);
    assert!(rig.effects.ends_with(&[Effect::Status {
        generation: 1,
        phase: Phase::Failed,
        id: Some(named("dev"))
    }]));
}

#[test]
fn an_early_call_waits_two_seconds_and_is_then_refused_for_good() {
    let mut rig = Rig::connecting("running");
    rig.call(1);
    rig.pass(1999);
    rig.call(2);
    rig.call(3);
    rig.call(4);
    assert_eq!(rig.refusals(), []);
    rig.pass(1);
    rig.feed(Input::Abort { id: 3 });
    rig.connected();
    let connecting = NotRun::Unavailable { phase: Phase::Connecting, id: Some(named("dev")), cause: None };
    assert_eq!(rig.refusals(), [(1, &connecting), (3, &NotRun::Aborted)]);
    assert_eq!(rig.sent(), [2, 4]);
}

#[test]
fn recovery_outlasts_absence_errors_and_a_race_and_says_nothing_of_success() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(problem("Lost."));
    rig.pass(5000);
    rig.listing = Some(Discovery::Failed(problem("The daemon is down.")));
    rig.pass(5000);
    rig.listing = Some(Discovery::Found(sandbox("dev", "running")));
    rig.pass(1000);
    rig.end(problem("It was listed, but not found."));
    rig.pass(1000);
    assert_eq!(rig.phase, Phase::Reconnecting);
    rig.connected();
    assert_eq!((rig.phase, rig.notices()), (Phase::Ready, vec!["reconnecting"]));
    assert!(rig.discoveries().iter().all(|wanted| *wanted == Some(named("dev"))));
}

#[test]
fn recovery_has_a_minute_of_its_own() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(problem("Lost."));
    rig.fails_at(60);
    assert_eq!(rig.notices(), ["reconnecting", "failed"]);
}

#[test]
fn an_attempt_begun_inside_the_window_may_finish_after_it() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(problem("Lost."));
    rig.pass(58_500);
    rig.listing = Some(Discovery::Found(sandbox("dev", "stopped")));
    rig.pass(40_000);
    rig.connected();
    assert_eq!(rig.phase, Phase::Ready);
}

#[test]
fn readiness_and_protocol_failures_are_final_until_the_user_retries() {
    let mut broken = Rig::ready();
    let mut unready = Rig::ready();
    unready.end(problem("Lost."));
    for rig in [&mut broken, &mut unready] {
        rig.end(problem("For good.").permanent());
        assert_eq!((rig.phase, rig.machine.deadline()), (Phase::Failed, None));
        rig.call(1);
        let cause = Some(Box::new(Cause::Problem(problem("For good.").permanent())));
        assert_eq!(
            rig.refusals(),
            [(1, &NotRun::Unavailable { phase: Phase::Failed, id: Some(named("dev")), cause })]
        );
        rig.select(Choice::Sandbox(None));
        assert_eq!(rig.phase, Phase::Connecting);
    }
}

#[test]
fn a_worker_that_dies_at_once_is_restarted_once_a_second() {
    let mut rig = Rig::connecting("running");
    rig.connected();
    rig.end(problem("Lost."));
    rig.pass(999);
    assert_eq!(rig.discoveries().len(), 1);
    rig.pass(1);
    assert_eq!(rig.discoveries().len(), 2);
}

#[test]
fn host_mode_cancels_recovery() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(problem("Lost."));
    rig.select(Choice::Off);
    rig.pass(100_000);
    assert_eq!((rig.phase, rig.discoveries().len(), rig.notices()), (Phase::Off, 1, vec!["reconnecting"]));
}

#[test]
fn a_worker_that_keeps_dying_is_given_up_unless_it_is_used_or_lasts() {
    for (life_ms, is_used, phase) in [
        (1000, false, Phase::Failed),
        (1000, true, Phase::Reconnecting),
        (60_000, false, Phase::Reconnecting),
    ] {
        let mut rig = Rig::connecting("running");
        for id in 0..=MAX_IDLE_LOSSES {
            assert_ne!(rig.phase, Phase::Failed);
            rig.connected();
            if is_used {
                rig.call(id);
            }
            rig.pass(life_ms);
            rig.end(problem("Lost."));
        }
        assert_eq!(rig.phase, phase);
    }
}
