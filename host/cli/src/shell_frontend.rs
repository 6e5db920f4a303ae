//! A shell as the library's front end: questions go to the user's terminal, if there is one.

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{Answer, CallId, Frontend};
use pi_sbx_policy::audit::Audit;

use crate::terminal::Terminal;
use crate::wording::SLASH_COMMAND;

/// A client that retries would otherwise fill the terminal with one note.
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_secs(10);

pub enum Warnings {
    OnStderr,
    /// Stderr is a program's.
    OnTerminalOrInLog(OnceCell<Weak<Audit>>),
}

pub struct ShellFrontend {
    pub terminal: Option<Rc<Terminal>>,
    warnings: Warnings,
    last_note: RefCell<Option<(String, Instant)>>,
}

impl ShellFrontend {
    pub fn new(terminal: Option<Rc<Terminal>>, warnings: Warnings) -> Self {
        Self { terminal, warnings, last_note: RefCell::default() }
    }

    pub fn keep_warnings_in(&self, audit: &Rc<Audit>) {
        if let Warnings::OnTerminalOrInLog(own) = &self.warnings {
            own.set(Rc::downgrade(audit)).ok();
        }
    }

    fn audit(&self) -> Option<Rc<Audit>> {
        let Warnings::OnTerminalOrInLog(audit) = &self.warnings else { return None };
        audit.get()?.upgrade()
    }

    fn usable_terminal(&self) -> Option<&Terminal> {
        self.terminal.as_deref().filter(|terminal| terminal.is_ours())
    }
}

impl Frontend for ShellFrontend {
    fn warn(&self, text: String) {
        match (&self.warnings, self.usable_terminal()) {
            (Warnings::OnStderr, _) => eprintln!("pi-sbx: {text}"),
            (Warnings::OnTerminalOrInLog(_), Some(terminal)) => terminal.say(&text),
            (Warnings::OnTerminalOrInLog(_), None) => _ = self.audit().inspect(|audit| audit.warning(&text)),
        }
    }

    fn mention(&self, _: String) {}

    /// Here the user is the one who wonders why a program failed.
    fn tell_model(&self, text: String, _: Option<CallId>) {
        let mut last = self.last_note.borrow_mut();
        if !last.as_ref().is_some_and(|(known, time)| *known == text && time.elapsed() < PAUSE_BEFORE_REPEAT)
        {
            match self.usable_terminal() {
                Some(terminal) => terminal.say(&text),
                None => _ = self.audit().inspect(|audit| audit.note(&text)),
            }
            *last = Some((text, Instant::now()));
        }
    }

    fn ask(&self, title: String, options: Vec<String>) -> LocalBoxFuture<'_, Answer<usize>> {
        Box::pin(async move {
            match self.usable_terminal() {
                Some(terminal) => terminal.ask(&title, &options).await,
                None => Answer::CannotAsk,
            }
        })
    }

    fn command(&self, words: &str) -> String {
        match words.split(' ').next().unwrap_or_default() {
            "allow" | "default" | "doctor" | "log" | "policy" | "revoke" | "diff" | "undo" | "redo"
            | "copies" | "apply" | "discard" => format!("pi-sbx {words}"),
            "forward" => format!("{SLASH_COMMAND} {words}"),
            // Each run starts anew, and is told its sandbox.
            "on" => "pi-sbx run".into(),
            sandbox => format!("--sbx {sandbox}"),
        }
    }
}
