//! A shell as the library's front end: questions go to the user's terminal, if there is one.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::{Answer, CallId, Frontend};
use pi_sbx_policy::audit::Audit;

use crate::terminal::Terminal;
use crate::wording::SLASH_COMMAND;

pub enum Warnings {
    OnStderr,
    /// Stderr is a program's. They go to the terminal, or else to the audit log.
    Apart(OnceCell<Weak<Audit>>),
}

pub struct ShellFrontend {
    pub terminal: Option<Rc<Terminal>>,
    warnings: Warnings,
}

impl ShellFrontend {
    pub fn new(terminal: Option<Rc<Terminal>>, warnings: Warnings) -> Self {
        Self { terminal, warnings }
    }

    pub fn keep_warnings_in(&self, audit: &Rc<Audit>) {
        if let Warnings::Apart(own) = &self.warnings {
            own.set(Rc::downgrade(audit)).ok();
        }
    }

    fn usable_terminal(&self) -> Option<&Terminal> {
        self.terminal.as_deref().filter(|terminal| terminal.is_ours())
    }
}

impl Frontend for ShellFrontend {
    fn warn(&self, text: String) {
        match (&self.warnings, self.usable_terminal()) {
            (Warnings::OnStderr, _) => eprintln!("pi-sbx: {text}"),
            (Warnings::Apart(_), Some(terminal)) => terminal.say(&text),
            (Warnings::Apart(audit), None) => {
                audit.get().and_then(Weak::upgrade).iter().for_each(|audit| audit.warning(&text))
            }
        }
    }

    fn mention(&self, _: String) {}

    /// Here the user is the one who wonders why a program failed.
    fn tell_model(&self, text: String, _: Option<CallId>) {
        self.usable_terminal().inspect(|terminal| terminal.say(&text));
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
            "allow" | "default" | "doctor" | "log" | "policy" | "revoke" => format!("pi-sbx {words}"),
            "forward" => format!("{SLASH_COMMAND} {words}"),
            // Each run starts anew, and is told its sandbox.
            "on" => "pi-sbx run".into(),
            sandbox => format!("--sbx {sandbox}"),
        }
    }
}
