//! The built-in sandbox on a system that cannot have it.

use super::{Channel, Kind, Pending, Sandbox};
use crate::host::Host;
use crate::link::{Briefing, RequestId};
use crate::problem::Problem;
use crate::which::Which;

const USE_SBX: &str = "Use Docker's sbx: https://docs.docker.com/ai/sandboxes/";

fn refusal<T>() -> Result<T, Problem> {
    Err(Problem::new("The built-in sandbox works on Linux only.", USE_SBX).lasting())
}

pub struct Local;

impl Kind for Local {
    fn id(&self) -> &'static str {
        "local"
    }

    fn syntax(&self) -> &'static str {
        self.id()
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        name.is_empty().then_some(()).ok_or("there is only one built-in sandbox".into())
    }

    fn is_installed(&self, _: &Host) -> bool {
        false
    }

    fn list<'a>(&'a self, _: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async { refusal() })
    }

    fn open<'a>(&'a self, _: &'a Host, _: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async { refusal() })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        USE_SBX.into()
    }

    fn advice(&self, _: &Sandbox, _: &str) -> String {
        USE_SBX.into()
    }
}

#[derive(Default)]
pub struct State;

impl State {
    pub fn briefing(&self, _: &Which) -> Option<Briefing> {
        None
    }

    pub fn call_variable(&self, _: &Which, _: RequestId) -> Option<(String, String)> {
        None
    }

    pub fn before_call(&self, _: &Which) -> Result<(), Problem> {
        Ok(())
    }

    pub async fn inspect(&self) {}
}

pub async fn describe(_: &Host) -> Result<String, Problem> {
    refusal()
}

pub async fn allow(_: &Host, _: &str) -> Result<(String, bool), Problem> {
    refusal()
}
