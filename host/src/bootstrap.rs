//! Gets a worker running at the far end of a channel, and reads its greeting.
//!
//! The script travels on stdin, not as an argument, so that no client or login shell has to quote it.

use std::fmt::Write;
use std::io;

use pi_sbx_protocol::{
    Handshake, HandshakeError, Hello, PROTOCOL_VERSION, SandboxPath, content_hash, version_text,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::kinds::{FarEnd, Sandbox, Unfit};
use crate::problem::Problem;
use crate::shortage::{PUT_A_WORKER_IN_THE_IMAGE, Shortage};
use crate::workers::Architecture;

const SCRIPT: &str = include_str!("bootstrap.sh");
/// One for each folder that the script may try.
const MAX_UPLOADS: u32 = 5;

pub enum BootstrapError {
    /// The client's stderr will say more.
    Channel(HandshakeError),
    Refused(Problem),
}

pub struct Greeted {
    /// The workspace, if the shell found that it can be written. That spares a command later.
    pub writable: Option<SandboxPath>,
}

pub async fn greet(
    handshake: &mut Handshake,
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    far_end: &FarEnd,
    sandbox: &Sandbox,
    workspace: Option<SandboxPath>,
) -> Result<Greeted, BootstrapError> {
    let (mut outgoing, unfit) = match far_end {
        FarEnd::Worker => (Vec::new(), None),
        FarEnd::Shell { unfit } => {
            (script(sandbox, unfit.as_ref(), workspace.as_ref()).into_bytes(), unfit.as_ref())
        }
    };
    let which = &sandbox.which;
    let refused = |what: String, fix: &str| Err(BootstrapError::Refused(Problem::new(what, fix).lasting()));
    let mut writable = None;
    // One line on the workspace, the requests for a worker, and the greeting.
    for _ in 0..MAX_UPLOADS + 2 {
        let line = exchange(handshake, reader, writer, &outgoing).await.map_err(BootstrapError::Channel)?;
        if let Some(hello) = Hello::parse(&line) {
            tracing::debug!(protocol = hello.protocol, "the worker greeted");
            if hello.protocol == PROTOCOL_VERSION {
                return Ok(Greeted { writable });
            }
            let what = format!(
                "The worker in {which} speaks protocol {}, and this pi-sbx speaks {PROTOCOL_VERSION}.",
                hello.protocol
            );
            return refused(what, "Use the worker that `pi-sbx worker export` writes.");
        }
        let (word, detail) = line.split_once(' ').unwrap_or((&line, ""));
        match (word, Architecture::named(detail), unfit) {
            ("send" | "missing", Some(architecture), _) => {
                tracing::debug!(architecture = architecture.name(), "sending the worker");
                outgoing = architecture.worker().map_err(BootstrapError::Refused)?;
            }
            ("writable", ..) => (writable, outgoing) = (workspace.clone(), Vec::new()),
            ("unfit", _, Some(unfit)) => {
                return Err(BootstrapError::Refused(unfit.problem.clone().lasting()));
            }
            ("platform", ..) => {
                let what = format!("Sandbox {which} is {detail:.40}, and there is no worker for that.");
                return refused(what, "Use a Linux sandbox on x86_64 or aarch64.");
            }
            ("nowhere", ..) => {
                let what = format!(
                    "Sandbox {which} has no folder where the worker can be stored and run: the home's cache, the \
                     temporary folders and /dev/shm are missing, read-only, full, noexec or shared with the host."
                );
                return refused(what, &Shortage::Folder.fix(sandbox));
            }
            _ => break,
        }
    }
    refused(
        format!("Sandbox {which} broke the protocol before its worker started."),
        PUT_A_WORKER_IN_THE_IMAGE,
    )
}

/// Writes while it reads, since a banner that fills the pipe would otherwise block both ends.
async fn exchange(
    handshake: &mut Handshake,
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    outgoing: &[u8],
) -> Result<String, HandshakeError> {
    let write = async {
        // A client that has failed takes no input; what it printed says why.
        let _: io::Result<()> = async { writer.write_all(outgoing).await.and(writer.flush().await) }.await;
        Ok(())
    };
    tokio::try_join!(handshake.next_line(reader), write).map(|(line, ())| line)
}

fn script(sandbox: &Sandbox, unfit: Option<&Unfit>, workspace: Option<&SandboxPath>) -> String {
    let mut settings = String::new();
    let mut set = |name: &str, value: &str| writeln!(settings, "{name}={}", shell_word(value)).ok();
    set("version", &version_text());
    set("protocol", &PROTOCOL_VERSION.to_string());
    set("unfit_folder", unfit.map_or("", |unfit| unfit.folder));
    set("workspace", &workspace.map(ToString::to_string).unwrap_or_default());
    for architecture in Architecture::ALL {
        let worker = architecture.worker().ok();
        set(
            &format!("hash_{}", architecture.name()),
            &worker.as_deref().map(content_hash).unwrap_or_default(),
        );
        set(&format!("bytes_{}", architecture.name()), &worker.map_or(0, |worker| worker.len()).to_string());
    }
    // In two halves, so that a shell that echoes its input does not seem to be speaking to us.
    let (head, tail) = Handshake::TOKEN.split_at(2);
    let shared: Vec<_> = sandbox.mounts.iter().map(|mount| shell_word(&mount.sandbox.to_string())).collect();
    // The blank lines are for a profile that reads a line or two. The braces make the shell parse
    // everything before it runs anything, and the subshell keeps our variables from the worker.
    format!(
        "{blank}{{\nchoose_worker() (\ntoken='{head}''{tail}'\n{settings}{SCRIPT})\n\
         {{ set -- \"$(choose_worker {shared})\"; }} 3>&1\n\
         [ -n \"$1\" ] && exec \"$1\" serve\nexit 1\n}}\n",
        blank = "\n".repeat(8),
        shared = shared.join(" "),
    )
}

/// Text as one word of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let plain =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
