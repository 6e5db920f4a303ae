//! The audit log, `pi-sbx/audit.jsonl` in Pi's agent directory. The extension adds the calls on the host.
//!
//! The file is only appended to. What a sandbox can repeat at will is written once, and then counted.

mod reading;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use pi_sbx_base::{Frontend, Problem, Project};
pub use reading::{LoggedSession, read_last_session};
use serde::Serialize;

use crate::domain::Target;
use crate::locked;

const VERSION: u32 = 1;
/// The targets that one run names for each decision, and for each secret. Further ones are only counted.
pub const MAX_TARGETS: usize = 500;
/// The sandbox can cause them at will.
const MAX_WARNINGS: usize = 200;
const MAX_REASON_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Reached,
    Refused,
    Unreachable,
}

/// What is counted.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Topic {
    Network { decision: Decision },
    Secret { name: String },
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event<'a> {
    Approval {
        subject: &'a str,
        duration: &'a str,
    },
    Revocation {
        subject: &'a str,
    },
    Warning {
        text: &'a str,
    },
    #[serde(untagged)]
    Counted {
        #[serde(flatten)]
        topic: &'a Topic,
        target: Option<String>,
        count: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    time: String,
    session: &'a str,
    cwd: &'a str,
    #[serde(flatten)]
    event: Event<'a>,
}

/// For each target, the repeats that have not been written. `None` stands for those past the limit.
pub type Tally = BTreeMap<Option<Target>, u64>;

pub struct Audit {
    file: PathBuf,
    pub session: String,
    cwd: String,
    frontend: Rc<dyn Frontend>,
    tallies: RefCell<BTreeMap<Topic, Tally>>,
    /// The warnings and the notes that have been written.
    texts: RefCell<BTreeSet<String>>,
    /// They are counted apart, so that notes cannot crowd out a warning.
    warnings: Cell<usize>,
    notes: Cell<usize>,
    has_warned: Cell<bool>,
}

impl Audit {
    pub fn new(project: &Project, session: String, frontend: Rc<dyn Frontend>) -> Rc<Self> {
        let (file, cwd) = (file_of(project), project.cwd.to_string_lossy().into_owned());
        Rc::new(Self {
            file,
            session,
            cwd,
            frontend,
            tallies: RefCell::default(),
            texts: RefCell::default(),
            warnings: 0.into(),
            notes: 0.into(),
            has_warned: false.into(),
        })
    }

    pub fn approval(&self, subject: &str, duration: &str) {
        self.or_warn(self.write([Event::Approval { subject, duration }]));
    }

    pub fn revocation(&self, subject: &str) {
        self.or_warn(self.write([Event::Revocation { subject }]));
    }

    /// Keeps a warning that nobody was there to see, once.
    pub fn warning(&self, text: &str) {
        self.keep(&self.warnings, text, "No more warnings of this run are kept.");
    }

    /// The same for a note on a command, unless it is about a failed request that has its own record.
    pub fn note(&self, text: &str) {
        let tallies = self.tallies.borrow();
        let failures = [Decision::Refused, Decision::Unreachable]
            .map(|decision| tallies.get(&Topic::Network { decision }));
        let mut targets = failures.into_iter().flatten().flat_map(Tally::keys).flatten();
        if !targets.any(|target| text.contains(&target.to_string())) {
            self.keep(&self.notes, text, "No more notes of this run are kept.");
        }
    }

    fn keep(&self, count: &Cell<usize>, text: &str, at_limit: &str) {
        if count.get() < MAX_WARNINGS && self.texts.borrow_mut().insert(text.into()) {
            count.set(count.get() + 1);
            let last = (count.get() == MAX_WARNINGS).then_some(at_limit);
            self.write([text].into_iter().chain(last).map(|text| Event::Warning { text })).ok();
        }
    }

    pub fn network(&self, target: &Target, decision: Decision, reason: Option<&str>) {
        self.or_warn(self.count(Topic::Network { decision }, target, reason));
    }

    /// Call it before the value is sent, and do not send that if it fails.
    pub fn secret(&self, name: &str, target: &Target) -> Result<(), Problem> {
        self.count(Topic::Secret { name: name.into() }, target, None)
    }

    /// All that has been counted so far.
    pub fn tallies(&self) -> BTreeMap<Topic, Tally> {
        self.tallies.borrow().clone()
    }

