//! The worker's first steps in the built-in sandbox, before anything of the project has run.
//!
//! It hands the controller what only a process inside can open, and closes the socket that took it
//! there. So the channel itself needs no frame that asks the host for anything.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use landlock::{
    AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Confinement, PathRules};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::process::forbid_binding;
use crate::tools;

/// Reads the [`Confinement`] to its end. Answers with the proxy's listener, the mount namespace and
/// the root folder, and with one byte: whether binding is forbidden.
pub fn confine(mut controller: UnixStream) -> io::Result<()> {
    let mut bytes = Vec::new();
    controller.read_to_end(&mut bytes)?;
    let Confinement { proxy_port, may_bind, sockets, rules } =
        Confinement::from_bytes(&bytes).ok_or(io::Error::other("the controller's rules are malformed"))?;
    tools::set_path_rules(PathRules::new(rules).map_err(io::Error::other)?);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, proxy_port))?;
    let (namespace, root) = (File::open("/proc/self/ns/mnt")?, File::open("/")?);
    let binding_forbidden = !may_bind && forbid_binding();
    forbid_outside_sockets(&sockets).map_err(io::Error::other)?;

    let descriptors = [listener.as_fd(), namespace.as_fd(), root.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&controller, &[IoSlice::new(&[binding_forbidden.into()])], &mut attached, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Forbids connecting to Unix sockets other than `allowed`, if the kernel's Landlock can. The controller's
/// mounts hide only the sockets that it has found.
fn forbid_outside_sockets(allowed: &[SandboxPath]) -> Result<(), RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = strict.handle_access(AccessFs::ResolveUnix | AccessFs::Refer) else { return Ok(()) };
    ruleset
        .create()?
        // Any rule about files forbids moves between folders, unless they are granted.
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .add_rules(path_beneath_rules(allowed.iter().map(SandboxPath::as_path), AccessFs::ResolveUnix))?
        .restrict_self()
        .map(drop)
}
