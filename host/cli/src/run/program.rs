//! One program, from its call to its exit status.

use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_engine::{CallRequest, Connection, Failure, Generation, NotRun, Session};
use pi_sbx_kinds::Kinds;
use pi_sbx_protocol::{Process, Reply, Tool};
use pi_sbx_workspace::Scope;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::relay::{CALL, Ending, relay};
use super::signals::Signals;
use crate::exit_status::LOST;
use crate::inspector::Inspector;
use crate::terminal::Terminal;

pub const GENERATION: Generation = 1;
/// How often the sandbox is looked after as between Pi's turns: with a user there, and without.
const ATTENDED_INTERVAL: Duration = Duration::from_secs(5);
const UNATTENDED_INTERVAL: Duration = Duration::from_secs(60);

pub struct Program<'a> {
    pub kinds: &'a Kinds,
    pub connection: Rc<Connection>,
    pub terminal: Option<Rc<Terminal>>,
    pub inspector: Rc<Inspector>,
    pub signals: &'a mut Signals,
}

impl Program<'_> {
    /// Returns the exit status. An error means that the program did not run.
    pub async fn run(self, session: &mut Session, process: Process) -> Result<u8, Problem> {
        let Self { kinds, connection, terminal, inspector, signals } = self;
        let raw_mode = terminal
            .as_ref()
            .filter(|_| process.terminal.is_some())
            .map(Terminal::enter_raw_mode)
            .transpose();
        let raw_mode = raw_mode.map_err(|error| {
            Problem::new(format!("The terminal cannot be set up: {error}."), "Use `pi-sbx run`.")
        })?;
        let request = CallRequest {
            tool: Tool::Process(process),
            path: String::new(),
            given_path: String::new(),
            body_bytes: 0,
        };
        inspector.note_activity();
        session.call(CALL, GENERATION, Scope::agent(CALL), request);
        let inspect = async || {
            kinds.context.audit.flush_secrets();
            let changed = inspector.changes(Some(connection.clone()), Vec::new(), true).await.all;
            if !changed.is_empty() {
                kinds.context.frontend.warn(format!(
                    "These files changed, and they can run code on your computer:\n  {}\nReview them before you use Pi, git, a shell or an editor here.",
                    changed.join("\n  ")
                ));
            }
        };
        let interval = if terminal.is_some() { ATTENDED_INTERVAL } else { UNATTENDED_INTERVAL };
        let ended = CancellationToken::new();
        let relaying = async {
            let _ends = (ended.clone().drop_guard(), raw_mode);
            relay(session, terminal.as_ref(), signals, &*kinds.context.frontend).await
        };
        // An inspection is never cut short, since it would lose what it has found.
        let inspecting = async {
            while ended.run_until_cancelled(sleep(interval)).await.is_some() {
                inspect().await;
            }
            inspect().await;
        };
        let (ending, ()) = tokio::join!(relaying, inspecting);
        match ending {
            Ok(ending) => status(ending),
            Err(status) => Ok(status),
        }
    }
}

fn status(ending: Ending) -> Result<u8, Problem> {
    let lost = |what: String| {
        eprintln!("pi-sbx: {what}");
        Ok(LOST)
    };
    let see_doctor = "`pi-sbx doctor` checks the sandbox.";
    match ending {
        (Ok(_), Some(what)) => lost(what),
        (Ok(Reply::Exited { exit_code }), None) => Ok(exit_code.try_into().unwrap_or(LOST)),
        (Err(Failure::Tool(message)), _) => {
            Err(Problem::new("The sandbox could not start it.", see_doctor).quoting(&message))
        }
        (Err(Failure::NotRun(NotRun::Unprotected(problem))), _) => Err(problem),
        (Err(Failure::NotRun(NotRun::Refused(refusal))), _) => {
            Err(Problem::new(format!("It was refused: {refusal}."), see_doctor))
        }
        (Err(Failure::NotRun(_)), _) => Err(Problem::new("The sandbox has just gone.", see_doctor)),
        (Err(Failure::Interrupted(Some(loss))), _) => {
            lost(format!("The program was interrupted, and may have made changes. {loss}"))
        }
        _ => lost("The program was interrupted, and may have made changes.".into()),
    }
}