    /// Writes the repeated uses of secrets. The network's repeats wait for [`Self::flush`], which bounds their lines.
    pub fn flush_secrets(&self) {
        self.flush_where(|topic| matches!(topic, Topic::Secret { .. }));
    }

    pub fn flush(&self) {
        self.flush_where(|_| true);
    }

    fn flush_where(&self, is_wanted: impl Fn(&Topic) -> bool) {
        let (mut tallies, mut events) = (self.tallies.borrow_mut(), Vec::new());
        for (topic, tally) in tallies.iter_mut().filter(|(topic, _)| is_wanted(topic)) {
            for (target, count) in tally.iter_mut().filter(|(_, count)| **count > 0) {
                let (target, count) = (target.as_ref().map(Target::to_string), std::mem::take(count));
                events.push(Event::Counted { topic, target, count, reason: None });
            }
        }
        if !events.is_empty() {
            self.or_warn(self.write(events));
        }
    }

    fn count(&self, topic: Topic, target: &Target, reason: Option<&str>) -> Result<(), Problem> {
        let mut tallies = self.tallies.borrow_mut();
        let tally = tallies.entry(topic.clone()).or_default();
        let key = Some(target.clone());
        let key = if tally.len() < MAX_TARGETS || tally.contains_key(&key) { key } else { None };
        if let Some(count) = tally.get_mut(&key) {
            *count += 1;
            return Ok(());
        }
        let reason = key.as_ref().and(reason).map(|text| text.chars().take(MAX_REASON_CHARS).collect());
        self.write([Event::Counted {
            topic: &topic,
            target: key.as_ref().map(Target::to_string),
            count: 1,
            reason,
        }])?;
        tally.insert(key, 0);
        Ok(())
    }

    fn write<'a>(&self, events: impl IntoIterator<Item = Event<'a>>) -> Result<(), Problem> {
        let mut lines = String::new();
        for event in events {
            let time = format!("{:.3}", jiff::Timestamp::now());
            let line = Line { version: VERSION, time, session: &self.session, cwd: &self.cwd, event };
            lines += &(serde_json::to_string(&line).expect("it is plain data") + "\n");
        }
        // As in the extension: the log is never written through a symlink.
        let written = match self.file.is_symlink() {
            true => Err(io::Error::other("it is a symlink")),
            false => locked::append(&self.file, &lines),
        };
        written.map(drop).map_err(|error| {
            let fix = format!("Make {} a file that you can write.", self.file.display());
            Problem::new(format!("The audit log cannot be written ({error})."), fix)
        })
    }

    fn or_warn(&self, outcome: Result<(), Problem>) {
        if let Err(problem) = outcome
            && !self.has_warned.replace(true)
        {
            self.frontend.warn(problem.to_string());
        }
    }
}

fn file_of(project: &Project) -> PathBuf {
    project.agent_dir.join("pi-sbx/audit.jsonl")
}

#[cfg(test)]
mod tests {
    use pi_sbx_base::Unattended;

    use super::*;
    use crate::domain::Site;

    #[test]
    fn a_flood_of_names_is_counted_and_hides_no_other_record() {
        let folder = tempfile::tempdir().unwrap();
        let project = Project::new(folder.path().into(), folder.path().join("agent"));
        let audit = Audit::new(&project, "one".into(), Rc::new(Unattended { command: "pi-sbx" }));
        let target = |name: String| Target { site: Site::Name(name), port: 443 };
        audit.approval("domain a.test", "once");
        for index in 0..10_000 {
            audit.network(
                &target(format!("{}.test", index % 5000)),
                Decision::Refused,
                Some(&"why".repeat(500)),
            );
        }
        audit.network(&target("a.test".into()), Decision::Reached, None);
        (0..3).for_each(|_| audit.secret("TOKEN", &target("a.test".into())).unwrap());
        audit.flush();

        let records = read_last_session(&project, None).unwrap().records;
        let total = |key: &str, value: &str| -> u64 {
            records.iter().filter(|each| each[key] == value).filter_map(|each| each["count"].as_u64()).sum()
        };
        assert_eq!(
            [total("decision", "refused"), total("decision", "reached"), total("name", "TOKEN")],
            [10_000, 1, 3]
        );
        assert_eq!(records.len(), 1 + 2 * (MAX_TARGETS + 1) + 1 + 2);
        assert_eq!((&records[0]["event"], &records[1]["event"]), (&"approval".into(), &"network".into()));
        assert!(file_of(&project).metadata().unwrap().len() < 400_000);
    }
}
