//! Gets a worker running at the far end of a channel, and reads its greeting.
//!
//! The script travels on stdin, not as an argument, so that no client or login shell has to quote it.

use std::fmt::Write;
use std::io;

use pi_sbx_base::Problem;
use pi_sbx_base::text::shell_word;
use pi_sbx_kinds::{Architecture, FarEnd, Kind, RejectIfPresent, Sandbox, Shortage};
use pi_sbx_protocol::{
    Handshake, HandshakeError, Hello, PROTOCOL_VERSION, SandboxPath, content_hash, version_text,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

const SCRIPT: &str = include_str!("bootstrap.sh");
/// The limit on uploads of the worker: one for each folder that the script may try.
const MAX_UPLOADS: u32 = 5;

pub enum BootstrapError {
    /// The client's stderr will say more.
    Channel(HandshakeError),
    Refused(Problem),
}

pub struct Bootstrap<'a> {
    pub kind: &'a dyn Kind,
    pub sandbox: &'a Sandbox,
    pub far_end: FarEnd,
    /// The project's working directory in the sandbox.
    pub workspace: Option<SandboxPath>,
}

impl Bootstrap<'_> {
    /// Returns the worker's greeting, and the workspace if the shell could write it. Knowing that saves a
    /// command later.
    pub async fn run(
        self,
        handshake: &mut Handshake,
        reader: &mut (impl AsyncRead + Unpin),
        writer: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(Hello, Option<SandboxPath>), BootstrapError> {
        let Self { kind, sandbox, far_end, workspace } = self;
        let (mut outgoing, reject) = match &far_end {
            FarEnd::Worker => (Vec::new(), None),
            FarEnd::Shell { reject } => {
                (script(sandbox, reject.as_ref(), workspace.as_ref()).into_bytes(), reject.as_ref())
            }
        };
        let id = &sandbox.id;
        let refused =
            |what: String, fix: &str| Err(BootstrapError::Refused(Problem::new(what, fix).permanent()));
        let mut writable = None;
        // One line on the workspace, the requests for a worker, and the greeting.
        for _ in 0..MAX_UPLOADS + 2 {
            let line =
                exchange(handshake, reader, writer, &outgoing).await.map_err(BootstrapError::Channel)?;
            if let Some(hello) = Hello::parse(&line) {
                tracing::debug!(protocol = hello.protocol, "the worker greeted");
                if hello.protocol == PROTOCOL_VERSION {
                    return Ok((hello, writable));
                }
                let what = format!(
                    "The worker in {id} speaks protocol {}, and this pi-sbx speaks {PROTOCOL_VERSION}.",
                    hello.protocol
                );
                return refused(what, "Use the worker that `pi-sbx worker export` writes.");
            }
            let (word, detail) = line.split_once(' ').unwrap_or((&line, ""));
            match (word, Architecture::named(detail), reject) {
                ("send" | "missing", Some(architecture), _) => {
                    tracing::debug!(architecture = architecture.name(), "sending the worker");
                    outgoing = architecture.worker().map_err(BootstrapError::Refused)?;
                }
                ("writable", ..) => (writable, outgoing) = (workspace.clone(), Vec::new()),
                ("reject", _, Some(reject)) => {
                    return Err(BootstrapError::Refused(reject.problem.clone().permanent()));
                }
                ("platform", ..) => {
                    let what = format!("Sandbox {id} is {detail:.40}, and there is no worker for that.");
                    return refused(what, "Use a Linux sandbox on x86_64 or aarch64.");
                }
                ("nowhere", ..) => {
                    let what = format!(
                        "Sandbox {id} has no folder where the worker can be stored and run: the home's cache, the \
                     temporary folders and /dev/shm are missing, read-only, full, noexec or shared with the host."
                    );
                    return refused(what, &kind.how_to_supply(sandbox, Shortage::Folder));
                }
                _ => break,
            }
        }
        refused(
            format!("Sandbox {id} broke the protocol before its worker started."),
            Shortage::Folder.general_fix(),
        )
    }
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

fn script(sandbox: &Sandbox, reject: Option<&RejectIfPresent>, workspace: Option<&SandboxPath>) -> String {
    let mut settings = String::new();
    let mut set = |name: &str, value: &str| writeln!(settings, "{name}={}", shell_word(value)).ok();
    set("version", &version_text());
    set("protocol", &PROTOCOL_VERSION.to_string());
    set("reject_folder", reject.map_or("", |reject| reject.folder));
    set("workspace", &workspace.map(ToString::to_string).unwrap_or_default());
    for architecture in Architecture::ALL {
        let worker = architecture.worker().ok();
        set(
            &format!("hash_{}", architecture.name()),
            &worker.as_deref().map(content_hash).unwrap_or_default(),
        );
        set(&format!("bytes_{}", architecture.name()), &worker.map_or(0, |worker| worker.len()).to_string());
    }
    // The token is sent in two halves, so that a shell that echoes its input never prints it whole.
    let (head, tail) = Handshake::TOKEN.split_at(2);
    let shared: Vec<_> = sandbox.mounts.iter().map(|mount| shell_word(&mount.guest.to_string())).collect();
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
