//! Docker's `sbx`. Only `ls`, `exec`, `version` and `policy` are ever run: sandboxes and the daemon are the user's.

mod cli;
mod executable;
mod host_access;
mod listing;
mod network;
mod refusals;
mod running;
mod windows;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use cli::Cli;
use executable::CACHE_VARIABLE;
use futures_util::future::LocalBoxFuture;
pub use listing::parse_listing;
use listing::{ListingError, Row, Workspace};
use pi_sbx_base::Problem;
use pi_sbx_base::text::shell_word;
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::Mount;
use running::RunningSbx;
use tokio::sync::Mutex;
use windows::Translations;

use crate::kind::{Context, DomainPolicy, HostAccess, Kind, Pending, Step};
use crate::running::{Channel, FarEnd, RejectIfPresent};
use crate::sandbox::{Capabilities, Sandbox};

const OLDEST_VERSION: (u32, u32) = (0, 48);
/// Where a sandbox in clone mode has the host's folder.
const CLONE_SOURCE: &str = "/run/sandbox/source";
/// How long a stopped sandbox has to boot and start its worker.
const BOOT_TIME: Duration = Duration::from_secs(60);

pub struct Sbx {
    cli: Rc<Cli>,
    /// Locked for a whole listing, so that a slow daemon never gets two at once.
    translations: Mutex<Translations>,
}

impl Sbx {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { cli: Cli::new(context), translations: Mutex::default() }
    }

    async fn describe(&self, row: Row, translations: &mut Translations) -> Result<Sandbox, Problem> {
        let mut sandbox = self.sandbox(&row.name, &row.status);
        for Workspace { host, sandbox: target, writable } in row.workspaces {
            let paths = if self.cli.executable()?.is_for_windows() {
                windows::host_path(&self.cli.context.programs, translations, &host)
                    .await?
                    .zip(windows::sandbox_path(&host))
            } else {
                host.starts_with('/').then(|| (PathBuf::from(&host), host))
            };
            if let Some((host, usual_target)) = paths {
                sandbox.mounts.push(Mount::new(
                    host,
                    SandboxPath::new(target.unwrap_or(usual_target)),
                    writable,
                ));
            }
        }
        sandbox.works_on_copy = sandbox.mounts.iter().any(|mount| mount.guest.as_path() == CLONE_SOURCE);
        sandbox.is_asleep = row.status != "running";
        if row.status == "stopped" {
            sandbox.capabilities.start_time = BOOT_TIME;
        }
        Ok(sandbox)
    }

    async fn version(&self) -> Result<String, Problem> {
        let output = self.cli.query(&["version"]).await?;
        let output = String::from_utf8_lossy(&output);
        let numbered = output.split_whitespace().find_map(|word| {
            let mut numbers = word.strip_prefix('v')?.split('.').map(str::parse::<u32>);
            Some((word, (numbers.next()?.ok()?, numbers.next()?.ok()?)))
        });
        match numbered {
            Some((word, number)) if number >= OLDEST_VERSION => Ok(word.into()),
            Some((word, _)) => Err(too_old(&format!("sbx {word}"))),
            None => {
                Err(Problem::new("`sbx version` printed no version.", "Check that this is Docker's sbx.")
                    .quoting(&output))
            }
        }
    }
}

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

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_restorable: true, ..Capabilities::default() }
    }

    fn is_installed(&self) -> bool {
        self.cli.executable().is_ok()
    }

    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        Box::pin(async move {
            let mut translations = self.translations.lock().await;
            let output = self.cli.query(&["ls", "--json"]).await?;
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
                sandboxes.push(self.describe(row, &mut translations).await?);
            }
            Ok(sandboxes)
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let name = &sandbox.id.name;
            let clone_mode = Problem::new(
                format!("Sandbox {name} is in clone mode, so it works on a copy and not on this folder."),
                "Use a sandbox that was created without clone mode, or work on a private copy with --sbx-copy.",
            );
            let reject = RejectIfPresent { folder: CLONE_SOURCE, problem: clone_mode };
            let mut command = self.cli.executable()?.command();
            let channel = self.cli.client.open(
                command.args(["exec", "-i", name, "sh", "-s"]),
                FarEnd::Shell { reject: sandbox.copy.is_none().then_some(reject), has_readers: false },
            )?;
            Ok(Channel { running: Box::new(RunningSbx::new(&self.cli, name, channel.running)), ..channel })
        })
    }

    fn check_tool(&self) -> LocalBoxFuture<'_, Vec<Step>> {
        Box::pin(async move {
            let sbx = match self.cli.executable() {
                Ok(sbx) => sbx,
                Err(problem) => return vec![("executable", Err(problem))],
            };
            let mut steps =
                vec![("executable", Ok(sbx.path.display().to_string())), ("version", self.version().await)];
            if steps.iter().all(|(_, found)| found.is_ok()) {
                steps.push(("sign-in", self.list().await.map(|_| "sbx lists its sandboxes".into())));
            }
            steps
        })
    }

    fn domain_policy(&self) -> Option<&dyn DomainPolicy> {
        Some(&*self.cli)
    }

    fn is_on_this_machine(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { true })
    }

    fn host_access(&self) -> Vec<HostAccess> {
        host_access::all()
            .map(|access| HostAccess { fix: self.cli.with_command_name(&access.fix), ..access })
            .into()
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "On the host, make that folder your own and not uid {uid}'s, or give your user write access to it."
        )
    }

    fn how_to_create(&self, name: Option<&str>) -> String {
        let name = name.map(|name| format!("--name {name} ")).unwrap_or_default();
        let folder = shell_word(&self.cli.context.project.cwd.to_string_lossy());
        match self.cli.found.get() {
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

    fn advice(&self, sandbox: &Sandbox, stderr: &str) -> String {
        let check = || format!("Check the sandbox with `sbx exec {} true`.", sandbox.id.name);
        self.cli.with_command_name(&self.cli.client.known_fix(stderr).unwrap_or_else(check))
    }
}

fn too_old(subject: &str) -> Problem {
    let (major, minor) = OLDEST_VERSION;
    Problem::new(format!("{subject} is too old: pi-sbx needs sbx {major}.{minor} or later."), "Upgrade sbx.")
        .permanent()
}
