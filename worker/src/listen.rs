//! Serves a Unix socket. Each client gets a worker process of its own, so that retiring or losing
//! one touches no other.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use pi_sbx_protocol::FrameError;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::os::{self, Signals};
use crate::server::ServeError;
use crate::{ControllerChannel, Image, serve};

/// A pause after a failed accept, which would otherwise fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("another program is listening on {0}; stop it, or choose another path")]
    InUse(PathBuf),
    #[error("{0} exists and is not a socket; remove it, or choose another path")]
    NotASocket(PathBuf),
    #[error("cannot listen on {0}: {1}")]
    Unusable(PathBuf, io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Listens until a signal comes, and then ends its workers.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn listen(path: &Path, image: &Image) -> Result<(), ListenError> {
    let stopping = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];
    os::default_signal(libc::SIGCHLD);
    Signals::of(&[&stopping[..], &[libc::SIGCHLD]].concat()).block();
    let (stop, child_ended) =
        (Signals::of(&stopping).descriptor()?, Signals::of(&[libc::SIGCHLD]).descriptor()?);
    let socket = Socket::bind(path)?;
    std::env::set_current_dir("/")?;
    eprintln!("pi-sbx-worker: listening on {}", socket.path.display());

    let mut workers = HashSet::new();
    loop {
        let mut events = [
            PollFd::new(&stop, PollFlags::IN),
            PollFd::new(&child_ended, PollFlags::IN),
            PollFd::new(&socket.listener, PollFlags::IN),
        ];
        os::wait_for(&mut events, None)?;
        if !events[0].revents().is_empty() {
            break;
        }
        rustix::io::read(&child_ended, &mut [0; size_of::<libc::signalfd_siginfo>()]).ok();
        // As a container's first process, the listener inherits orphans too.
        while let Ok(Some((pid, _))) = process::wait(WaitOptions::NOHANG) {
            workers.remove(&pid);
        }
        // SAFETY: the caller has no other thread, and this loop starts none.
        match socket.listener.accept().and_then(|(client, _)| unsafe { fork_worker(client, image.clone()) }) {
            Ok(worker) => _ = workers.insert(worker),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                eprintln!("pi-sbx-worker: a client was turned away: {error}");
                std::thread::sleep(ACCEPT_RETRY_DELAY);
            }
        }
    }
    drop(socket);
    for worker in &workers {
        process::kill_process(*worker, Signal::TERM).and(process::kill_process(*worker, Signal::CONT)).ok();
    }
    for worker in workers {
        process::waitpid(Some(worker), WaitOptions::empty()).ok();
    }
    Ok(())
}

/// Serves `client` in a child process, which ends when this one does.
///
/// # Safety
/// The process must have one thread.
pub(crate) unsafe fn fork_worker(client: UnixStream, image: Image) -> io::Result<Pid> {
    let parent = process::getpid();
    let work = move || {
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        if process::getppid() != Some(parent) {
            return Ok(());
        }
        // SAFETY: this is a forked copy, which uses the client's socket alone and never returns.
        unsafe { os::close_all_but(&[client.as_raw_fd()]) };
        drop(ControllerChannel::from_stdio()?);
        // SAFETY: a forked copy has one thread.
        match unsafe { serve(ControllerChannel::from_socket(client)?, image) } {
            Err(error) if !is_disconnect(&error) => {
                eprintln!("pi-sbx-worker: {error}");
                Err(io::Error::other(error))
            }
            _ => Ok(()),
        }
    };
    // SAFETY: the caller has no other thread.
    unsafe { os::fork(work) }
}

/// Whether the error only means that the client left.
/// A controller first connects only to see whether anything listens, and leaves without reading.
fn is_disconnect(error: &ServeError) -> bool {
    let (ServeError::Io(error) | ServeError::Frame(FrameError::Io(error))) = error else { return false };
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// A bound socket, whose file goes when it is dropped.
struct Socket {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Socket {
    fn bind(given: &Path) -> Result<Self, ListenError> {
        let unusable = |error| ListenError::Unusable(given.into(), error);
        let path = path::absolute(given).map_err(unusable)?;
        // Of two listeners that start at once, neither may take the other's socket for a stale one.
        let _lock =
            path.parent().and_then(|folder| File::open(folder).ok()).filter(|folder| folder.lock().is_ok());
        if let Ok(existing) = fs::symlink_metadata(given) {
            if !existing.file_type().is_socket() {
                return Err(ListenError::NotASocket(given.into()));
            }
            match UnixStream::connect(given) {
                Ok(_) => return Err(ListenError::InUse(given.into())),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(given),
                Err(error) => Err(error),
            }
            .map_err(unusable)?;
        }
        // A `chmod` afterwards would leave a moment in which others could connect.
        let mask = process::umask(Mode::from_raw_mode(0o177));
        let bound = UnixListener::bind(given);
        process::umask(mask);
        let listener = bound.map_err(unusable)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, inode: fs::symlink_metadata(&path)?.ino(), path })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            fs::remove_file(&self.path).ok();
        }
    }
}
