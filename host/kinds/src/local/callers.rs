//! Finds out about the proxy's clients: whether one is still there, and which call's command it belongs to.
//!
//! The sandbox's `/proc` leads from the port to a process, and from there up to the variable that
//! each command is started with. A process can lie about that, and so pass for another command of
//! the same sandbox: in a note, in a question, and for an answer that holds while that command runs.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::iter;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::CallId;
use pi_sbx_base::files::read_bounded;
use pi_sbx_proxy::Client;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::inside::name_of;

pub const CALL_VARIABLE: &str = "PI_SBX_CALL";
const LOOKUP_TIME: Duration = Duration::from_secs(3);
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TABLE_BYTES: u64 = 64 << 20;
const MAX_DESCRIPTORS: usize = 100_000;
const MAX_ANCESTORS: usize = 64;

/// The inode of each client's socket, by its port. That of a socket which no process holds is 0.
type Sockets = HashMap<u16, u64>;

pub struct Callers {
    root: Arc<OwnedFd>,
    proxy_port: u16,
    sockets: SharedLookup<Sockets>,
    calls: SharedLookup<HashMap<u16, CallId>>,
}

/// The last result of a lookup that covers all clients, so that hundreds of them need only a few.
type SharedLookup<T> = Mutex<Option<(Instant, Option<T>)>>;

impl Callers {
    /// `root` is the sandbox's root directory.
    pub fn new(root: OwnedFd, proxy_port: u16) -> Rc<Self> {
        Rc::new(Self { root: root.into(), proxy_port, sockets: Mutex::default(), calls: Mutex::default() })
    }

    /// The client that has just connected from this port.
    pub fn client(self: &Rc<Self>, port: u16) -> impl Client + use<> {
        Caller { all: self.clone(), port, connected: Instant::now(), call: Cell::new(None) }
    }

    /// A port's entry in a lookup that began after `since`. The outer `None` means that the lookup failed.
    async fn look_up<V: Copy + Send + 'static>(
        &self,
        shared: &SharedLookup<HashMap<u16, V>>,
        lookup: fn(&Path, u16) -> Option<HashMap<u16, V>>,
        port: u16,
        since: Instant,
    ) -> Option<Option<V>> {
        let mut last = shared.lock().await;
        if last.as_ref().is_none_or(|(began, _)| *began < since) {
            let (root, proxy_port, began) = (self.root.clone(), self.proxy_port, Instant::now());
            let proc = move || name_of(&root).join("proc");
            let found = timeout(LOOKUP_TIME, spawn_blocking(move || lookup(&proc(), proxy_port))).await;
            *last = Some((began, found.ok().and_then(Result::ok).flatten()));
        }
        Some(last.as_ref()?.1.as_ref()?.get(&port).copied())
    }
}

struct Caller {
    all: Rc<Callers>,
    port: u16,
    connected: Instant,
    call: Cell<Option<CallId>>,
}

/// Each lookup is made a second time if it lacks the port: the kernel can skip a row of a table that
/// changes while it is read.
impl Client for Caller {
    fn find_call(&self) -> LocalBoxFuture<'_, Option<CallId>> {
        Box::pin(async {
            let find = |since| self.all.look_up(&self.all.calls, calls, self.port, since);
            if self.call.get().is_none() {
                self.call.set(match find(self.connected).await? {
                    None => find(Instant::now()).await?,
                    call => call,
                });
            }
            self.call.get()
        })
    }

    fn has_left(&self, since: Instant) -> LocalBoxFuture<'_, bool> {
        Box::pin(async move {
            let find = |since| self.all.look_up(&self.all.sockets, sockets, self.port, since);
            let inode = match find(since.max(self.connected)).await {
                Some(None) => find(Instant::now()).await,
                found => found,
            };
            matches!(inode, Some(None | Some(0)))
        })
    }
}

/// The sockets that are connected to the proxy. Tables that lack the proxy's own tell nothing.
fn sockets(proc: &Path, proxy_port: u16) -> Option<Sockets> {
    let port = |address: &str| u16::from_str_radix(address.rsplit_once(':')?.1, 16).ok();
    let parse = |row: String| {
        let fields: Vec<_> = row.split_ascii_whitespace().collect();
        let inode: u64 = fields.get(9)?.parse().ok()?;
        Some((port(fields[1])?, port(fields[2])?, inode))
    };
    let tables =
        ["1/net/tcp", "1/net/tcp6"].into_iter().filter_map(|table| File::open(proc.join(table)).ok());
    let rows =
        tables.flat_map(|table| BufReader::new(table.take(MAX_TABLE_BYTES)).lines().map_while(Result::ok));
    let (mut sockets, mut has_proxy) = (Sockets::new(), false);
    for (local, remote, inode) in rows.filter_map(parse) {
        has_proxy |= local == proxy_port;
        if remote == proxy_port {
            let known = sockets.entry(local).or_default();
            *known = inode.max(*known);
        }
    }
    has_proxy.then_some(sockets)
}

/// The call of each client, by its port.
fn calls(proc: &Path, proxy_port: u16) -> Option<HashMap<u16, CallId>> {
    let held = sockets(proc, proxy_port)?.into_iter().filter(|(_, inode)| *inode != 0);
    let mut ports: HashMap<PathBuf, u16> =
        held.map(|(port, inode)| (format!("socket:[{inode}]").into(), port)).collect();
    let children =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let descriptors = children(proc.into()).flat_map(|process| children(process.join("fd")));
    let (mut calls, mut by_process) = (HashMap::new(), HashMap::new());
    for descriptor in descriptors.take(MAX_DESCRIPTORS) {
        if ports.is_empty() {
            break;
        }
        let Some(port) = descriptor.read_link().ok().and_then(|socket| ports.remove(&socket)) else {
            continue;
        };
        let holder = descriptor.parent()?.parent()?.to_owned();
        let call = by_process.entry(holder).or_insert_with_key(|holder| {
            let family =
                iter::successors(Some(holder.clone()), |process| Some(proc.join(parent_id(process)?)));
            family.take(MAX_ANCESTORS).find_map(|process| call_of(&process))
        });
        calls.extend(call.map(|call| (port, call)));
    }
    Some(calls)
}

fn parent_id(process: &Path) -> Option<String> {
    let status = read(&process.join("status"));
    let id: u32 = status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?;
    Some(id.to_string())
}

fn call_of(process: &Path) -> Option<CallId> {
    let environment = read(&process.join("environ"));
    environment
        .split('\0')
        .find_map(|entry| entry.strip_prefix(CALL_VARIABLE)?.strip_prefix('=')?.parse().ok())
}

/// A file's text, which is empty for a process that has ended.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&read_bounded(path, MAX_FILE_BYTES).unwrap_or_default()).into_owned()
}
