//! Runs the subcommands for checkpoints and copies with no session's help: on the command line, and in Pi for a
//! copy that is not the session's. Only an apply with a check starts a sandbox.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_engine::{
    Options, Recorder, RecorderOptions, Selection, Session, Timings, history_home, project_root,
};
use pi_sbx_history::{CopyInfo, Direction, History, is_copy_id};
use pi_sbx_kinds::Kinds;

use crate::arguments::HistoryTwin;
use crate::commands::history::{apply, clean, copies, diff, undo};
use crate::commands::{Outcome, Scene, parse_quoted};
use crate::link::CommandName;
use crate::location::Location;
use crate::run::{GENERATION, connect};
use crate::setup::Setup;
use crate::shell_frontend::{ShellFrontend, Warnings};
use crate::stdout::print;
use crate::terminal::Terminal;

/// The status is a failure if any part was left undone.
pub async fn run(twin: HistoryTwin) -> Result<ExitCode, Problem> {
    let frontend = Rc::new(ShellFrontend::new(Terminal::open(), Warnings::OnStderr));
    let Setup { kinds, timings, .. } = Setup::new(Location::default(), frontend)?;
    let project = &kinds.context.project;
    // A turn may have made or deleted the `.git` that marks the project's top.
    let (top, home) = (project_root(project), history_home(project));
    let mut roots = [top.clone()].into_iter().chain(project.folders().map(Into::into));
    let root =
        roots.find(|root| History::new(&home, root.clone(), String::new()).has_records()).unwrap_or(top);
    let Outcome { text, is_diff, is_partial, .. } = carry_out(kinds.clone(), timings, root, twin).await?;
    let has_colour = is_diff
        && io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    print(if has_colour { coloured(&text) } else { text }.trim_end_matches('\n'));
    Ok(ExitCode::from(u8::from(is_partial)))
}

/// `None` unless the line is a diff, an apply or a discard of a copy that is not the session's, such as a task's.
pub fn for_other_copy(
    kinds: &Kinds,
    timings: Timings,
    recorder: &Rc<Recorder>,
    name: CommandName,
    line: &str,
) -> Option<impl Future<Output = Result<Outcome, Problem>> + use<>> {
    let id = line.split_whitespace().next().filter(|word| is_copy_id(word))?;
    if recorder.copy_id().as_deref() == Some(id) || kinds.context.project.workspace.join(id).exists() {
        return None;
    }
    let twin = match name {
        CommandName::Diff => parse_quoted(line, "Use `/sbx diff ID [PATH…]`.").map(HistoryTwin::Diff),
        CommandName::Apply => parse_quoted(line, "Use `/sbx apply ID [PATH…]`.").map(HistoryTwin::Apply),
        CommandName::Discard => parse_quoted(line, "Use `/sbx discard ID`.").map(HistoryTwin::Discard),
        _ => return None,
    };
    // Kinds of its own, since a check's sandbox must not disturb the session's.
    let (kinds, root, earlier_jobs) =
        (Rc::new(pi_sbx_kinds::all(&kinds.context)), recorder.root.clone(), recorder.job());
    Some(async move {
        drop(earlier_jobs.await);
        Ok(Outcome { copy: None, news: None, ..carry_out(kinds, timings, root, twin?).await? })
    })
}

async fn carry_out(
    kinds: Rc<Kinds>,
    timings: Timings,
    root: PathBuf,
    twin: HistoryTwin,
) -> Result<Outcome, Problem> {
    let recorder = Recorder::new(kinds.clone(), root, RecorderOptions::default());
    let scene = &Scene { kinds, selected: None, host_ports: None, recorder };
    let outcome = match twin {
        HistoryTwin::Diff(arguments) => diff::run(scene, arguments).await,
        HistoryTwin::Undo(arguments) => undo::run(scene, Direction::Undo, arguments).await,
        HistoryTwin::Redo(arguments) => undo::run(scene, Direction::Redo, arguments).await,
        HistoryTwin::Copies(arguments) => copies::list(scene, arguments).await,
        HistoryTwin::Discard(arguments) => copies::discard(scene, arguments).await,
        HistoryTwin::Clean(arguments) => clean::run(scene, arguments).await,
        HistoryTwin::Apply(mut arguments) => match arguments.choose_copy(scene).await? {
            copy if scene.recorder.checks()?.is_empty() => apply::run(scene, copy, arguments).await,
            copy => apply_in_sandbox(scene, timings, copy, arguments).await,
        },
    };
    scene.recorder.job().await.run(History::release_copy).await;
    outcome
}

async fn apply_in_sandbox(
    scene: &Scene,
    timings: Timings,
    copy: CopyInfo,
    arguments: apply::Arguments,
) -> Result<Outcome, Problem> {
    let timings = Timings { search: Default::default(), ..timings };
    let options = Options {
        timings,
        directory: copy.directory.clone(),
        recorder: Some(scene.recorder.clone()),
        ..Options::default()
    };
    let mut session = Session::new(scene.kinds.clone(), options);
    scene.recorder.select(Some(copy.id.clone()));
    session.select(GENERATION, Selection::Sandbox(Some(copy.sandbox.clone())));
    let outcome = match connect(&mut session, &*scene.context().frontend).await {
        Ok(_connection) => apply::run(scene, copy, arguments).await,
        Err(problem) => Err(Problem::new(
            format!("Nothing was applied, because copy.check needs sandbox {}.", copy.sandbox),
            problem.fix(),
        )
        .quoting(&problem.cause())),
    };
    session.close().await;
    outcome
}

fn coloured(diff: &str) -> String {
    let line = |line: &str| match line.bytes().next() {
        Some(b'+') => format!("\x1b[32m{line}\x1b[0m\n"),
        Some(b'-') => format!("\x1b[31m{line}\x1b[0m\n"),
        Some(b'@') => format!("\x1b[36m{line}\x1b[0m\n"),
        Some(b' ') => format!("{line}\n"),
        _ => format!("\x1b[1m{line}\x1b[0m\n"),
    };
    diff.lines().map(line).collect()
}
