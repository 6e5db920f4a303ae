//! Runs programs so that each can be ended with all that it started, and with nothing else.
//!
//! Each program's parent is a keeper: a small subreaper that adopts its orphans, so that neither
//! `setsid` nor a double fork leads out of its tree. A keeper kills its tree when told to, and when
//! the worker dies. A keeper whose program left nothing behind is reused, so that a command costs
//! one new process. A keeper whose program left background jobs stays with them.

mod binding;
mod fork_server;
mod keeper;
mod limit;
mod messages;
mod spawn;
mod tree;

use std::ffi::OsString;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use pi_sbx_protocol::{Codec, encode};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio_util::codec::FramedRead;

pub use binding::forbid_binding;
pub use fork_server::ForkServer;
pub use limit::{ProcessLimit, on_thread};
pub use messages::ExitStatus;
use messages::{KeeperReport, KeeperRequest, Launch};
pub use messages::{receive as receive_with_descriptors, send as send_with_descriptors};

use crate::image::Environment;

const IDLE_KEEPERS: usize = 2;
/// How long a keeper has to confirm a kill. A command can stop its own keeper, which then never answers.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The same before it has reported the start. It may be entering a folder on a mount that hangs.
const EARLY_KILL_TIMEOUT: Duration = Duration::from_secs(1);

type KeeperSocket = FramedRead<UnixStream, Codec<KeeperReport>>;

pub struct Program<'a> {
    /// The program's file, if that is not its first argument.
    pub path: Option<PathBuf>,
    pub arguments: Vec<OsString>,
    pub environment: &'a Environment,
    pub directory: &'a Path,
    pub stdio: Stdio,
    /// One more descriptor, and the number that the program knows it by.
    pub attachment: Option<(BorrowedFd<'a>, RawFd)>,
}

pub enum Stdio {
    /// Standard output and standard error in one. Standard input is `/dev/null`.
    Output(OwnedFd),
    Apart([OwnedFd; 3]),
    /// The path of a terminal.
    Terminal(Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("its folder cannot be entered: {0}")]
    Directory(io::Error),
    #[error("{0}")]
    Spawn(io::Error),
    #[error(transparent)]
    Limit(ProcessLimit),
    #[error("the process that watched over it was killed, or could not be started")]
    KeeperLost,
}

impl From<io::Error> for RunError {
    fn from(error: io::Error) -> Self {
        Self::Spawn(error)
    }
}

/// A pool of keepers, which starts programs.
pub struct Keepers {
    fork_server: UnixStream,
    idle: Mutex<Vec<KeeperSocket>>,
}

impl Keepers {
    pub fn new(fork_server: std::os::unix::net::UnixStream) -> io::Result<Self> {
        Ok(Self { fork_server: registered(fork_server)?, idle: Mutex::default() })
    }

    /// Hands the program to a keeper. If it cannot start, [`Running::exit`] says why.
    pub async fn start(&self, program: Program<'_>) -> Result<Running<'_>, RunError> {
        let variables = program.environment.iter();
        let (mut given, terminal) = match &program.stdio {
            Stdio::Output(output) => (vec![(output.as_fd(), vec![1, 2])], None),
            Stdio::Apart(all) => {
                (all.iter().zip(0..).map(|(fd, number)| (fd.as_fd(), vec![number])).collect(), None)
            }
            Stdio::Terminal(path) => (Vec::new(), Some(path.clone())),
        };
        given.extend(program.attachment.map(|(fd, number)| (fd, vec![number])));
        let (descriptors, numbers): (Vec<_>, _) = given.into_iter().unzip();
        let request = KeeperRequest::Run(Launch {
            path: program.path.map_or_else(|| program.arguments[0].clone(), Into::into).into_vec(),
            arguments: program.arguments.into_iter().map(OsString::into_vec).collect(),
            environment: variables
                .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
                .collect(),
            directory: program.directory.as_os_str().as_bytes().to_vec(),
            numbers,
            terminal,
        });

        // A keeper that cannot be written to was killed while idle, and has run nothing.
        let mut idle = self.idle().pop();
        if let Some(keeper) = &idle
            && send_request(keeper, &request, &descriptors).await.is_err()
        {
            idle = None;
        }
        let keeper = match idle {
            Some(keeper) => keeper,
            None => {
                let keeper = self.new_keeper().await?;
                match send_request(&keeper, &request, &descriptors).await {
                    // If it could not be forked, the fork server has left a report.
                    Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                        return Err(error.into());
                    }
                    _ => keeper,
                }
            }
        };
        Ok(Running { keepers: self, keeper, pid: None, left_jobs: true })
    }

    /// Runs a program whose output nobody waits for. Dropping the future kills it.
    pub async fn run(&self, program: Program<'_>) -> Result<ExitStatus, RunError> {
        let mut running = self.start(program).await?;
        let status = running.exit().await?;
        running.release(None).await;
        Ok(status)
    }

