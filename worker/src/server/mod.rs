//! One worker serving one controller.

mod call;
mod forward;
mod host_ports;
mod identity;
mod program;
mod readers;
mod readiness;
mod responder;
mod session;
#[cfg(test)]
mod tests;
mod write_queue;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pi_sbx_protocol::{FrameError, Request, limits};
use rustix::process::{DumpableBehavior, chdir, set_dumpable_behavior};
use rustix::stdio::{dup2_stdin, dup2_stdout};
use tokio::io::{BufReader, duplex};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use readers::Readers;
pub use readers::lend_output;
pub use readiness::{HELPER, STARTUP_VARIABLE};
use write_queue::WriteQueue;

use crate::image::Image;
use crate::os::{self, Signals};
use crate::process::{ForkServer, Keepers};
use crate::shell::Shell;
use crate::tools;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("standard input and output must be pipes or sockets that lead to a controller ({0})")]
    Channel(io::Error),
    #[error("the controller broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("the controller broke the protocol: {0}")]
    Frame(FrameError),
    #[error("the controller has been silent for too long")]
    Silence,
    #[error("the process that starts commands was killed")]
    ForkServerLost,
    #[error("{0}")]
    NotReady(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The state that all calls share.
struct Services {
    image: Arc<Image>,
    keepers: Arc<Keepers>,
    shell: Shell,
    write_queue: WriteQueue,
    waiting: host_ports::Waiting,
    /// The controller wants no background job to outlive the worker.
    kills_jobs: AtomicBool,
    file_tool: fn(&Request, Vec<u8>, &CancellationToken) -> tools::Finished,
}

impl Services {
    fn new(image: Image, keepers: Keepers) -> Self {
        let (image, keepers) = (Arc::new(image), Arc::new(keepers));
        let shell = Shell::new(image.clone(), keepers.clone());
        Self {
            image,
            keepers,
            shell,
            write_queue: WriteQueue::default(),
            waiting: Default::default(),
            kills_jobs: false.into(),
            file_tool: tools::run,
        }
    }
}

/// The input and output streams that lead to a controller.
pub struct ControllerChannel {
    input: OwnedFd,
    output: OwnedFd,
    /// Whether `output` carries only the requests for readers, and they carry the rest.
    has_readers: bool,
}

impl ControllerChannel {
    /// Takes the channel off descriptors 0 and 1, where a stray print or `/dev/stdout` would find it.
    pub fn from_stdio() -> io::Result<Self> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let null = os::null()?;
        dup2_stdin(&null).and(dup2_stdout(&null))?;
        Ok(Self { input, output, has_readers: false })
    }

    pub fn from_socket(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let input = socket.into();
        Ok(Self { output: input.try_clone()?, input, has_readers: false })
    }

    pub fn with_readers(self, has_readers: bool) -> Self {
        Self { has_readers, ..self }
    }

    /// Tokio's pipes only read and write, and so serve for sockets too.
    fn register(&self) -> io::Result<(pipe::Receiver, pipe::Sender)> {
        os::set_nonblocking(&self.input).and(os::set_nonblocking(&self.output))?;
        let input = pipe::Receiver::from_owned_fd_unchecked(self.input.try_clone()?)?;
        Ok((input, pipe::Sender::from_owned_fd_unchecked(self.output.try_clone()?)?))
    }
}

/// Serves until the controller leaves or a signal comes. The channel closes last, once the commands
/// have ended.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn serve(channel: ControllerChannel, image: Image) -> Result<(), ServeError> {
    // Commands run as the same user, and could otherwise open the channel in `/proc`.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).ok();
    chdir("/").map_err(io::Error::from)?;
    Signals::of(&[]).block();
    os::default_signal(libc::SIGCHLD);
    // A limit on file size then fails one write, not the worker.
    os::ignore_signal(libc::SIGXFSZ);
    // SAFETY: the caller has no other thread, and the runtime does not exist yet.
    let (mut fork_server, requests) = unsafe { ForkServer::start() }?;
    // SAFETY: the same.
    let readers = channel.has_readers.then(|| unsafe { Readers::start() }).transpose()?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (input, output) = channel.register().map_err(ServeError::Channel)?;
        let services = Arc::new(Services::new(image, Keepers::new(requests)?));
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let outcome = tokio::select! {
            outcome = converse(input, output, readers.as_ref(), services.clone()) => outcome,
            () = services.keepers.lost() => Err(ServeError::ForkServerLost),
            _ = terminate.recv() => Ok(()),
            _ = hang_up.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        if services.kills_jobs.load(Ordering::Relaxed) {
            fork_server.kill_jobs();
        }
        fork_server.close();
        // A write in place cannot be cancelled, and an exit would tear its file.
        services.write_queue.wait_until_empty().await;
        outcome
    });
    // A read that hangs on a dead mount is not waited for.
    runtime.shutdown_background();
    outcome
}

/// Runs the session, with its output through the readers if there are any.
async fn converse(
    input: pipe::Receiver,
    output: pipe::Sender,
    readers: Option<&Readers>,
    services: Arc<Services>,
) -> Result<(), ServeError> {
    let Some(readers) = readers else { return session::run(input, output, services).await };
    let (written, unsent) = duplex(limits::REPLY_FRAME_BYTES);
    let mut carrying = pin!(readers.carry(BufReader::with_capacity(limits::CHUNK_BYTES, unsent), output));
    tokio::select! {
        biased;
        outcome = session::run(input, written, services) => {
            // Only then are there last words to deliver.
            if matches!(outcome, Err(ServeError::NotReady(_))) {
                timeout(limits::HEARTBEAT, carrying).await.ok();
            }
            outcome
        }
        carried = &mut carrying => Ok(carried?),
    }
}
