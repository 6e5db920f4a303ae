//! Random orders of commands, results, losses, timers and calls, judged from outside the machine.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use pi_sbx_base::CallId;
use pi_sbx_kinds::{Discovery, SandboxId};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::messages::{Attempt, Choice, Effect, Input};
use super::tests::{machine, named, problem, sandbox};
use crate::status::{Generation, Phase};
use crate::timings::Timings;
use crate::upload::UploadProgress;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// `age` counts back from the latest attempt or generation, so that most are current and some stale.
#[derive(Clone, Debug)]
enum Step {
    Off,
    On(Option<usize>),
    Found { age: usize, name: usize },
    Missing { age: usize, error: bool },
    Uploading { age: usize },
    Initializing { age: usize },
    Connected { age: usize },
    Ended { age: usize, permanent: bool },
    Call { age: usize },
    Abort { age: usize },
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let age = || prop_oneof![4 => Just(0), 1 => 1..4usize];
    prop_oneof![
        1 => Just(Step::Off),
        2 => prop::option::of(0..NAMES.len()).prop_map(Step::On),
        5 => (age(), 0..NAMES.len()).prop_map(|(age, name)| Step::Found { age, name }),
        2 => (age(), any::<bool>()).prop_map(|(age, error)| Step::Missing { age, error }),
        1 => age().prop_map(|age| Step::Uploading { age }),
        1 => age().prop_map(|age| Step::Initializing { age }),
        5 => age().prop_map(|age| Step::Connected { age }),
        2 => (age(), prop::bool::weighted(0.2)).prop_map(|(age, permanent)| Step::Ended { age, permanent }),
        6 => age().prop_map(|age| Step::Call { age }),
        1 => age().prop_map(|age| Step::Abort { age }),
        3 => prop_oneof![4 => 0..2500u64, 1 => 0..70_000u64].prop_map(Step::Wait),
    ]
}

/// What the user chose and what the effects did, with no look into the machine.
#[derive(Default)]
struct Observer {
    generation: Generation,
    consented: bool,
    /// The name that this generation is tied to: the user's, or the first that discovery connected.
    selected: Option<SandboxId>,
    discoveries: Vec<(Attempt, Option<SandboxId>)>,
    connections: Vec<Attempt>,
    /// The one attempt whose results may still count.
    live: Option<Attempt>,
    channel: Option<SandboxId>,
    channel_is_ready: bool,
    calls: HashMap<CallId, (Generation, Instant)>,
    settled: HashSet<CallId>,
    sent: usize,
}

impl Observer {
    fn input(&mut self, step: Step, now: Instant) -> Option<Input> {
        let discovery = |age| self.discoveries.iter().nth_back(age).cloned();
        let connection = |age| self.connections.iter().nth_back(age).copied();
        Some(match step {
            Step::Off | Step::On(_) => {
                self.generation += 1;
                self.consented = matches!(step, Step::Off);
                self.selected = if let Step::On(Some(name)) = step { Some(named(NAMES[name])) } else { None };
                self.live = None;
                let choice =
                    if self.consented { Choice::Off } else { Choice::Sandbox(self.selected.clone()) };
                Input::Select { generation: self.generation, choice }
            }
            Step::Found { age, name } => {
                let (attempt, wanted) = discovery(age)?;
                let name = wanted.map_or(NAMES[name].to_owned(), |id| id.name);
                Input::Discovered { attempt, discovery: Discovery::Found(sandbox(&name, "running")) }
            }
            Step::Missing { age, error } => {
                let outcome = if error { Discovery::Failed } else { Discovery::Absent };
                Input::Discovered { attempt: discovery(age)?.0, discovery: outcome(problem("No.")) }
            }
            Step::Uploading { age } => {
                Input::Uploading { attempt: connection(age)?, progress: UploadProgress::Percent(1) }
            }
            Step::Initializing { age } => Input::Initializing { attempt: connection(age)? },
            Step::Connected { age } => {
                let attempt = connection(age)?;
                self.channel_is_ready |= self.live == Some(attempt);
                Input::Connected { attempt }
            }
            Step::Ended { age, permanent } => {
                let attempt = connection(age)?;
                self.channel_is_ready &= self.live != Some(attempt);
                Input::Ended {
                    attempt,
                    problem: if permanent { problem("Lost.").permanent() } else { problem("Lost.") },
                }
            }
            Step::Call { age } => {
                let (id, generation) =
                    (self.calls.len() as CallId, self.generation.saturating_sub(age as u32));
                self.calls.insert(id, (generation, now));
                Input::Call { id, generation }
            }
            Step::Abort { age } => Input::Abort { id: self.calls.len().checked_sub(age + 1)? as CallId },
            Step::Wait(_) => Input::Tick,
        })
    }