    /// Returns if the fork server dies, after which no command could start.
    pub async fn lost(&self) {
        while self.fork_server.readable().await.is_ok() {
            if !self
                .fork_server
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            {
                return;
            }
        }
    }

    async fn new_keeper(&self) -> io::Result<KeeperSocket> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        send_all(&self.fork_server, &[0], &[theirs.as_fd()]).await?;
        Ok(FramedRead::with_capacity(registered(ours)?, Codec::default(), 64))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<KeeperSocket>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A program under its keeper. Dropping it kills the program's whole tree.
pub struct Running<'a> {
    keepers: &'a Keepers,
    keeper: KeeperSocket,
    /// Known once the keeper has reported the start.
    pid: Option<Pid>,
    left_jobs: bool,
}

impl Running<'_> {
    /// Waits for the program itself. It is safe to cancel.
    pub async fn exit(&mut self) -> Result<ExitStatus, RunError> {
        self.started().await?;
        if let Some(Ok(KeeperReport::Exited { status, left_jobs })) = self.keeper.next().await {
            self.left_jobs = left_jobs;
            return Ok(status);
        }
        self.kill_group();
        Err(RunError::KeeperLost)
    }

    /// Waits for the start, and returns the id of the program and of its process group. It is safe to cancel.
    pub async fn started(&mut self) -> Result<Pid, RunError> {
        if self.pid.is_none() {
            let error = io::Error::from_raw_os_error;
            match self.keeper.next().await {
                Some(Ok(KeeperReport::Started { pid })) => self.pid = Pid::from_raw(pid),
                Some(Ok(KeeperReport::NoDirectory { errno })) => {
                    return Err(RunError::Directory(error(errno)));
                }
                Some(Ok(KeeperReport::NotStarted { errno: libc::EAGAIN })) => {
                    return Err(RunError::Limit(ProcessLimit));
                }
                Some(Ok(KeeperReport::NotStarted { errno })) => return Err(RunError::Spawn(error(errno))),
                _ => {}
            }
        }
        self.pid.ok_or(RunError::KeeperLost)
    }

    pub fn has_started(&self) -> bool {
        self.pid.is_some()
    }

    /// Returns once the whole tree is gone, but for another user's processes, which it counts.
    pub async fn kill(mut self) -> u32 {
        let timeout = if self.has_started() { KILL_TIMEOUT } else { EARLY_KILL_TIMEOUT };
        let killed = async {
            send_request(&self.keeper, &KeeperRequest::Kill, &[]).await.ok()?;
            loop {
                match self.keeper.next().await?.ok()? {
                    KeeperReport::Started { pid } => self.pid = Pid::from_raw(pid),
                    KeeperReport::Exited { .. } => {}
                    KeeperReport::NoDirectory { .. } | KeeperReport::NotStarted { .. } => return None,
                    KeeperReport::Killed { survivors } => {
                        // They must still be reaped some day.
                        let release = KeeperRequest::Release { with_output: false };
                        send_request(&self.keeper, &release, &[]).await.ok()?;
                        return Some(survivors);
                    }
                }
            }
        };
        let survivors = tokio::time::timeout(timeout, killed).await.ok().flatten();
        survivors.unwrap_or_else(|| {
            self.kill_group();
            0
        })
    }

    /// Lets background jobs go on. If they may still write to `output`, the keeper drains it.
    pub async fn release(self, output: Option<BorrowedFd<'_>>) {
        let told = send_request(
            &self.keeper,
            &KeeperRequest::Release { with_output: output.is_some() },
            output.as_slice(),
        )
        .await;
        let mut idle = self.keepers.idle();
        if told.is_ok() && !self.left_jobs && output.is_none() && idle.len() < IDLE_KEEPERS {
            idle.push(self.keeper);
        }
    }

    /// Kills the program's process group, which is all that can be reached without the keeper.
    fn kill_group(&self) {
        if let Some(pid) = self.pid {
            kill_process_group(pid, Signal::KILL).ok();
        }
    }
}

fn registered(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

async fn send_request(
    keeper: &KeeperSocket,
    request: &KeeperRequest,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut wire = Vec::new();
    encode(request, &mut wire).map_err(|_| rustix::io::Errno::TOOBIG)?;
    send_all(keeper.get_ref(), &wire, descriptors).await
}

async fn send_all(
    socket: &UnixStream,
    mut bytes: &[u8],
    mut descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    while !bytes.is_empty() {
        let sent = socket.async_io(Interest::WRITABLE, || messages::send(socket, bytes, descriptors)).await?;
        (bytes, descriptors) = (&bytes[sent..], &[]);
    }
    Ok(())
}
