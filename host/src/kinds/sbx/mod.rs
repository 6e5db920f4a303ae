//! Docker's `sbx`. Only `ls`, `exec` and `version` are ever run: sandboxes and the daemon are the user's.

mod executable;
mod listing;
mod openings;
mod windows;

use std::path::PathBuf;

use executable::{CACHE_VARIABLE, Executable};
use futures_util::future::LocalBoxFuture;
pub use listing::{ListingError, Row, Workspace, parse_listing};
use pi_sbx_protocol::SandboxPath;
use tokio::sync::Mutex;

use super::tool::Tool;
use super::{Channel, FarEnd, Finding, Kind, Opening, Pending, Sandbox, Unfit, Workplace};
use crate::bootstrap::shell_word;
use crate::host::Host;
use crate::mounts::Mount;
use crate::problem::Problem;
use crate::process::{QueryError, query};
use crate::which::Which;

const OLDEST_VERSION: (u32, u32) = (0, 48);
/// Where a sandbox in clone mode has the host's folder.
const CLONE_SOURCE: &str = "/run/sandbox/source";
const SIGN_IN: &str = "Sign in with `sbx login`.";
const SBX: Tool = Tool {
    name: "sbx",
    fixes: &[
        ("Not authenticated", SIGN_IN),
        ("401 Unauthorized", SIGN_IN),
        ("not signed in to Docker", SIGN_IN),
        ("network policy has not been initialized", "Choose sbx's network policy with `sbx policy init`."),
        ("ensure daemon:", "The sbx daemon is not working. Check it with `sbx diagnose`."),
        (
            "failed to start sandbox:",
            "sbx could not start the sandbox. Check it with `sbx diagnose`, or recreate it.",
        ),
    ],
};
/// A slow daemon is not helped by the menu's listing on top of a background one.
static LISTING: Mutex<()> = Mutex::const_new(());

pub struct Sbx;

impl Kind for Sbx {
    fn id(&self) -> &'static str {
        "sbx"
    }

    fn syntax(&self) -> &'static str {
        "an sbx name"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if listing::is_name(name) {
            return Ok(());
        }
        Err("an sbx name has only letters, digits, \"-\", \"_\", \"+\" and \".\", and starts with no \"-\""
            .into())
    }

    fn is_installed(&self, host: &Host) -> bool {
        Executable::choose(host).is_ok()
    }

    fn list<'a>(&'a self, host: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async move {
            let sbx = Executable::choose(host)?;
            let _turn = LISTING.lock().await;
            let output = query(sbx.command().args(["ls", "--json"])).await.map_err(|error| {
                let problem = SBX.failure("ls", &error).with_timeout(matches!(error, QueryError::TimedOut));
                let fix = with_command_name(&problem.fix());
                problem.with_fix(fix)
            })?;
            let rows = parse_listing(&output).map_err(|error| match error {
                ListingError::OldFormat => too_old("This sbx"),
                ListingError::NotAList => Problem::new(
                    "`sbx ls --json` did not print a list of sandboxes.",
                    "Run it yourself to see why, and check PI_SBX_EXECUTABLE if you have set it.",
                )
                .quoting(&String::from_utf8_lossy(&output)),
            })?;
            let mut sandboxes = Vec::new();
            for row in rows {
                let mounts = mounts_of(&sbx, row.workspaces).await?;
                let which = Which::new(self.id(), row.name);
                sandboxes.push(Sandbox { which, status: row.status, mounts, workplace: Workplace::Mounted });
            }
            Ok(sandboxes)
        })
    }

    fn open<'a>(&'a self, host: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let name = &sandbox.which.name;
            let clone_mode = Problem::new(
                format!("Sandbox {name} is in clone mode, so it works on a copy and not on this folder."),
                "Use a sandbox that was created without clone mode.",
            );
            let unfit = Unfit { folder: CLONE_SOURCE, problem: clone_mode };
            let mut command = Executable::choose(host)?.command();
            Channel::through(
                command.args(["exec", "-i", name, "sh", "-s"]),
                FarEnd::Shell { unfit: Some(unfit) },
            )
        })
    }

    fn examine<'a>(&'a self, host: &'a Host) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async move {
            let sbx = match Executable::choose(host) {
                Ok(sbx) => sbx,
                Err(problem) => return vec![("executable", Err(problem))],
            };
            let mut findings =
                vec![("executable", Ok(sbx.path.display().to_string())), ("version", version(&sbx).await)];
            if findings.iter().all(|(_, found)| found.is_ok()) {
                findings.push(("sign-in", self.list(host).await.map(|_| "sbx lists its sandboxes".into())));
            }
            findings
        })
    }

    fn openings(&self) -> Vec<Opening> {
        openings::all().map(|opening| Opening { fix: with_command_name(&opening.fix), ..opening }).into()
    }

    fn works_on_copy(&self, sandbox: &Sandbox) -> bool {
        sandbox.mounts.iter().any(|mount| mount.sandbox.as_path() == CLONE_SOURCE)
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "On the host, make that folder your own and not uid {uid}'s, or give your user write access to it."
        )
    }

    fn how_to_create(&self, host: &Host, name: Option<&str>) -> String {
        let name = name.map(|name| format!("--name {name} ")).unwrap_or_default();
        let folder = shell_word(&host.cwd.to_string_lossy());
        match Executable::chosen() {
            Some(sbx) if sbx.is_for_windows() => {
                format!("Create it with: sbx.exe create {name}shell \"$(wslpath -w {folder})\"")
            }
            // The setting counts only when a sandbox is created.
            Some(sbx) if sbx.needs_cache_off() => {
                format!("Create it with: {CACHE_VARIABLE}=0 sbx create {name}shell {folder}")
            }
            _ => format!("Create it with: sbx create {name}shell {folder}"),
        }
    }

    fn advice(&self, sandbox: &Sandbox, said: &str) -> String {
        let check = || format!("Check the sandbox with `sbx exec {} true`.", sandbox.which.name);
        with_command_name(&SBX.known_fix(said).unwrap_or_else(check))
    }
}

