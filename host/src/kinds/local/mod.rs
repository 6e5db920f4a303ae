//! The built-in sandbox: the worker under bubblewrap. `docs/local.md` is its manual.
//!
//! A [`Policy`] says what the user wants, and a [`Layout`] what that means on this machine now.
//! Bubblewrap mounts what is granted. A [`Warden`] then seals what is protected, keeps it sealed,
//! and serves the proxy, for as long as the channel lives.

mod allow;
mod bubblewrap;
mod consents;
mod describe;
mod git_settings;
mod launch;
mod layout;
mod memory;
mod placeholder;
mod policy;
mod proxy;
mod sealer;
mod seals;
mod warden;

use std::cell::RefCell;
use std::rc::{Rc, Weak};

pub use allow::allow;
use consents::{Consent, Consents, Scope};
pub use describe::describe;
use layout::Layout;
use policy::{Policy, Unapproved};
pub use sealer::seal;
use warden::Warden;

use super::{Channel, Kind, Pending, Sandbox, Workplace};
use crate::host::Host;
use crate::link::{Briefing, RequestId, UserAnswer};
use crate::problem::{Problem, printable};
use crate::which::Which;

const ID: &str = "local";

pub struct Local;

impl Kind for Local {
    fn id(&self) -> &'static str {
        ID
    }

    fn syntax(&self) -> &'static str {
        ID
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        if name.is_empty() { Ok(()) } else { Err("there is only one built-in sandbox".into()) }
    }

    fn is_installed(&self, host: &Host) -> bool {
        bubblewrap::find(host).is_ok()
    }

    /// A mistake in the policy does not take it off the menu: choosing it names the mistake.
    fn list<'a>(&'a self, host: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async move {
            bubblewrap::try_out(host).await?;
            let layout = match Policy::load(host) {
                Ok(policy) => Layout::plan(host, &policy).await,
                Err(problem) => Err(problem),
            };
            match layout {
                Ok(layout) => Ok(vec![sandbox(host, &layout)]),
                Err(_) => Ok(vec![sandbox(host, &Layout::plan(host, &Policy::default()).await?)]),
            }
        })
    }

    /// The user is asked here, since opening has a deadline.
    fn find<'a>(&'a self, host: &'a Host, _: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            bubblewrap::find(host)?;
            for file in Policy::load(host)?.unapproved {
                seek_approval(host, file).await?;
            }
            Ok(Some(sandbox(host, &Layout::plan(host, &Policy::load(host)?).await?)))
        })
    }

    fn open<'a>(&'a self, host: &'a Host, _: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let policy = Policy::load(host)?;
            let layout = Layout::plan(host, &policy).await?;
            let warnings = [&policy.warnings[..], &layout.warnings[..]].concat();
            let (channel, inside) = launch::start(host, &policy, &layout).await?;
            if !warnings.is_empty() {
                host.user.warn(warnings.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"));
            }
            let warden = Warden::start(host, policy, layout, inside).await?;
            host.local.warden.replace(Rc::downgrade(&warden));
            Ok(warden.live_with(channel))
        })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        "Install bubblewrap.".into()
    }

    fn enforces_policy(&self) -> bool {
        true
    }

    fn how_to_run_as(&self, uid: u32) -> String {
        format!(
            "Start Pi as uid {uid}: in the built-in sandbox, even root has no power over other users' files."
        )
    }

    fn advice(&self, _: &Sandbox, said: &str) -> String {
        bubblewrap::advice(said).into()
    }
}

fn sandbox(host: &Host, layout: &Layout) -> Sandbox {
    let (which, mounts) = (Which::new(ID, ""), layout.shared_folders(host));
    Sandbox { which, status: "built-in".into(), mounts, workplace: Workplace::Mounted }
}

async fn seek_approval(host: &Host, file: Unapproved) -> Result<(), Problem> {
    let entries: String = file.entries.iter().map(|entry| format!("\n  {}", printable(entry))).collect();
    let (name, count) = (printable(&file.name), file.entries.len());
    let title = format!(
        "{name} would widen the sandbox's access:{entries}\nA sandbox could have written this file. Approve all {count}?"
    );
    if host.user.ask(title, &["No, go on without them", "Yes, until the file changes"]).await
        == UserAnswer::Picked(1)
    {
        Consents::of(host).for_project(&file.project).add(Consent::Policy(file.digest), Scope::Project)?;
    }
    Ok(())
}

/// What the built-in sandbox keeps for the length of Pi's session.
#[derive(Default)]
pub struct State {
    session: consents::Session,
    warden: RefCell<Weak<Warden>>,
}

impl State {
    fn warden(&self) -> Option<Rc<Warden>> {
        self.warden.borrow().upgrade()
    }

    pub fn briefing(&self, which: &Which) -> Option<Briefing> {
        self.warden().filter(|_| which.kind == ID).map(|warden| describe::briefing(&warden.policy))
    }

    /// The variable by which the proxy tells which call made a request.
    pub fn call_variable(&self, which: &Which, call: RequestId) -> Option<(String, String)> {
        (which.kind == ID).then(|| (proxy::CALL_VARIABLE.into(), call.to_string()))
    }

    /// Puts back any protection that the host's own work has dropped.
    pub fn before_call(&self, which: &Which) -> Result<(), Problem> {
        match self.warden() {
            _ if which.kind != ID => Ok(()),
            Some(warden) => warden.before_call(),
            None => Err(Problem::new("The built-in sandbox has just ended.", "Try again shortly.")),
        }
    }

    /// Tells the user of names that have come to match a deny rule.
    pub async fn inspect(&self) {
        if let Some(warden) = self.warden() {
            warden.inspect().await;
        }
    }
}
