//! Starts a program in a session of its own, with every signal at its default.
//!
//! The standard library would have to fork for that, and `posix_spawn` is quicker.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{iter, ptr};

use rustix::io::Errno;
use rustix::process::Pid;

use crate::os::Signals;

/// Each of `descriptors` is given to the program under the number beside it, in order.
pub fn spawn(
    path: Vec<u8>,
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
    descriptors: &[(BorrowedFd<'_>, RawFd)],
    terminal: Option<Vec<u8>>,
) -> Result<Pid, Errno> {
    let (arguments, environment) = (c_strings(arguments)?, c_strings(environment)?);
    let (program, terminal) = (c_string(path)?, terminal.map(c_string).transpose()?);
    let flags =
        libc::POSIX_SPAWN_SETSID | (libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK) as i16;
    let (mut attributes, mut actions) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (attributes, actions) = (attributes.as_mut_ptr(), actions.as_mut_ptr());
    let mut pid = 0;
    // SAFETY: both structures are initialised first, which cannot fail on Linux, and destroyed last.
    // The lists end with a null pointer, and their strings outlive the call.
    let errno = unsafe {
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_setflags(attributes, flags);
        libc::posix_spawnattr_setsigdefault(attributes, &Signals::all().0);
        libc::posix_spawnattr_setsigmask(attributes, &Signals::of(&[]).0);
        let copy = |from, to| libc::posix_spawn_file_actions_adddup2(actions, from, to);
        // The leader of a session takes the first terminal that it opens.
        let opened = terminal.iter().flat_map(|path| {
            [
                libc::posix_spawn_file_actions_addopen(actions, 0, path.as_ptr(), libc::O_RDWR, 0),
                copy(0, 1),
                copy(0, 2),
            ]
        });
        let copied = descriptors.iter().map(|(fd, number)| copy(fd.as_raw_fd(), *number));
        let refusal = opened.chain(copied).find(|errno| *errno != 0);
        let errno = refusal.unwrap_or_else(|| {
            let (argv, envp) = (pointers(&arguments), pointers(&environment));
            libc::posix_spawn(&mut pid, program.as_ptr(), actions, attributes, argv.as_ptr(), envp.as_ptr())
        });
        libc::posix_spawn_file_actions_destroy(actions);
        libc::posix_spawnattr_destroy(attributes);
        errno
    };
    if errno == 0 { Pid::from_raw(pid).ok_or(Errno::SRCH) } else { Err(Errno::from_raw_os_error(errno)) }
}

fn c_strings(strings: Vec<Vec<u8>>) -> Result<Vec<CString>, Errno> {
    strings.into_iter().map(c_string).collect()
}

fn c_string(string: Vec<u8>) -> Result<CString, Errno> {
    CString::new(string).map_err(|_| Errno::INVAL)
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain(iter::once(ptr::null_mut())).collect()
}
