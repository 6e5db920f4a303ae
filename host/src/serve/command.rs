//! The subcommands of `/sbx` that the controller carries out.

use std::rc::Rc;

use super::forward::Forwards;
use crate::host::Host;
use crate::kinds::local;
use crate::link::{CommandName, FromController, Level, RequestId};
use crate::which::Which;

pub async fn run(
    host: &Host,
    forwards: &Rc<Forwards>,
    id: RequestId,
    name: CommandName,
    argument: &str,
) -> FromController {
    let outcome = match name {
        CommandName::CheckName => Which::parse(argument).map(|which| (which.to_string(), false)),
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
