//! The subcommands of `/sbx` that the controller carries out.

use std::rc::Rc;

use super::forward::Forwards;
use crate::host::Host;
use crate::kinds::{self, DEFAULT_KIND, local};
use crate::link::{CommandName, FromController, Level, RequestId};
use crate::problem::Problem;
use crate::which::Which;

pub async fn run(
    host: &Host,
    forwards: &Rc<Forwards>,
    id: RequestId,
    name: CommandName,
    argument: &str,
) -> FromController {
    let outcome = match name {
        CommandName::CheckName => check_name(host, argument).map(|()| (String::new(), false)),
        CommandName::Policy => local::describe(host).await.map(|text| (text, false)),
        CommandName::Allow => local::allow(host, argument).await,
        CommandName::Forward => forwards.command(argument, &host.user).await.map(|text| (text, false)),
    };
    match outcome {
        Ok((text, restart)) => FromController::Outcome { id, level: Level::Info, text, restart },
        Err(problem) => {
            FromController::Outcome { id, level: Level::Warning, text: problem.to_string(), restart: false }
        }
    }
}

fn check_name(host: &Host, text: &str) -> Result<(), Problem> {
    let is_bare = Which::parse(text)?.kind == DEFAULT_KIND && !text.contains(':');
    if is_bare && kinds::by_id(DEFAULT_KIND).is_some_and(|kind| !kind.is_installed(host)) {
        let what = format!(
            "\"{text}\" is no command of `/sbx`, and as a sandbox's name it needs sbx, which was not found."
        );
        return Err(Problem::new(what, "`/sbx help` lists the commands, and `/sbx` the sandboxes."));
    }
    Ok(())
}