    fn judge(&mut self, input: &Input, effects: Vec<Effect>, now: Instant) {
        let answers_live = matches!(input, Input::Discovered { attempt, .. } if Some(*attempt) == self.live);
        for effect in effects {
            match effect {
                Effect::Stop => (self.live, self.channel, self.channel_is_ready) = (None, None, false),
                Effect::Discover { attempt, wanted } => {
                    assert!(self.channel.is_none(), "an old channel was left open");
                    assert!(!self.consented, "host mode looks for nothing");
                    assert_eq!(wanted, self.selected, "another name was looked for");
                    self.discoveries.push((attempt, wanted));
                    self.live = Some(attempt);
                }
                Effect::Connect { attempt, sandbox } => {
                    assert!(answers_live, "a stale result selected something");
                    assert_eq!(self.selected.get_or_insert(sandbox.id.clone()), &sandbox.id);
                    self.connections.push(attempt);
                    (self.live, self.channel) = (Some(attempt), Some(sandbox.id));
                }
                Effect::Send { id } => {
                    let (generation, made) = self.calls[&id];
                    assert!(self.settled.insert(id), "call {id} was sent twice, or after its refusal");
                    assert!(
                        self.channel_is_ready && self.channel == self.selected,
                        "call {id} has no ready channel"
                    );
                    assert_eq!(generation, self.generation, "call {id} was made under another selection");
                    assert!(now - made <= Timings::default().call_wait, "call {id} was queued");
                    self.sent += 1;
                }
                Effect::Refuse { id, .. } => assert!(self.settled.insert(id), "call {id} was settled twice"),
                Effect::Status { generation, phase, .. } => {
                    assert_eq!(generation, self.generation);
                    assert_eq!(phase == Phase::Off, self.consented, "only the user leads to the host");
                }
                Effect::Uploaded { generation, .. } => {
                    assert_eq!(generation, self.generation);
                    assert!(self.channel.is_some(), "progress was shown for no channel");
                }
                Effect::Notice(_) => {}
            }
        }
    }
}

/// Returns how many calls were sent.
fn run(steps: Vec<Step>) -> usize {
    let (mut machine, mut observer, mut now) = (machine(0), Observer::default(), Instant::now());
    for step in steps.into_iter().chain([Step::Wait(Timings::default().call_wait.as_millis() as u64)]) {
        if let Step::Wait(milliseconds) = step {
            now += Duration::from_millis(milliseconds);
        }
        if let Some(input) = observer.input(step, now) {
            let effects = machine.handle(input.clone(), now);
            observer.judge(&input, effects, now);
            assert!(machine.deadline().is_none_or(|deadline| deadline > now), "a deadline was left behind");
        }
    }
    assert_eq!(observer.settled.len(), observer.calls.len(), "a call was never answered");
    observer.sent
}

#[test]
fn calls_go_once_and_only_where_the_user_chose() {
    let config =
        Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let sent = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&prop::collection::vec(step(), 1..120), |steps| {
        sent.set(sent.get() + run(steps));
        Ok(())
    });
    outcome.unwrap();
    assert!(sent.get() > 500, "only {} calls got through, which proves little", sent.get());
}
