//! The few raw system calls that the worker's processes are built from.

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{self, AssertUnwindSafe};

use libc::c_int;
use rustix::event::{PollFd, Timespec, poll};
use rustix::process::Pid;

/// Runs `child` in a copy of this process, which exits with its result and never returns.
///
/// # Safety
/// The process must have one thread, or the copy could inherit a lock that nobody will release.
pub unsafe fn fork(child: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    // SAFETY: the caller has no other thread.
    match unsafe { libc::fork() } {
        0 => {
            let succeeded = matches!(panic::catch_unwind(AssertUnwindSafe(child)), Ok(Ok(())));
            // SAFETY: it ends the copy without running the destructors of what the parent owns.
            unsafe { libc::_exit(c_int::from(!succeeded)) }
        }
        pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error),
    }
}

/// Closes every descriptor above standard error but those in `keep`.
///
/// # Safety
/// Whatever owns one of them must never use or drop it again, as holds inside [`fork`].
pub unsafe fn close_all_but(keep: &[RawFd]) {
    let open: Vec<RawFd> = match fs::read_dir("/proc/self/fd") {
        Ok(entries) => entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect(),
        Err(_) => (0..1024).collect(),
    };
    for fd in open.into_iter().filter(|fd| *fd > 2 && !keep.contains(fd)) {
        // SAFETY: the caller has given the descriptor up.
        unsafe { libc::close(fd) };
    }
}

pub fn null() -> io::Result<File> {
    let opened = File::options().read(true).write(true).open("/dev/null");
    opened.map_err(|error| io::Error::new(error.kind(), format!("/dev/null cannot be opened: {error}")))
}

pub fn set_nonblocking(fd: impl AsFd) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}

/// Waits for an event. An interruption counts as one, so callers look and wait again.
pub fn wait_for(fds: &mut [PollFd<'_>], timeout: Option<std::time::Duration>) -> io::Result<()> {
    match poll(fds, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub fn ignore_signal(signal: c_int) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn default_signal(signal: c_int) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

pub struct Signals(pub libc::sigset_t);

impl Signals {
    /// The C library's own signals too, which `sigfillset` leaves out and `posix_spawn` then ignores.
    pub fn all() -> Self {
        let mut set = MaybeUninit::<libc::sigset_t>::uninit();
        // SAFETY: a signal set is an array of bits, and every byte of it is written.
        Self(unsafe {
            set.as_mut_ptr().write_bytes(0xff, 1);
            set.assume_init()
        })
    }

    pub fn of(signals: &[c_int]) -> Self {
        // SAFETY: a signal set is an array of bits, and the empty one has none set.
        let mut set = unsafe { std::mem::zeroed() };
        for signal in signals {
            // SAFETY: the set is initialised.
            unsafe { libc::sigaddset(&mut set, *signal) };
        }
        Self(set)
    }

    /// Blocks these signals and no others.
    pub fn block(&self) {
        // SAFETY: the set is initialised, and the old one is not asked for.
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }

    /// A descriptor that is readable while one of these signals, which must be blocked, is pending.
    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        // SAFETY: the set is initialised.
        match unsafe { libc::signalfd(-1, &self.0, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and has no other owner.
            fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }
}
