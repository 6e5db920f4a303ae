//! Gets a worker running at the far end of a channel, and reads its greeting.
//!
//! The script travels on stdin, not as an argument, so that no client or login shell has to quote it.

use std::fmt::Write;
use std::time::Duration;

use bytes::{Buf, Bytes};
use pi_sbx_base::Problem;
use pi_sbx_base::text::shell_word;
use pi_sbx_kinds::{Architecture, FarEnd, Kind, RejectIfPresent, Sandbox, Shortage};
use pi_sbx_protocol::{
    Handshake, HandshakeError, Hello, PROTOCOL_VERSION, SandboxPath, content_hash, version_text,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::upload::{Upload, UploadProgress};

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
    /// How long all uploads of the worker may take together.
    pub upload_time: Duration,
    pub on_upload: &'a dyn Fn(UploadProgress),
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
        let Self { kind, sandbox, far_end, workspace, upload_time, on_upload } = self;
        let (mut outgoing, reject) = match &far_end {
            FarEnd::Worker => (Bytes::new(), None),
            FarEnd::Shell { reject, has_readers } => {
                (script(sandbox, reject.as_ref(), workspace.as_ref(), *has_readers).into(), reject.as_ref())
            }
        };
        let id = &sandbox.id;
        let refused =
            |what: String, fix: &str| Err(BootstrapError::Refused(Problem::new(what, fix).permanent()));
        let (mut writable, mut upload, mut uploads) = (None, None::<Upload>, 0);
        loop {
            let line =
                exchange(handshake, reader, writer, &mut outgoing).await.map_err(BootstrapError::Channel)?;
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
                ("send" | "send-gzip" | "missing", Some(architecture), _) if uploads < MAX_UPLOADS => {
                    tracing::debug!(architecture = architecture.name(), word, "sending the worker");
                    let begun = Upload::begin(architecture, word == "send-gzip", upload.take()).await;
                    let (begun, bytes) = begun.map_err(BootstrapError::Refused)?;
                    (upload, outgoing, uploads) = (Some(begun), bytes, uploads + 1);
                    on_upload(UploadProgress::Alive);
                }
                ("stored" | "discarding" | "received", ..) if let Some(upload) = &mut upload => {
                    upload.check_time(id, upload_time).map_err(BootstrapError::Refused)?;
                    match word {
                        "stored" => upload.advance(detail).into_iter().for_each(on_upload),
                        "discarding" => on_upload(UploadProgress::Alive),
                        _ => on_upload(UploadProgress::Done),
                    }
                }
                ("writable", ..) => writable = workspace.clone(),
                ("reject", _, Some(reject)) => {
                    return Err(BootstrapError::Refused(reject.problem.clone().permanent()));
                }
                ("platform", ..) => {
                    let what = format!("Sandbox {id} is {detail:.40}, and there is no worker for that.");
                    let names: Vec<_> = Architecture::all().map(Architecture::name).collect();
                    return refused(what, &format!("Use a Linux sandbox on {}.", names.join(" or ")));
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

/// Returns the next line, and writes meanwhile. A banner that fills the pipe would otherwise block both ends.
async fn exchange(
    handshake: &mut Handshake,
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
    outgoing: &mut Bytes,
) -> Result<String, HandshakeError> {
    loop {
        tokio::select! {
            line = handshake.next_line(reader) => return line,
            written = writer.write_all_buf(outgoing), if outgoing.has_remaining() => {
                // A client that has failed takes no input; what it printed says why.
                written.unwrap_or_else(|_| outgoing.clear());
            }
        }
    }
}

fn script(
    sandbox: &Sandbox,
    reject: Option<&RejectIfPresent>,
    workspace: Option<&SandboxPath>,
    has_readers: bool,
) -> String {
    let mut settings = String::new();
    let mut set = |name: &str, value: &str| writeln!(settings, "{name}={}", shell_word(value)).ok();
    set("version", &version_text());
    set("protocol", &PROTOCOL_VERSION.to_string());
    set("reject_folder", reject.map_or("", |reject| reject.folder));
    set("workspace", &workspace.map(ToString::to_string).unwrap_or_default());
    let row = |architecture: Architecture| {
        let hash = architecture.worker().map_or("missing".into(), |worker| content_hash(&worker));
        let names = [architecture.name()].into_iter().chain(architecture.aliases());
        names.map(move |name| format!("{name}:{hash}"))
    };
    set("workers", &Architecture::all().flat_map(row).collect::<Vec<_>>().join(" "));
    // The token is sent in two halves, so that a shell that echoes its input never prints it whole.
    let (head, tail) = Handshake::TOKEN.split_at(2);
    let shared: Vec<_> = sandbox.mounts.iter().map(|mount| shell_word(&mount.guest.to_string())).collect();
    // The blank lines are for a profile that reads a line or two. The braces make the shell parse
    // everything before it runs anything, and the subshell keeps our variables from the worker.
    format!(
        "{blank}{{\nchoose_worker() (\ntoken='{head}''{tail}'\n{settings}{SCRIPT})\n\
         {{ set -- \"$(choose_worker {shared})\"; }} 3>&1\n\
         [ -n \"$1\" ] && exec \"$1\" serve{options}\nexit 1\n}}\n",
        blank = "\n".repeat(8),
        shared = shared.join(" "),
        options = if has_readers { " --readers" } else { "" },
    )
}