/// In WSL, Windows's sbx is not found without its ending.
fn with_command_name(advice: &str) -> String {
    let is_for_windows = Executable::chosen().is_some_and(Executable::is_for_windows);
    if is_for_windows { advice.replace("`sbx ", "`sbx.exe ") } else { advice.into() }
}

async fn mounts_of(sbx: &Executable, workspaces: Vec<Workspace>) -> Result<Vec<Mount>, Problem> {
    let mut mounts = Vec::new();
    for Workspace { host, sandbox, writable } in workspaces {
        let paths = if sbx.is_for_windows() {
            windows::host_path(&host).await?.zip(windows::sandbox_path(&host))
        } else {
            host.starts_with('/').then(|| (PathBuf::from(&host), host))
        };
        if let Some((host, usual_place)) = paths {
            mounts.push(Mount::new(host, SandboxPath::new(sandbox.unwrap_or(usual_place)), writable));
        }
    }
    Ok(mounts)
}

async fn version(sbx: &Executable) -> Result<String, Problem> {
    let output = query(sbx.command().arg("version")).await.map_err(|error| SBX.failure("version", &error))?;
    let output = String::from_utf8_lossy(&output);
    let numbered = output.split_whitespace().find_map(|word| {
        let mut numbers = word.strip_prefix('v')?.split('.').map(str::parse::<u32>);
        Some((word, (numbers.next()?.ok()?, numbers.next()?.ok()?)))
    });
    match numbered {
        Some((word, number)) if number >= OLDEST_VERSION => Ok(word.into()),
        Some((word, _)) => Err(too_old(&format!("sbx {word}"))),
        None => Err(Problem::new("`sbx version` printed no version.", "Check that this is Docker's sbx.")
            .quoting(&output)),
    }
}

fn too_old(subject: &str) -> Problem {
    let (major, minor) = OLDEST_VERSION;
    Problem::new(format!("{subject} is too old: pi-sbx needs sbx {major}.{minor} or later."), "Upgrade sbx.")
        .lasting()
}
