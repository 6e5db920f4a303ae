//! Between a client and a keeper: one request for each connection, with descriptors.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

const SPACE: usize = rustix::cmsg_space!(ScmRights(6));

#[derive(Deserialize, Serialize)]
pub enum Request {
    /// Comes with the guest's ends of three pipes, then the client's. The answer is the exit code.
    Exec {
        client: u32,
        exec: Exec,
    },
    /// Lets go of a held stdin.
    EndStdin {
        client: u32,
    },
    Stop,
}

#[derive(Deserialize, Serialize)]
pub struct Exec {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: String,
    /// Keeps the client's ends open, so that the guest cannot tell when the client is killed.
    pub hold_stdio: bool,
}

pub fn send(mut stream: &UnixStream, request: &Request, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    sendmsg(stream, &[IoSlice::new(b" ")], &mut control, SendFlags::empty())?;
    stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())
}

pub fn receive(stream: &UnixStream) -> io::Result<(Request, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok((serde_json::from_str(&line)?, descriptors))
}
