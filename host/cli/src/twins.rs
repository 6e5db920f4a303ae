//! Runs the command line's twins of `/sbx`'s subcommands.

use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_engine::{Recorder, RecorderOptions, project_root};
use pi_sbx_kinds::{Discovery, HOST_WORDS};

use crate::arguments::{Twin, Which};
use crate::commands::{Scene, allow, default, log, policy, revoke};
use crate::location::Location;
use crate::setup::{Setup, name_from_environment};
use crate::shell_frontend::{ShellFrontend, Warnings};
use crate::stdout::print;
use crate::terminal::Terminal;

pub async fn run(twin: Twin) -> Result<(), Problem> {
    let frontend = Rc::new(ShellFrontend::new(Terminal::open(), Warnings::OnStderr));
    let setup = Setup::new(Location::default(), frontend)?;
    let recorder = Recorder::new(
        setup.kinds.clone(),
        project_root(&setup.kinds.context.project),
        RecorderOptions::default(),
    );
    let scene = |selected| Scene {
        kinds: setup.kinds.clone(),
        selected,
        host_ports: None,
        recorder: recorder.clone(),
    };
    let scene_for = async |Which { sbx }| {
        // As in Pi's host mode, the rules are then the built-in sandbox's.
        if sbx.is_none() && name_from_environment().is_some_and(|name| HOST_WORDS.contains(&name.as_str())) {
            return Ok(scene(None));
        }
        match setup.named_sandbox(sbx.as_deref())? {
            None if setup.kinds.default_kind().is_installed() => {
                match setup.kinds.discover(None, false).await {
                    Discovery::Found(sandbox) => Ok(scene(Some(sandbox.id))),
                    Discovery::Absent(problem) if !problem.is_timeout => Ok(scene(None)),
                    Discovery::Absent(problem) | Discovery::Failed(problem) => {
                        let fix = format!("{} Or name the sandbox with --sbx.", problem.fix());
                        Err(problem.with_fix(fix))
                    }
                }
            }
            named => Ok(scene(named)),
        }
    };
    print(match twin {
        Twin::Policy(which) => policy::run(&scene_for(which).await?).await?,
        Twin::Allow { arguments, which } => allow::run(&scene_for(which).await?, arguments).await?.text,
        Twin::Revoke { arguments, which } => revoke::run(&scene_for(which).await?, arguments).await?.text,
        Twin::Default(arguments) => default::run(&scene(None), arguments)?.text,
        Twin::Log(arguments) => log::run(&scene(None), arguments).await?,
    });
    Ok(())
}
