//! Puts the library's parts together from the arguments and the environment.

use std::path::PathBuf;
use std::rc::Rc;
use std::{env, process};

use pi_sbx_base::environment::variable;
use pi_sbx_base::paths::expand_home;
use pi_sbx_base::{Frontend, Problem, Programs, Project, Unattended};
use pi_sbx_engine::Timings;
use pi_sbx_kinds::{Context, Kinds, SandboxId};

use crate::location::Location;
use crate::log;
use crate::wording::SLASH_COMMAND;

const REQUIRED_VARIABLE: &str = "PI_SBX_REQUIRED_SANDBOX";

pub struct Setup {
    pub kinds: Rc<Kinds>,
    pub timings: Timings,
    /// The working directory in the sandbox, if the user chose one.
    pub directory: Option<String>,
}

impl Setup {
    /// For the commands that only look. Their advice is for a user of Pi.
    pub fn unattended(location: Location) -> Result<Self, Problem> {
        Self::new(location, Rc::new(Unattended { command: SLASH_COMMAND }))
    }

    pub fn new(location: Location, frontend: Rc<dyn Frontend>) -> Result<Self, Problem> {
        let cwd = location.cwd.map_or_else(env::current_dir, Ok).map_err(|error| {
            Problem::new(
                format!("The working directory cannot be read ({error})."),
                "Change to a folder that exists.",
            )
        })?;
        let agent_dir = cwd.join(location.agent_dir.unwrap_or_else(default_agent_dir));
        let project = Project::new(cwd, agent_dir);
        log::start(&project)?;
        let timings: Timings = variable("PI_SBX_TIMINGS").unwrap_or_default().parse().map_err(|why| {
            Problem::new(
                format!("PI_SBX_TIMINGS is not valid: {why}."),
                "Unset it, or write it as search=120000,query=30000.",
            )
        })?;
        let programs = Programs::new(&project, timings.query);
        let own_name =
            || format!("cli-{}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S"), process::id());
        let context =
            Context::new(project, programs, frontend, location.audit_session.unwrap_or_else(own_name));
        Ok(Self { kinds: Rc::new(pi_sbx_kinds::all(&context)), timings, directory: location.sbx_cwd })
    }

    /// The sandbox that a command is for, if the user has named one in any way.
    pub fn named_sandbox(&self, option: Option<&str>) -> Result<Option<SandboxId>, Problem> {
        let named = option.map(String::from).or_else(name_from_environment);
        let Some(id) = named.map(|name| self.kinds.parse_sandboxed(&name)).transpose()? else {
            return self.kinds.named_or_default(None);
        };
        match variable(REQUIRED_VARIABLE) {
            Some(required) if self.kinds.parse(&required)? != id => Err(Problem::new(
                format!("{REQUIRED_VARIABLE} allows only sandbox {required}."),
                "Leave out --sbx.",
            )),
            _ => Ok(Some(id)),
        }
    }
}

/// The sandbox that the environment names. A launcher's requirement comes first, as it does in Pi.
pub fn name_from_environment() -> Option<String> {
    variable(REQUIRED_VARIABLE).or_else(|| variable("PI_SBX_SANDBOX"))
}

/// Pi's own default, for commands that run without Pi.
fn default_agent_dir() -> PathBuf {
    let folder = variable("PI_CODING_AGENT_DIR").unwrap_or("~/.pi/agent".into());
    expand_home(folder, &env::home_dir().unwrap_or_default())
}
