//! Runs programs so that each can be ended with all that it started, and with nothing else.
//!
//! Each program's parent is a keeper: a small process that adopts its orphans, so that neither
//! `setsid` nor a double fork leads out of its tree. A keeper kills its tree when told to, and when
//! the worker dies. One whose program left nothing behind is used again, so that a command costs
//! one new process. One whose program left background jobs stays with them.

mod keeper;
mod limit;
mod messages;
mod nursery;
mod spawn;
mod tree;

use std::ffi::OsString;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::StreamExt;
use pi_sbx_protocol::{Codec, encode};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio_util::codec::FramedRead;

pub use limit::{ProcessLimit, on_thread};
pub use messages::Status;
use messages::{Launch, Order, Report};
pub use nursery::Nursery;

use crate::image::Environment;

const IDLE_KEEPERS: usize = 2;
/// A command can stop its own keeper, which then never answers.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

type Keeper = FramedRead<UnixStream, Codec<Report>>;

/// A program to run. Its standard input is `/dev/null`.
pub struct Program<'a> {
    /// The first is its path.
    pub arguments: Vec<OsString>,
    pub environment: &'a Environment,
    pub directory: &'a Path,
    /// Standard output and standard error.
    pub output: OwnedFd,
    /// One more descriptor, and the number that the program knows it by.
    pub attachment: Option<(BorrowedFd<'a>, RawFd)>,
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

pub struct Keepers {
    nursery: UnixStream,
    idle: Mutex<Vec<Keeper>>,
}

impl Keepers {
    pub fn new(nursery: std::os::unix::net::UnixStream) -> io::Result<Self> {
        Ok(Self { nursery: registered(nursery)?, idle: Mutex::default() })
    }

    pub async fn start(&self, program: Program<'_>) -> Result<Running<'_>, RunError> {
        let variables = program.environment.iter();
        let order = Order::Run(Launch {
            arguments: program.arguments.into_iter().map(OsString::into_vec).collect(),
            environment: variables
                .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
                .collect(),
            directory: program.directory.as_os_str().as_bytes().to_vec(),
            attachment: program.attachment.map(|(_, number)| number),
        });
        let mut descriptors = vec![program.output.as_fd()];
        descriptors.extend(program.attachment.map(|(fd, _)| fd));

        // A keeper that cannot be written to was killed while idle, and has run nothing.
        let mut idle = self.idle().pop();
        if let Some(keeper) = &idle
            && tell(keeper, &order, &descriptors).await.is_err()
        {
            idle = None;
        }
        let mut keeper = match idle {
            Some(keeper) => keeper,
            None => {
                let keeper = self.new_keeper().await?;
                match tell(&keeper, &order, &descriptors).await {
                    // If it could not be forked, the nursery has left a report.
                    Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                        return Err(error.into());
                    }
                    _ => keeper,
                }
            }
        };
        drop(program.output);
        match keeper.next().await {
            Some(Ok(Report::Started { pid })) => {
                Ok(Running { keepers: self, keeper, pid: Pid::from_raw(pid), left_jobs: true })
            }
            Some(Ok(Report::NoDirectory { errno })) => {
                Err(RunError::Directory(io::Error::from_raw_os_error(errno)))
            }
            Some(Ok(Report::NotStarted { errno: libc::EAGAIN })) => Err(RunError::Limit(ProcessLimit)),
            Some(Ok(Report::NotStarted { errno })) => {
                Err(RunError::Spawn(io::Error::from_raw_os_error(errno)))
            }
            _ => Err(RunError::KeeperLost),
        }
    }

    /// Runs a program whose output nobody waits for. Dropping the future kills it.
    pub async fn run(&self, program: Program<'_>) -> Result<Status, RunError> {
        let mut running = self.start(program).await?;
        let status = running.exit().await?;
        running.release(None).await;
        Ok(status)
    }

    /// Returns if the nursery dies, after which no command could start.
    pub async fn lost(&self) {
        while self.nursery.readable().await.is_ok() {
            if !self.nursery.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            {
                return;
            }
        }
    }

    async fn new_keeper(&self) -> io::Result<Keeper> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        send_all(&self.nursery, &[0], &[theirs.as_fd()]).await?;
        Ok(FramedRead::with_capacity(registered(ours)?, Codec::default(), 64))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Keeper>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A program under its keeper. Dropping it kills the program's whole tree.
pub struct Running<'a> {
    keepers: &'a Keepers,
    keeper: Keeper,
    pid: Option<Pid>,
    left_jobs: bool,
}

impl Running<'_> {
    /// Waits for the program itself. It is safe to cancel.
    pub async fn exit(&mut self) -> Result<Status, RunError> {
        if let Some(Ok(Report::Exited { status, left_jobs })) = self.keeper.next().await {
            self.left_jobs = left_jobs;
            return Ok(status);
        }
        self.kill_group();
        Err(RunError::KeeperLost)
    }

    /// Returns once the whole tree is gone, but for another user's processes, which it counts.
    pub async fn kill(mut self) -> u32 {
        let killed = async {
            tell(&self.keeper, &Order::Kill, &[]).await.ok()?;
            loop {
                if let Report::Killed { survivors } = self.keeper.next().await?.ok()? {
                    // They must still be reaped some day.
                    tell(&self.keeper, &Order::Release { with_output: false }, &[]).await.ok()?;
                    return Some(survivors);
                }
            }
        };
        let survivors = tokio::time::timeout(KILL_PATIENCE, killed).await.ok().flatten();
        survivors.unwrap_or_else(|| {
            self.kill_group();
            0
        })
    }

    /// Lets background jobs go on. If they may still write to `output`, the keeper drains it.
    pub async fn release(self, output: Option<BorrowedFd<'_>>) {
        let told =
            tell(&self.keeper, &Order::Release { with_output: output.is_some() }, output.as_slice()).await;
        let mut idle = self.keepers.idle();
        if told.is_ok() && !self.left_jobs && output.is_none() && idle.len() < IDLE_KEEPERS {
            idle.push(self.keeper);
        }
    }

    /// The most that can be done without the keeper.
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

async fn tell(keeper: &Keeper, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut wire = Vec::new();
    encode(order, &mut wire).map_err(|_| rustix::io::Errno::TOOBIG)?;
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
