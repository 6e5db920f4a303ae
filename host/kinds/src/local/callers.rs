//! Finds the call whose command made a connection, so that a refusal is explained in that call's result.
//!
//! The sandbox's `/proc` leads from the port to a process, and from there up to the variable that
//! each command is started with. A process can lie about that, and misdirect only a note.

use std::fs;
use std::iter;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pi_sbx_base::CallId;
use pi_sbx_base::files::read_bounded;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

pub const CALL_VARIABLE: &str = "PI_SBX_CALL";
const LOOKUP_TIME: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DESCRIPTORS: usize = 100_000;
const MAX_ANCESTORS: usize = 64;

#[derive(Clone)]
pub struct Callers {
    root: Arc<OwnedFd>,
}

impl Callers {
    /// `root` is the sandbox's root directory.
    pub fn new(root: OwnedFd) -> Self {
        Self { root: root.into() }
    }

    /// The call of the client with this source port, which must still be connected.
    pub async fn find(self, port: u16) -> Option<CallId> {
        let root = self.root;
        let lookup = spawn_blocking(move || {
            let proc = PathBuf::from(format!("/proc/self/fd/{}/proc", root.as_raw_fd()));
            let client = holder(&proc, &sockets_on(&proc, port))?;
            let family = iter::successors(Some(client), |process| Some(proc.join(parent_id(process)?)));
            family.take(MAX_ANCESTORS).find_map(|process| call_of(&process))
        });
        timeout(LOOKUP_TIME, lookup).await.ok()?.ok()?
    }
}

/// The sockets on a port, as the symlinks in a process's `fd` name them.
fn sockets_on(proc: &Path, port: u16) -> Vec<PathBuf> {
    let tables = ["1/net/tcp", "1/net/tcp6"].map(|table| read(&proc.join(table))).concat();
    let socket = |row: &str| {
        let fields: Vec<_> = row.split_ascii_whitespace().collect();
        let inode = fields.get(9)?;
        fields[1].ends_with(&format!(":{port:04X}")).then(|| format!("socket:[{inode}]").into())
    };
    tables.lines().filter_map(socket).collect()
}

fn holder(proc: &Path, sockets: &[PathBuf]) -> Option<PathBuf> {
    let children =
        |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let descriptors = children(proc.into()).flat_map(|process| children(process.join("fd")));
    let held = descriptors
        .take(MAX_DESCRIPTORS)
        .find(|descriptor| descriptor.read_link().is_ok_and(|target| sockets.contains(&target)))?;
    Some(held.parent()?.parent()?.into())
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
