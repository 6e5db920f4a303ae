//! Whether the sandbox's `localhost` works at all. Some guests leave its interface down.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use pi_sbx_protocol::LOOPBACK_IS_DOWN;

pub fn require() -> io::Result<()> {
    if is_down() { Err(io::Error::other(LOOPBACK_IS_DOWN)) } else { Ok(()) }
}

fn is_down() -> bool {
    let Ok(socket) = UdpSocket::bind("0.0.0.0:0") else { return false };
    // SAFETY: the request is integers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    // SAFETY: the kernel writes within the request, and on success it has set the flags.
    unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &raw mut request) == 0
            && i32::from(request.ifr_ifru.ifru_flags) & libc::IFF_UP == 0
    }
}
