//! The subcommands of `/sbx` that the controller carries out.

mod allow;
mod forward;
mod parse;
mod policy;

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use pi_sbx_base::Problem;
use pi_sbx_engine::Session;
use pi_sbx_kinds::Kinds;

use crate::link::CommandName;

pub struct Outcome {
    pub text: String,
    /// Whether it takes effect only once the sandbox in use is selected again.
    pub restart: bool,
}

/// `line` is what the user typed after the subcommand's name. The future does not hold the connection,
/// which an open dialog would otherwise keep alive.
pub fn run(
    kinds: &Rc<Kinds>,
    session: &Session,
    name: CommandName,
    line: String,
) -> LocalBoxFuture<'static, Result<Outcome, Problem>> {
    let (context, connection) = (kinds.context.clone(), session.connection());
    let enforced = connection.as_ref().and_then(|connection| connection.running.enforced_policy());
    let only_text = |text| Outcome { text, restart: false };
    match name {
        CommandName::Forward => {
            let forwards = session.forwards();
            async move { forward::run(&forwards, &line).await.map(only_text) }.boxed_local()
        }
        CommandName::Policy | CommandName::Allow if kinds.enforcing_policy().is_none() => {
            let fix = "Use Docker's sbx: https://docs.docker.com/ai/sandboxes/";
            async move { Err(Problem::new("The built-in sandbox works on Linux only.", fix)) }.boxed_local()
        }
        CommandName::Policy if !line.is_empty() => {
            async { Err(Problem::new("`/sbx policy` takes no argument.", "`/sbx help` lists the commands.")) }
                .boxed_local()
        }
        CommandName::Policy => {
            let kind = kinds.enforcing_policy().map_or("", |kind| kind.id());
            let in_force = enforced.map(|enforced| policy::in_force(&context, enforced));
            async move {
                match in_force {
                    Some(text) => Ok(only_text(text)),
                    None => policy::preview(&context, kind).await.map(only_text),
                }
            }
            .boxed_local()
        }
        CommandName::Allow => {
            // One that is still starting may have been planned without the path.
            let is_enforced =
                session.selected().is_some_and(|id| kinds.of(id).capabilities().enforces_policy);
            async move {
                allow::run(&context, &line, is_enforced)
                    .await
                    .map(|(text, restart)| Outcome { text, restart })
            }
            .boxed_local()
        }
    }
}
