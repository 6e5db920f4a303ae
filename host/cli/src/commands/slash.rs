//! Runs a subcommand that the user has typed in Pi.

use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_engine::{Recorder, Session};
use pi_sbx_history::Direction;
use pi_sbx_kinds::Kinds;

use super::history::{apply, copies, diff, undo};
use super::parse::{parse, parse_quoted, parse_with_operand};
use super::scene::{Outcome, Scene};
use super::{allow, default, forward, log, offer, policy, revoke, summary};
use crate::link::CommandName;

/// `line` is what the user typed after the subcommand's name. The future does not hold the connection,
/// which an open dialog would otherwise keep alive.
pub fn run(
    kinds: &Rc<Kinds>,
    session: &Session,
    recorder: &Rc<Recorder>,
    name: CommandName,
    line: String,
) -> impl Future<Output = Result<Outcome, Problem>> + use<> {
    let scene = Scene {
        kinds: kinds.clone(),
        selected: session.selected().cloned(),
        host_ports: Some(session.host_ports()),
        recorder: recorder.clone(),
    };
    let (connection, forwards) = (session.connection(), session.forwards());
    let enforced = connection.as_ref().filter(|_| matches!(name, CommandName::Policy));
    let in_force = enforced
        .and_then(|connection| Some(policy::in_force(&kinds.context, connection.running.enforced_policy()?)));
    async move {
        match name {
            CommandName::Allow => allow::run(&scene, parse_with_operand(&line, &allow::usage(&scene))?).await,
            CommandName::Revoke => {
                revoke::run(&scene, parse_with_operand(&line, &revoke::usage(&scene))?).await
            }
            CommandName::Default => default::run(&scene, parse_with_operand(&line, &default::usage(&scene))?),
            CommandName::Offer => offer::run(&scene).await,
            CommandName::Forward => forward::run(&forwards, &line).await.map(Into::into),
            CommandName::Log => log::run(&scene, parse(line.split_whitespace(), "Use `/sbx log [--json]`.")?)
                .await
                .map(Into::into),
            CommandName::Diff => {
                diff::run(&scene, parse_quoted(&line, "Use `/sbx diff [TURNS] [PATH…]`.")?).await
            }
            CommandName::Undo => {
                undo::run(&scene, Direction::Undo, parse_quoted(&line, "Use `/sbx undo [TURNS]`.")?).await
            }
            CommandName::Redo => {
                undo::run(&scene, Direction::Redo, parse_quoted(&line, "Use `/sbx redo [TURNS]`.")?).await
            }
            CommandName::Copy => copies::switch(&scene, &line).await,
            CommandName::Copies => copies::list(&scene, parse_quoted(&line, "Use `/sbx copies`.")?).await,
            CommandName::Apply => {
                let mut arguments: apply::Arguments = parse_quoted(&line, "Use `/sbx apply [PATH…]`.")?;
                apply::run(&scene, arguments.choose_copy(&scene).await?, arguments).await
            }
            CommandName::Discard => {
                copies::discard(&scene, parse_quoted(&line, "Use `/sbx discard`.")?).await
            }
            CommandName::Travel => undo::offer(&scene, &line).await,
            CommandName::Checkpoint => {
                scene.recorder.before_host_call().await;
                Ok(Outcome::default())
            }
            CommandName::TaskDiff => diff::for_task(&scene).await,
            CommandName::Changed => copies::summary(&scene).await,
            CommandName::Summary => Ok(summary::of(&scene.context().audit).into()),
            CommandName::Policy if !line.is_empty() => {
                Err(Problem::new("`/sbx policy` takes no argument.", "`/sbx help` lists the commands."))
            }
            CommandName::Policy => match in_force {
                Some(text) => Ok(text.into()),
                None => policy::run(&scene).await.map(Into::into),
            },
        }
    }
}
