//! ssh's `ProxyCommand` in the built-in sandbox: a CONNECT tunnel on standard input and output.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::thread;

/// The error for a refusal has the proxy's own words.
pub fn tunnel(proxy_port: u16, host: &str, port: u16) -> io::Result<()> {
    let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    let mut proxy = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy_port))?;
    proxy.set_nodelay(true)?;
    proxy.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
    let mut incoming = BufReader::new(proxy.try_clone()?);
    let head: Vec<_> =
        (&mut incoming).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if head.first().and_then(|line| line.split(' ').nth(1)) != Some("200") {
        let mut reason = String::new();
        incoming.read_line(&mut reason)?;
        return Err(io::Error::other(reason.trim_end()));
    }
    thread::Builder::new().spawn(move || {
        copy(io::stdin(), &proxy).ok();
        proxy.shutdown(Shutdown::Write)
    })?;
    copy(incoming, File::from(io::stdout().as_fd().try_clone_to_owned()?))
}

/// `io::copy` would splice, which locks a pipe against its other end while it waits for the socket.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let bytes @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..bytes])?;
    }
    Ok(())
}
