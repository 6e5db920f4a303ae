//! The machine's timings and races, on a clock that the test moves.

use super::*;
use crate::kinds::Workplace;

pub(super) fn which(name: &str) -> Which {
    Which::new("sbx", name)
}

pub(super) fn sandbox(name: &str, status: &str) -> Sandbox {
    Sandbox { which: which(name), status: status.into(), mounts: Vec::new(), workplace: Workplace::Mounted }
}

pub(super) fn trouble(what: &str) -> Problem {
    Problem::new(what, "Mend it.")
}

struct Rig {
    machine: Machine,
    start: Instant,
    now: Instant,
    effects: Vec<Effect>,
    /// What every discovery finds at once. With `None` the test answers for itself.
    listing: Option<Discovery>,
}

impl Rig {
    fn selecting(wanted: Option<&str>, listing: Option<Discovery>) -> Self {
        let now = Instant::now();
        let mut rig = Self { machine: Machine::default(), start: now, now, effects: Vec::new(), listing };
        rig.select(Choice::Sandbox(wanted.map(which)));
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

    fn feed(&mut self, event: Event) {
        let effects = self.machine.handle(event, self.now);
        self.effects.extend(effects.clone());
        for effect in effects {
            if let (Effect::Discover { attempt, .. }, Some(discovery)) = (effect, self.listing.clone()) {
                self.feed(Event::Discovered { attempt, discovery });
            }
        }
    }

    fn select(&mut self, choice: Choice) {
        self.feed(Event::Select { generation: self.machine.generation + 1, choice });
    }

    fn connected(&mut self) {
        self.feed(Event::Connected { attempt: self.machine.attempt });
    }

    fn end(&mut self, problem: Problem) {
        self.feed(Event::Ended { attempt: self.machine.attempt, problem });
    }

    fn call(&mut self, id: RequestId) {
        self.feed(Event::Call { id, generation: self.machine.generation });
    }

    fn pass(&mut self, milliseconds: u64) {
        let until = self.now + Duration::from_millis(milliseconds);
        while let Some(deadline) = self.machine.deadline().filter(|deadline| *deadline <= until) {
            self.now = deadline;
            self.feed(Event::Tick);
        }
        self.now = until;
    }

    fn phase(&self) -> Phase {
        self.machine.state.phase().unwrap().0
    }

    /// Passes time, and checks that the machine fails at exactly this second after the start.
    fn fails_at(&mut self, second: u64) {
        self.pass(second * 1000 - 1 - (self.now - self.start).as_millis() as u64);
        assert_ne!(self.phase(), Phase::Failed);
        self.pass(1);
        assert_eq!(self.phase(), Phase::Failed);
        assert_eq!(self.machine.deadline(), None);
    }

    fn collect<T>(&self, pick: impl Fn(&Effect) -> Option<T>) -> Vec<T> {
        self.effects.iter().filter_map(pick).collect()
    }

    fn levels(&self) -> Vec<Level> {
        self.collect(|effect| if let Effect::Notice { level, .. } = effect { Some(*level) } else { None })
    }

    fn discoveries(&self) -> Vec<Option<Which>> {
        self.collect(
            |effect| if let Effect::Discover { wanted, .. } = effect { Some(wanted.clone()) } else { None },
        )
    }

    fn sent(&self) -> Vec<RequestId> {
        self.collect(|effect| if let Effect::Send { id } = effect { Some(*id) } else { None })
    }

    fn refusals(&self) -> Vec<String> {
        self.collect(|effect| {
            if let Effect::Refuse { id, message } = effect { Some(format!("{id} {message}")) } else { None }
        })
    }
}

fn absent() -> Option<Discovery> {
    Some(Discovery::Absent(trouble("It is not there.")))
}

#[test]
fn discovery_polls_each_second_for_a_minute_with_one_notice_and_one_warning() {
    let mut rig = Rig::selecting(Some("dev"), absent());
    rig.fails_at(60);
    assert_eq!(rig.discoveries(), vec![Some(which("dev")); 60]);
    assert_eq!(rig.levels(), [Level::Info, Level::Warning]);
}

#[test]
fn an_unattended_run_can_ask_for_a_longer_search() {
    let mut rig = Rig::selecting(None, absent());
    rig.machine.first_search_time = Duration::from_secs(300);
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
    rig.feed(Event::Initializing { attempt: rig.machine.attempt });
    rig.connected();
    let phases =
        rig.collect(|effect| if let Effect::Status { phase, .. } = effect { Some(*phase) } else { None });
    assert_eq!(phases, [Phase::Waiting, Phase::Connecting, Phase::Initializing, Phase::Ready]);
    assert_eq!(rig.levels(), []);
}

#[test]
fn an_error_on_the_first_connection_is_one_warning_and_no_retry() {
    let mut listing = Rig::selecting(None, Some(Discovery::Failed(trouble("Signed out."))));
    let mut start = Rig::connecting("stopped");
    start.end(trouble("It did not start."));
    for rig in [&mut listing, &mut start] {
        rig.pass(100_000);
        assert_eq!(
            (rig.phase(), rig.levels(), rig.discoveries().len()),
            (Phase::Failed, vec![Level::Warning], 1)
        );
    }
}

#[test]
fn starting_and_readiness_each_have_their_time() {
    Rig::connecting("running").fails_at(15);
    Rig::connecting("stopped").fails_at(60);
    let mut rig = Rig::connecting("running");
    rig.pass(10_000);
    rig.feed(Event::Initializing { attempt: rig.machine.attempt });
    rig.fails_at(10 + 65);
    assert!(rig.effects.ends_with(&[Effect::Status {
        generation: 1,
        phase: Phase::Failed,
        which: Some(which("dev"))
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
    assert_eq!(rig.refusals(), [""; 0]);
    rig.pass(1);
    rig.feed(Event::Abort { id: 3 });
    rig.connected();
    assert!(
        rig.refusals()[0].starts_with("1 This call was not run: pi-sbx is still connecting to sandbox dev.")
    );
    assert_eq!(rig.refusals()[1..], ["3 Operation aborted"]);
    assert_eq!(rig.sent(), [2, 4]);
}

#[test]
fn recovery_outlasts_absence_errors_and_a_race_and_says_nothing_of_success() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(trouble("Lost."));
    rig.pass(5000);
    rig.listing = Some(Discovery::Failed(trouble("The daemon is down.")));
    rig.pass(5000);
    rig.listing = Some(Discovery::Found(sandbox("dev", "running")));
    rig.pass(1000);
    rig.end(trouble("It was listed, but not found."));
    rig.pass(1000);
    assert_eq!(rig.phase(), Phase::Reconnecting);
    rig.connected();
    assert_eq!((rig.phase(), rig.levels()), (Phase::Ready, vec![Level::Info]));
    assert!(rig.discoveries().iter().all(|wanted| *wanted == Some(which("dev"))));
}

#[test]
fn recovery_has_a_minute_of_its_own() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(trouble("Lost."));
    rig.fails_at(60);
    assert_eq!(rig.levels(), [Level::Info, Level::Warning]);
}

#[test]
fn an_attempt_begun_inside_the_window_may_finish_after_it() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(trouble("Lost."));
    rig.pass(58_500);
    rig.listing = Some(Discovery::Found(sandbox("dev", "stopped")));
    rig.pass(40_000);
    rig.connected();
    assert_eq!(rig.phase(), Phase::Ready);
}

#[test]
fn readiness_and_protocol_failures_are_final_until_the_user_retries() {
    let mut broken = Rig::ready();
    let mut unready = Rig::ready();
    unready.end(trouble("Lost."));
    for rig in [&mut broken, &mut unready] {
        rig.end(trouble("For good.").lasting());
        assert_eq!((rig.phase(), rig.machine.deadline()), (Phase::Failed, None));
        rig.call(1);
        assert!(rig.refusals()[0].contains("For good. Mend it."));
        rig.select(Choice::Sandbox(None));
        assert_eq!(rig.phase(), Phase::Connecting);
    }
}

#[test]
fn a_worker_that_dies_at_once_is_restarted_once_a_second() {
    let mut rig = Rig::connecting("running");
    rig.connected();
    rig.end(trouble("Lost."));
    rig.pass(999);
    assert_eq!(rig.discoveries().len(), 1);
    rig.pass(1);
    assert_eq!(rig.discoveries().len(), 2);
}

#[test]
fn host_mode_cancels_recovery() {
    let mut rig = Rig::ready();
    rig.listing = absent();
    rig.end(trouble("Lost."));
    rig.select(Choice::Host);
    rig.pass(100_000);
    assert_eq!((rig.phase(), rig.discoveries().len(), rig.levels()), (Phase::Host, 1, vec![Level::Info]));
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
            assert_ne!(rig.phase(), Phase::Failed);
            rig.connected();
            if is_used {
                rig.call(id);
            }
            rig.pass(life_ms);
            rig.end(trouble("Lost."));
        }
        assert_eq!(rig.phase(), phase);
    }
}
