//! A keeper: the process that is parent to one program at a time, and adopts its orphans.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use pi_sbx_protocol::Codec;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionread, read};
use rustix::process::{chdir, getpid, set_child_subreaper};
use tokio_util::codec::Decoder;

use super::messages::{self, KeeperReport, KeeperRequest, Launch};
use super::spawn::spawn;
use super::tree::Tree;
use crate::os::{self, Signals};

pub fn run(socket: &UnixStream, lifeline: BorrowedFd<'_>) -> io::Result<()> {
    os::default_signal(libc::SIGCHLD);
    let mut keeper = Keeper {
        socket,
        lifeline,
        child_signals: Signals::of(&[libc::SIGCHLD]).descriptor()?,
        adopts: set_child_subreaper(Some(getpid())).is_ok(),
        unread: BytesMut::new(),
        descriptors: VecDeque::new(),
    };
    loop {
        let Event::Request(KeeperRequest::Run(launch)) = keeper.next_event()? else { continue };
        let Some(mut tree) = keeper.start(launch)? else { continue };
        let output = keeper.watch(&mut tree).inspect_err(|_| _ = tree.kill())?;
        if tree.reap() || output.is_some() {
            return keeper.keep_jobs(tree, output);
        }
    }
}

enum Event {
    Request(KeeperRequest),
    Child,
}

struct Keeper<'a> {
    socket: &'a UnixStream,
    lifeline: BorrowedFd<'a>,
    child_signals: OwnedFd,
    adopts: bool,
    unread: BytesMut,
    descriptors: VecDeque<OwnedFd>,
}

impl Keeper<'_> {
    fn start(&mut self, mut launch: Launch) -> io::Result<Option<Tree>> {
        let given: Vec<_> = self.descriptors.drain(..).collect();
        let descriptors: Vec<_> = (given.iter().zip(launch.numbers))
            .flat_map(|(fd, numbers)| numbers.into_iter().map(|number| (fd.as_fd(), number)))
            .collect();
        let marker = (!self.adopts).then(|| {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            format!("PI_SBX_COMMAND={}-{}", getpid(), now.as_nanos()).into_bytes()
        });
        launch.environment.extend(marker.clone());

        if let Err(errno) = chdir(launch.directory) {
            return self.report(&KeeperReport::NoDirectory { errno: errno.raw_os_error() }).map(|()| None);
        }
        // `chdir` can take long on a hung mount. A call that has given up meanwhile must not run late.
        let [worker_ended, _, has_request] = self.wait(Some(self.socket.as_fd()), Some(Duration::ZERO))?;
        if worker_ended || has_request || !self.unread.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let spawned = spawn(launch.path, launch.arguments, launch.environment, &descriptors, launch.terminal);
        chdir("/").ok();
        match spawned {
            Ok(pid) => {
                // If the worker has gone, the watch finds that out, and kills the program.
                self.report(&KeeperReport::Started { pid: pid.as_raw_pid() }).ok();
                Ok(Some(Tree::new(pid, marker)))
            }
            Err(errno) => {
                self.report(&KeeperReport::NotStarted { errno: errno.raw_os_error() }).map(|()| None)
            }
        }
    }

    /// Returns once the tree is released, with the output to drain.
    fn watch(&mut self, tree: &mut Tree) -> io::Result<Option<OwnedFd>> {
        let mut reported = false;
        loop {
            match self.next_event()? {
                Event::Child => {
                    let left_jobs = tree.reap();
                    if let Some(status) = tree.status().filter(|_| !reported) {
                        reported = true;
                        self.report(&KeeperReport::Exited { status, left_jobs })?;
                    }
                }
                Event::Request(KeeperRequest::Kill) => {
                    let survivors = tree.kill() as u32;
                    reported = true;
                    self.report(&KeeperReport::Killed { survivors })?;
                }
                // Any other descriptor belongs to the next request, which may have come in the same read.
                Event::Request(KeeperRequest::Release { with_output }) => {
                    return Ok(self.descriptors.pop_front_if(|_| with_output));
                }
                Event::Request(KeeperRequest::Run(_)) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    /// Reaps background jobs and discards their output, until they or the worker end.
    fn keep_jobs(self, mut tree: Tree, mut output: Option<OwnedFd>) -> io::Result<()> {
        let mut discarded = vec![0; 64 << 10];
        let mut has_jobs = tree.reap();
        while has_jobs || output.is_some() {
            let source = output.as_ref().map(AsFd::as_fd);
            let [worker_ended, _, has_output] = self.wait(source, tree.polling_interval())?;
            if worker_ended {
                // A byte in the lifeline is the request to kill.
                match ioctl_fionread(self.lifeline) {
                    Ok(1..) => _ = tree.kill(),
                    _ => tree.hang_up(),
                }
                break;
            }
            if has_output
                && source.is_some_and(|fd| matches!(read(fd, &mut discarded), Ok(0) | Err(Errno::IO)))
            {
                output = None;
            }
            has_jobs = tree.reap();
        }
        Ok(())
    }

    /// Fails once the worker has gone, or has dropped this keeper.
    fn next_event(&mut self) -> io::Result<Event> {
        loop {
            if let Some(request) = Codec::default().decode(&mut self.unread).map_err(io::Error::other)? {
                return Ok(Event::Request(request));
            }
            let [worker_ended, child_ended, has_request] = self.wait(Some(self.socket.as_fd()), None)?;
            if child_ended {
                return Ok(Event::Child);
            } else if has_request {
                let mut bytes = [0; 8192];
                match messages::receive(self.socket, &mut bytes, &mut self.descriptors)? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    count => self.unread.extend_from_slice(&bytes[..count]),
                }
            } else if worker_ended {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Returns whether the worker has ended, whether a child has, and whether `source` is readable.
    fn wait(&self, source: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> io::Result<[bool; 3]> {
        let watched = [Some(self.lifeline), Some(self.child_signals.as_fd()), source].into_iter().flatten();
        let mut events: Vec<_> = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        os::wait_for(&mut events, timeout)?;
        let ready = [0, 1, 2].map(|index| events.get(index).is_some_and(|event| !event.revents().is_empty()));
        if ready[1] {
            read(&self.child_signals, &mut [0; size_of::<libc::signalfd_siginfo>()]).ok();
        }
        Ok(ready)
    }

    fn report(&mut self, report: &KeeperReport) -> io::Result<()> {
        messages::report(self.socket, report)
    }
}
