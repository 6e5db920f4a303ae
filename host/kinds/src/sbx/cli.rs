//! Runs `sbx`, and puts its failures into words.

use std::cell::OnceCell;
use std::rc::Rc;

use pi_sbx_base::{Problem, QueryError};

use super::executable::Executable;
use crate::client::{ClientProgram, Fixes};
use crate::kind::Context;

const SIGN_IN: &str = "Sign in with `sbx login`.";
const FIXES: Fixes = &[
    ("Not authenticated", SIGN_IN),
    ("401 Unauthorized", SIGN_IN),
    ("not signed in to Docker", SIGN_IN),
    ("network policy has not been initialized", "Choose sbx's network policy with `sbx policy init`."),
    ("ensure daemon:", "The sbx daemon is not working. Check it with `sbx diagnose`."),
    (
        "failed to start sandbox:",
        "sbx could not start the sandbox. Check it with `sbx diagnose`, or recreate it.",
    ),
];

pub struct Cli {
    pub context: Rc<Context>,
    pub client: ClientProgram,
    /// Kept once found, so that a sandbox is opened by the same sbx that listed it.
    pub found: OnceCell<Executable>,
}

impl Cli {
    pub fn new(context: &Rc<Context>) -> Rc<Self> {
        let client = ClientProgram::new(context, "sbx", FIXES);
        Rc::new(Self { context: context.clone(), client, found: OnceCell::new() })
    }

    pub fn executable(&self) -> Result<&Executable, Problem> {
        match self.found.get() {
            Some(executable) => Ok(executable),
            None => Executable::find(&self.context).map(|found| self.found.get_or_init(|| found)),
        }
    }

    /// Spells the command in a fix as the user must type it. WSL does not find `sbx.exe` as `sbx`.
    pub fn with_command_name(&self, fix: &str) -> String {
        let is_for_windows = self.found.get().is_some_and(Executable::is_for_windows);
        if is_for_windows { fix.replace("`sbx ", "`sbx.exe ") } else { fix.into() }
    }

    pub async fn query(&self, arguments: &[&str]) -> Result<Vec<u8>, Problem> {
        self.client.query(self.executable()?.command().args(arguments)).await.map_err(|error| {
            let problem = self.client.failure(arguments[0], &error);
            let fix = self.with_command_name(&problem.fix());
            problem.with_fix(fix).with_timeout(matches!(error, QueryError::TimedOut(_)))
        })
    }
}
