//! `pi-sbx run` and `pi-sbx shell`: a session with one call, whose streams and signals are this process's.

mod program;
mod relay;
mod signals;
mod streams;

use std::io::{self, IsTerminal};
use std::mem;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::environment::variable;
use pi_sbx_base::{Frontend, Problem, own_package};
use pi_sbx_engine::{Connection, Event, Notice, Options, Selection, Session, Timings, checks};
use pi_sbx_protocol::Process;
use pi_sbx_workspace::Watcher;
pub use program::GENERATION;
use program::Program;
use signals::Signals;

use crate::arguments::RunArguments;
use crate::exit_status::NOT_RUN;
use crate::inspector::Inspector;
use crate::setup::Setup;
use crate::shell_frontend::{ShellFrontend, Warnings};
use crate::terminal::Terminal;
use crate::wording;

pub async fn run(arguments: RunArguments, is_shell: bool) -> ExitCode {
    ExitCode::from(try_to_run(arguments, is_shell).await.unwrap_or_else(|problem| {
        eprintln!("pi-sbx: The program did not run. {problem}");
        NOT_RUN
    }))
}

/// An error means that the program did not run.
async fn try_to_run(arguments: RunArguments, is_shell: bool) -> Result<u8, Problem> {
    let RunArguments { which, location, sbx_wait, no_input, program } = arguments;
    let terminal = if no_input { None } else { Terminal::open() };
    if is_shell
        && !(terminal.as_ref().is_some_and(|terminal| terminal.is_stdin()) && io::stdout().is_terminal())
    {
        return Err(Problem::new(
            "`pi-sbx shell` needs a terminal.",
            "For pipes and scripts, use `pi-sbx run -- PROGRAM`.",
        ));
    }
    let mut signals = Signals::listen();
    let frontend =
        Rc::new(ShellFrontend::new(terminal.clone(), Warnings::OnTerminalOrInLog(Default::default())));
    let setup = Setup::new(location, frontend.clone())?;
    let id = setup.named_sandbox(which.sbx.as_deref())?;
    let Setup { kinds, timings, directory } = setup;
    frontend.keep_warnings_in(&kinds.context.audit);
    let watcher = Watcher::new(kinds.context.project.cwd.clone(), own_package().unwrap_or_default());
    // It looks once, where Pi would wait for a sandbox to appear.
    let timings = Timings { search: Duration::from_secs(sbx_wait.into()), ..timings };
    let options = Options { timings, directory, watcher: Some(watcher.clone()), ..Options::default() };
    let mut session = Session::new(kinds.clone(), options);
    session.select(GENERATION, Selection::Sandbox(id.map(|id| id.to_string())));
    let running = async {
        let connection = tokio::select! {
            connection = connect(&mut session, &*frontend) => connection?,
            status = signals.until_fatal() => return Ok(status),
        };
        let findings = checks::exposures(&kinds, &connection.sandbox)
            .into_iter()
            .chain(checks::other_folder(&kinds, &connection));
        for finding in findings.chain(checks::unenforced_policy(&kinds, &connection.sandbox)) {
            frontend.warn(finding.problem.to_string());
        }
        let of_terminal = ["TERM", "COLORTERM"].into_iter().filter(|_| is_shell);
        let process = Process {
            arguments: program.into_iter().map(OsStringExt::into_vec).collect(),
            variables: of_terminal.filter_map(|name| Some((name.into(), variable(name)?))).collect(),
            terminal: terminal.as_ref().filter(|_| is_shell).map(|terminal| terminal.size()),
            merges_output: streams::is_output_merged(),
        };
        let inspector = Inspector::new(watcher);
        let program = Program {
            kinds: &kinds,
            connection,
            terminal: terminal.clone(),
            inspector,
            signals: &mut signals,
        };
        program.run(&mut session, process).await
    };
    let outcome = running.await;
    session.close().await;
    if outcome == Ok(128 + libc::SIGINT as u8) {
        signals.end_by_interrupt();
    }
    outcome
}

pub async fn connect(session: &mut Session, frontend: &dyn Frontend) -> Result<Rc<Connection>, Problem> {
    let mut is_slow = false;
    loop {
        match session.next_event().await {
            Event::Status { connection: Some(connection), .. } => return Ok(connection),
            Event::Notice(Notice::Failed(cause)) => {
                return Err(wording::problem_for(cause, &frontend.command("doctor")));
            }
            Event::Uploaded { .. } if !mem::replace(&mut is_slow, true) => frontend.inform(
                "The link is slow, and the worker is being sent over it. That is needed once.".into(),
            ),
            _ => {}
        }
    }
}
