//! The built-in sandbox on a system that cannot have it.

#[path = "name.rs"]
mod name;

use std::ffi::OsString;
use std::rc::Rc;

use pi_sbx_base::Problem;

use crate::kind::{Context, Kind, Nameless, Pending};
use crate::running::Channel;
use crate::sandbox::{Capabilities, Sandbox};

const USE_SBX: &str = "Use Docker's sbx: https://docs.docker.com/ai/sandboxes/";

fn refusal<T>() -> Result<T, Problem> {
    Err(Problem::new("The built-in sandbox works on Linux only.", USE_SBX).permanent())
}

pub fn run_mount_helper(_: &[OsString]) -> Result<(), Problem> {
    refusal()
}

pub struct Local;

impl Local {
    pub fn new(_: &Rc<Context>) -> Self {
        Self
    }
}

impl Kind for Local {
    fn id(&self) -> &'static str {
        name::ID
    }

    fn syntax(&self) -> &'static str {
        name::ID
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        name::check(name)
    }

    fn nameless(&self) -> Option<Nameless> {
        Some(name::NAMELESS)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_restorable: true, ..Capabilities::default() }
    }

    fn is_installed(&self) -> bool {
        false
    }

    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async { refusal() })
    }

    fn open<'a>(&'a self, _: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async { refusal() })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        USE_SBX.into()
    }

    fn advice(&self, _: &Sandbox, _: &str) -> String {
        USE_SBX.into()
    }
}
