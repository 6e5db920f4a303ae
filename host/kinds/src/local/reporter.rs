//! Decides who is told what about the sandbox's files, and when. The user hears of each thing once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem;
use std::path::PathBuf;
use std::rc::Rc;

use pi_sbx_base::paths::normalize;
use pi_sbx_base::text::listed;
use pi_sbx_base::{CallId, Frontend, Problem};
use pi_sbx_policy::AccessPlan;

use super::explanations::{Explainer, Explanation};
use super::git::write_back::Report;
use super::git::{commands, wording};
use super::upkeep::Upkeep;
use super::{host_servers, notices, ssh};
use crate::running::{Action, Briefing, EndedCall};

const MAX_NAMED_FILES: usize = 40;
const MAX_SHADOWED_WRITES: usize = 200;

pub struct Reporter {
    pub briefing: Briefing,
    frontend: Rc<dyn Frontend>,
    is_shadow: bool,
    shadowed_writes: RefCell<BTreeSet<PathBuf>>,
    reported_outdated: RefCell<BTreeSet<PathBuf>>,
    has_reported_unwatched: Cell<bool>,
}

impl Reporter {
    pub fn new(frontend: Rc<dyn Frontend>, is_shadow: bool, briefing: Briefing) -> Self {
        let (shadowed_writes, reported_outdated, has_reported_unwatched) = Default::default();
        Self { briefing, frontend, is_shadow, shadowed_writes, reported_outdated, has_reported_unwatched }
    }

    pub fn shadowed_writes(&self) -> Vec<PathBuf> {
        self.shadowed_writes.borrow().iter().cloned().collect()
    }

    pub fn before_call(&self, upkeep: &mut Upkeep) {
        let mut outdated = Vec::from_iter(mem::take(&mut upkeep.outdated));
        outdated.retain(|path| self.reported_outdated.borrow_mut().insert(path.clone()));
        if !outdated.is_empty() {
            self.frontend.warn(format!(
                "The host has changed or added this since the sandbox started:\n  {}\n`{}` restarts the sandbox with it.",
                self.lines(upkeep, &outdated),
                self.frontend.command("on")
            ));
        }
        if upkeep.denied.has_unwatched && !self.has_reported_unwatched.replace(true) {
            self.frontend.warn(
                "The policy's deny rules reach more folders than can be watched, so a new match may be protected only \
                 between turns. Narrow the rules, or raise the sysctl fs.inotify.max_user_watches."
                    .into(),
            );
        }
    }

    /// `text` is the command's, and `others` are those of the commands that still run.
    pub fn after_call(&self, upkeep: &mut Upkeep, call: &EndedCall, text: &str, others: &[&str]) {
        let lost = match call.action {
            Action::Command => upkeep.take_lost_writes(text, others),
            Action::Write if !call.has_failed => {
                let file = normalize(call.path);
                upkeep.lost_writes.forget(&file);
                Vec::from_iter(upkeep.lost_writes.includes(&file, &upkeep.paths.layers).then_some(file))
            }
            Action::Read | Action::Write => Vec::new(),
        };
        let set_aside = self.warn_of_set_aside(upkeep);
        let explainer = Explainer { upkeep, frontend: &*self.frontend };
        let Explanation { mut notes, allow, not_updated } = match call.action {
            Action::Command => explainer.command(call, &self.briefing),
            _ if call.has_failed => explainer.file_tool(call),
            _ => Explanation {
                allow: lost.first().and_then(|file| explainer.allow_for(file, true)),
                ..Explanation::default()
            },
        };
        if call.has_failed {
            notes.extend(notices::missing_login(&upkeep.plan, call.output));
            notes.extend(host_servers::explain(call.output, &*self.frontend));
            notes.extend(ssh::explain(&upkeep.plan, call.output, &*self.frontend));
        }
        notes.extend(commands::missing_lfs_hook(&upkeep.plan, text));
        if !lost.is_empty() {
            notes.push(explainer.lost_writes(&lost));
            lost.into_iter().for_each(|path| self.report_in_shadow_mode(&upkeep.plan, path));
        }
        notes.extend(set_aside);
        if !not_updated.is_empty() {
            self.frontend.warn(format!(
                "Git could not update {}, which the sandbox cannot write, so the worktree has only part of that change. \
                 Look at `git status`, and repeat the command or run `git restore` on the host.",
                listed(&not_updated, MAX_NAMED_FILES)
            ));
        }
        notes.into_iter().for_each(|note| self.frontend.tell_model(note, Some(call.id)));
        allow.into_iter().for_each(|arguments| self.frontend.suggest_allowing(call.id, arguments));
    }

    /// Returns the warning, if there was cause for one.
    pub fn warn_of_set_aside(&self, upkeep: &mut Upkeep) -> Option<String> {
        let files = mem::take(&mut upkeep.repositories.set_aside);
        let names: Vec<_> = files.iter().map(|file| upkeep.plan.short(file)).collect();
        (!names.is_empty())
            .then(|| wording::set_aside(&names))
            .inspect(|text| self.frontend.warn(text.clone()))
    }

    pub fn warn_of_failed_walk(&self, problem: &Problem) {
        self.frontend.warn(format!("New files may have escaped the policy's deny rules. {problem}"));
    }

    pub fn warn_of_late_matches(&self, upkeep: &mut Upkeep) {
        let late = mem::take(&mut upkeep.late_matches);
        if !late.is_empty() {
            self.frontend.warn(format!(
                "These files are new, and match a deny rule of the sandbox's policy:\n  {}\n\
                 A command that ran when they appeared could have read or written them. They are protected now.",
                self.lines(upkeep, &late)
            ));
        }
    }

    pub fn on_write_back(&self, report: &Report, call: Option<CallId>) {
        report.notes().into_iter().for_each(|note| self.frontend.tell_model(note, call));
        report.warnings().into_iter().for_each(|warning| self.frontend.warn(warning));
    }

    fn report_in_shadow_mode(&self, plan: &AccessPlan, path: PathBuf) {
        let mut reported = self.shadowed_writes.borrow_mut();
        if self.is_shadow && reported.len() < MAX_SHADOWED_WRITES && reported.insert(path.clone()) {
            let last = if reported.len() == MAX_SHADOWED_WRITES { " No more will be reported." } else { "" };
            self.frontend.warn(format!(
                "Shadow mode: the sandbox wrote {} outside the project, and the host does not get it. \
                 filesystem.allowWrite would let it through.{last}",
                plan.short(&path)
            ));
        }
    }

    fn lines(&self, upkeep: &Upkeep, paths: &[PathBuf]) -> String {
        let mut names: Vec<_> =
            paths.iter().take(MAX_NAMED_FILES).map(|path| upkeep.plan.short(path)).collect();
        names.extend(
            (paths.len() > MAX_NAMED_FILES).then(|| format!("and {} more", paths.len() - MAX_NAMED_FILES)),
        );
        names.join("\n  ")
    }
}
