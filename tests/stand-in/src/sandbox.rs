//! Starting and stopping a sandbox, from the host.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{PidfdFlags, pidfd_open, setsid};

use crate::keeper::Setup;
use crate::link::{self, Request};
use crate::state::{self, Sandbox};

const KEEPER_IN_GUEST: &str = "/run/keeper";

pub fn connect(sandbox_folder: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(sandbox_folder.join("socket"))
}

/// Returns once every process of the sandbox is gone.
pub fn stop(sandbox_folder: &Path) -> io::Result<()> {
    let _lock = lock(sandbox_folder)?;
    if let Ok(keeper) = connect(sandbox_folder) {
        link::send(&keeper, &Request::Stop, &[])?;
        io::copy(&mut &keeper, &mut io::sink())?;
    }
    fs::write(sandbox_folder.join("status"), "stopped")
}

fn lock(sandbox_folder: &Path) -> io::Result<File> {
    let lock = File::create(sandbox_folder.join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

impl Sandbox {
    pub fn connect_or_start(&self) -> io::Result<UnixStream> {
        let _lock = lock(&self.folder)?;
        connect(&self.folder).or_else(|_| {
            self.start()?;
            connect(&self.folder)
        })
    }

    fn start(&self) -> io::Result<()> {
        let socket = self.folder.join("socket");
        fs::remove_file(&socket).ok();
        let listener = UnixListener::bind(socket)?;
        let owner = pidfd_open(state::owner()?, PidfdFlags::empty())?;
        let status = File::options().write(true).open(self.status_file())?;
        let (mut ready, ready_writer) = io::pipe()?;
        let inherit = |fd: BorrowedFd| fcntl_setfd(fd, FdFlags::empty()).map(|()| fd.as_raw_fd());
        let setup = Setup {
            listener: inherit(listener.as_fd())?,
            owner: inherit(owner.as_fd())?,
            status: inherit(status.as_fd())?,
            ready: inherit(ready_writer.as_fd())?,
            noexec: self.noexec.clone(),
            idle_stop_ms: self.idle_stop_ms,
        };

        let log = self.folder.join("log");
        let mut bubblewrap = Command::new(&self.bubblewrap[0]);
        bubblewrap.args(&self.bubblewrap[1..]).arg("--ro-bind").arg(std::env::current_exe()?);
        bubblewrap.args([KEEPER_IN_GUEST, "--remount-ro", "/", "--as-pid-1", "--cap-drop", "ALL"]);
        if !self.noexec.is_empty() {
            bubblewrap.args(["--cap-add", "CAP_SYS_ADMIN"]);
        }
        bubblewrap.arg(KEEPER_IN_GUEST).arg(serde_json::to_string(&setup)?).env_clear();
        bubblewrap.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        // SAFETY: `detach` makes only system calls that are safe between fork and exec.
        unsafe { bubblewrap.pre_exec(detach) }.spawn()?.wait()?;

        drop(ready_writer);
        if ready.read(&mut [0])? == 0 {
            return Err(io::Error::other(format!("failed to start sandbox: {}", fs::read_to_string(log)?)));
        }
        Ok(())
    }
}

/// Leaves the client's process tree and session, as a daemon's sandbox is in neither.
fn detach() -> io::Result<()> {
    setsid()?;
    // SAFETY: this process has one thread, and both sides go straight on to exec or exit.
    match unsafe { libc::fork() } {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: `_exit` has no preconditions.
        _ => unsafe { libc::_exit(0) },
    }
}
