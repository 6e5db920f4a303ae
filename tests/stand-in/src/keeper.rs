//! Process 1 of a sandbox. It starts each exec and reaps orphans; when it exits, the kernel ends the rest.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{MountFlags, mount_remount};
use rustix::process::{DumpableBehavior, WaitOptions, set_dumpable_behavior, setsid, wait};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags, set_capabilities, unshare_unsafe};
use serde::{Deserialize, Serialize};

use crate::link::{self, Exec, Request};

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub listener: RawFd,
    /// A pidfd of the test's process.
    pub owner: RawFd,
    pub status: RawFd,
    pub ready: RawFd,
    pub noexec: Vec<String>,
    pub idle_stop_ms: Option<u32>,
}

struct Guest {
    pid: u32,
    client: u32,
    stream: UnixStream,
    held_stdin: Option<OwnedFd>,
    _held_outputs: Vec<OwnedFd>,
}

pub fn run(setup: &str) -> io::Result<i32> {
    let setup: Setup = serde_json::from_str(setup)?;
    let listener = UnixListener::from(adopt(setup.listener)?);
    let owner = adopt(setup.owner)?;
    let status = File::from(adopt(setup.status)?);
    forbid_execution(&setup.noexec)?;
    // Guests have this user id too, and must not reach the host through /proc/1.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut exits = child_exits()?;
    set_status(&status, "running")?;
    // The client that started this may have been killed, while the next one already waits.
    File::from(adopt(setup.ready)?).write_all(b"!").ok();

    let mut guests = Vec::new();
    loop {
        let idle_stop = setup.idle_stop_ms.filter(|_| guests.is_empty());
        let timeout = idle_stop.and_then(|ms| Timespec::try_from(Duration::from_millis(ms.into())).ok());
        let mut watched = [
            PollFd::new(&owner, PollFlags::IN),
            PollFd::new(&exits, PollFlags::IN),
            PollFd::new(&listener, PollFlags::IN),
        ];
        let events = poll(&mut watched, timeout.as_ref())?;
        let [orphaned, exited, called] = watched.map(|watch| !watch.revents().is_empty());
        if events == 0 || orphaned {
            break;
        }
        if exited {
            exits.read_exact(&mut [0; size_of::<libc::signalfd_siginfo>()])?;
            reap(&mut guests);
        }
        if called {
            let (stream, _) = listener.accept()?;
            match link::receive(&stream) {
                Ok((Request::Exec { client, exec }, pipes)) => {
                    guests.extend(start(client, &exec, pipes, stream)?)
                }
                Ok((Request::EndStdin { client }, _)) => guests
                    .iter_mut()
                    .filter(|guest| guest.client == client)
                    .for_each(|guest| guest.held_stdin = None),
                Ok((Request::Stop, _)) => {
                    end_all();
                    drop(listener);
                    return Ok(0);
                }
                // The client was killed halfway through its request.
                Err(_) => {}
            }
        }
    }
    set_status(&status, "stopped").map(|()| 0)
}

fn adopt(inherited: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the client left this descriptor open for the keeper, which adopts each one once.
    let fd = unsafe { OwnedFd::from_raw_fd(inherited) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

fn set_status(file: &File, status: &str) -> io::Result<()> {
    file.write_all_at(status.as_bytes(), 0)?;
    file.set_len(status.len() as u64)
}

/// Bubblewrap has no option for `noexec`.
fn forbid_execution(mounts: &[String]) -> io::Result<()> {
    if !mounts.is_empty() {
        // SAFETY: a new mount namespace leaves the descriptor table alone.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    }
    for mount in mounts {
        mount_remount(
            mount,
            MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
            "",
        )?;
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

fn mask_child_signal(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and each pointer is valid for its call.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigprocmask(how, &set, ptr::null_mut());
        set
    }
}

fn child_exits() -> io::Result<File> {
    // SAFETY: the set is valid for the call.
    match unsafe { libc::signalfd(-1, &mask_child_signal(libc::SIG_BLOCK), 0) } {
        -1 => Err(io::Error::last_os_error()),
        fd => adopt(fd).map(File::from),
    }
}

fn start(client: u32, exec: &Exec, mut pipes: Vec<OwnedFd>, stream: UnixStream) -> io::Result<Option<Guest>> {
    let mut held = pipes.split_off(3).into_iter().filter(|_| exec.hold_stdio);
    let [stdin, stdout, stderr] = <[OwnedFd; 3]>::try_from(pipes).map_err(|_| ErrorKind::InvalidData)?;
    let mut command = Command::new(&exec.command[0]);
    command.args(&exec.command[1..]).env_clear().envs(&exec.env).current_dir(&exec.workdir);
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr);
    let prepare = || {
        mask_child_signal(libc::SIG_UNBLOCK);
        Ok(setsid().map(drop)?)
    };
    // SAFETY: `prepare` makes only system calls that are safe between fork and exec.
    match unsafe { command.pre_exec(prepare) }.spawn() {
        Ok(child) => {
            let held_stdin = held.next();
            Ok(Some(Guest { pid: child.id(), client, stream, held_stdin, _held_outputs: held.collect() }))
        }
        Err(error) => {
            writeln!(File::from(stdout), "OCI runtime exec failed: {:?}: {error}", exec.command[0]).ok();
            (&stream).write_all(&[if error.kind() == ErrorKind::NotFound { 127 } else { 126 }]).ok();
            Ok(None)
        }
    }
}

fn reap(guests: &mut Vec<Guest>) {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        for mut guest in guests.extract_if(.., |guest| guest.pid == pid.as_raw_pid() as u32) {
            guest.stream.write_all(&[code.unwrap_or(1) as u8]).ok();
        }
    }
}

fn end_all() {
    // SAFETY: `kill` takes no pointer. As process 1 of its own namespace, the keeper reaches only guests.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    while wait(WaitOptions::empty()).is_ok() {}
}
