//! Keeps a running sandbox to its policy: its seals and its proxy.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pi_sbx_protocol::path_rules::{Effect, Matcher};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpListener;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::consents::Consents;
use super::launch::Inside;
use super::layout::{Layout, globs};
use super::policy::Policy;
use super::proxy::{self, Callers, Gate, Outside, Rules};
use super::sealer::Seal;
use super::seals::{Round, Seals, seal_for};
use crate::host::Host;
use crate::kinds::Channel;
use crate::problem::{Problem, printable};
use crate::user::User;

/// How long a background job can have a protected file that the host replaced, or a new host socket.
const PATROL_TIME: Duration = Duration::from_secs(1);
const MAX_NAMED: usize = 40;

type Matches = BTreeMap<PathBuf, Match>;

struct Match {
    seal: Seal,
    /// Renaming a folder above it would take it out of its rule's reach.
    depends_on_folders: bool,
}

pub struct Warden {
    pub policy: Policy,
    pub layout: Arc<Layout>,
    pub gate: Rc<Gate>,
    seals: RefCell<Seals>,
    /// What matched the user's deny rules when last looked.
    matches: RefCell<Matches>,
    user: User,
    proxy: RefCell<Option<(TcpListener, Callers)>>,
}

impl Warden {
    /// Returns once all is sealed. The worker runs nothing before the channel is opened.
    pub async fn start(
        host: &Host,
        policy: Policy,
        layout: Layout,
        inside: Inside,
    ) -> Result<Rc<Self>, Problem> {
        let Inside { layers, listener, namespace, root } = inside;
        let listener = std::net::TcpListener::from(listener);
        let proxy = listener
            .set_nonblocking(true)
            .and_then(|()| Ok((TcpListener::from_std(listener)?, Callers::new(root.try_clone()?))))
            .map_err(|error| {
                Problem::new(format!("The sandbox's proxy could not start: {error}."), "Try again.")
            })?;
        let warden = Self {
            seals: Seals::new(&layout, layers, namespace, root)?.into(),
            gate: Rc::new(Gate::new(Rules::of(&policy), Consents::of(host), host.user.clone())),
            policy,
            layout: Arc::new(layout),
            matches: RefCell::default(),
            user: host.user.clone(),
            proxy: Some(proxy).into(),
        };
        warden.seal_matches().await?;
        warden.seals.borrow().cover_sockets(&warden.layout.sockets)?;
        Ok(Rc::new(warden))
    }

    /// Serves until the channel is dropped.
    pub fn live_with(self: Rc<Self>, channel: Channel) -> Channel {
        let ended = CancellationToken::new();
        let (listener, callers) = self.proxy.take().expect("a warden has one channel");
        let proxy = proxy::serve(listener, self.gate.clone(), Outside::of_host(), callers);
        spawn_local(ended.clone().run_until_cancelled_owned(async move {
            tokio::join!(proxy, patrol(&self));
        }));
        Channel {
            reader: Box::new(Tethered { reader: channel.reader, _ends: ended.drop_guard() }),
            ..channel
        }
    }

    pub fn before_call(&self) -> Result<(), Problem> {
        self.seals.borrow_mut().restore(Round::BeforeCall)
    }

    pub async fn inspect(&self) {
        match self.seal_matches().await {
            Ok(new) if new.is_empty() => {}
            Ok(new) => {
                let name = |path: &PathBuf| {
                    printable(&path.strip_prefix(&self.layout.workspace).unwrap_or(path).to_string_lossy())
                };
                let mut names: Vec<_> = new.iter().take(MAX_NAMED).map(name).collect();
                names.extend((new.len() > MAX_NAMED).then(|| format!("and {} more", new.len() - MAX_NAMED)));
                self.user.warn(format!(
                    "These files are new, and match a deny rule of the sandbox's policy:\n  {}\n\
                     A command could have read or written them until now. From now on they are protected.",
                    names.join("\n  ")
                ));
            }
            Err(problem) => {
                self.user.warn(format!("New files may have escaped the policy's deny rules. {problem}"))
            }
        }
    }

    /// Returns those that are new.
    async fn seal_matches(&self) -> Result<Vec<PathBuf>, Problem> {
        let layout = self.layout.clone();
        let now = if layout.own_denials.is_empty() {
            Matches::new()
        } else {
            spawn_blocking(move || matches(&layout)).await.expect("looking does not panic")?
        };
        let new: Vec<_> =
            now.keys().filter(|path| !self.matches.borrow().contains_key(*path)).cloned().collect();
        let mut seals = self.seals.borrow_mut();
        for path in &new {
            if now[path].depends_on_folders {
                seals.pin_way_to(path);
            }
            seals.add(path, now[path].seal);
        }
        seals.restore(Round::Whole)?;
        self.matches.replace(now);
        Ok(new)
    }
}

/// The names in the sandbox's reach that the user's deny rules match now.
fn matches(layout: &Layout) -> Result<Matches, Problem> {
    let (globs, names): (Vec<&Matcher>, Vec<_>) =
        layout.own_denials.iter().partition(|each| each.rule.glob.is_some());
    let mut found: Vec<_> =
        names.iter().map(|each| (each.rule.base.as_path().to_owned(), &each.rule)).collect();
    found.retain(|(path, _)| path.symlink_metadata().is_ok());
    let mut roots: Vec<_> = layout.grants.iter().map(|grant| &grant.path).collect();
    roots.sort();
    roots.dedup_by(|inner, outer| inner.starts_with(outer));
    for root in roots {
        found
            .extend(globs::expand(root, &globs)?.into_iter().map(|(path, index)| (path, &globs[index].rule)));
    }
    let mut matches = Matches::new();
    for (path, rule) in found {
        let mut grants = layout.grants.iter().filter(|grant| path.starts_with(&grant.path));
        if grants.any(|grant| grant.writable || rule.effect == Effect::DenyRead) {
            let found =
                matches.entry(path).or_insert(Match { seal: Seal::Pinned, depends_on_folders: false });
            found.seal = seal_for(rule.effect).max(found.seal);
            found.depends_on_folders |=
                rule.glob.as_ref().is_some_and(|glob| glob.trim_start_matches("**/").contains('/'));
        }
    }
    Ok(matches)
}

async fn patrol(warden: &Warden) {
    let mut has_warned = false;
    loop {
        sleep(PATROL_TIME).await;
        let mut seals = warden.seals.borrow_mut();
        let outcome = seals.restore(Round::Patrol).and_then(|()| seals.cover_sockets(&warden.layout.sockets));
        if let Err(problem) = outcome
            && !std::mem::replace(&mut has_warned, true)
        {
            warden.user.warn(problem.to_string());
        }
    }
}

struct Tethered {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    _ends: DropGuard,
}

impl AsyncRead for Tethered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}
