//! Starts the worker under bubblewrap, and takes over what it opens inside.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IoSliceMut, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Confinement, Effect, PathRule};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::Command;

use super::layout::layers::{Layer, Layers};
use super::layout::{Layout, defaults};
use super::memory::Cap;
use super::policy::Policy;
use super::{bubblewrap, git_settings, sealer};
use crate::host::Host;
use crate::kinds::{Channel, FarEnd};
use crate::policy::Setting;
use crate::problem::Problem;
use crate::workers::Architecture;

const WORKER: &str = "/.pi-sbx/pi-sbx-worker";
/// On the sandbox's own loopback. No development server is known to want it.
const PROXY_PORT: u16 = 23128;
const FIXED_VARIABLES: [(&str, &str); 3] = [
    ("LANG", "C.UTF-8"),
    ("NODE_USE_ENV_PROXY", "1"),
    // Or `npm test` would raise a question about the registry.
    ("npm_config_update_notifier", "false"),
];

/// The controller's hold on a running sandbox.
pub struct Inside {
    pub layers: Layers,
    pub listener: OwnedFd,
    pub namespace: OwnedFd,
    pub root: OwnedFd,
}

pub async fn start(host: &Host, policy: &Policy, layout: &Layout) -> Result<(Channel, Inside), Problem> {
    let failed = |error: io::Error| {
        Problem::new(format!("The built-in sandbox could not be prepared: {error}."), bubblewrap::advice(""))
    };
    let mut layers = Layers::of(layout).map_err(|error| {
        let caches = layout.caches.as_deref().unwrap_or(&layout.home).display();
        Problem::new(
            format!("The sandbox's caches cannot be kept in {caches}: {error}."),
            "Set XDG_CACHE_HOME to a folder that you can write.",
        )
    })?;
    for (path, content) in git_settings::files(layout).await {
        layers.add_if_free(path, Layer::File(content));
    }
    let cap = policy.memory().map(|(bytes, origin)| Cap { bytes, origin });
    let mut words = match &cap {
        Some(cap) => cap.wrapper(&layout.workspace).await?,
        None => Vec::new(),
    };
    words.push(bubblewrap::find(host)?.into());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if cap.is_none() {
        // Not --clearenv: bubblewrap's own environment can be read inside, in /proc/1.
        command.env_clear();
    }
    let arguments = Arguments::of(&layers, &variables(policy, layout), &Architecture::NATIVE.worker_path()?);
    let socket = arguments.and_then(|arguments| arguments.give_to(&mut command)).map_err(failed)?;
    let mut channel = Channel::through(&mut command, FarEnd::Worker)?;
    // It holds the worker's end of the socket, which must close if the worker never starts.
    drop(command);

    let process = channel.process.as_mut().expect("the channel is through a process");
    let Ok(([listener, namespace, root], binding_forbidden)) =
        hand_over(socket, &confinement(policy, layout)).await
    else {
        let said = process.last_words().await;
        return Err(
            Problem::new("Could not start a worker in local.", bubblewrap::advice(&said)).quoting(&said)
        );
    };
    if let Some(cap) = cap {
        cap.check(process.id().unwrap_or_default())?;
    }
    if !policy.allows_binding() && !binding_forbidden {
        host.user.warn("allowLocalBinding: false needs Landlock, from Linux 6.7 on. Commands can bind ports, but only on the sandbox's own loopback.".into());
    }
    Ok((channel, Inside { layers, listener, namespace, root }))
}

fn variables(policy: &Policy, layout: &Layout) -> Vec<(String, OsString)> {
    let mut variables = Vec::from(FIXED_VARIABLES.map(|(name, value)| (name.into(), value.into())));
    let names = policy.each(|setting| if let Setting::Variable(name) = setting { Some(name) } else { None });
    variables.extend(names.filter_map(|(name, _)| Some((name.clone(), env::var_os(name)?))));
    let mut path = Vec::new();
    for folder in layout.path.iter().cloned().chain(defaults::SYSTEM_PATH.map(PathBuf::from)) {
        if !path.contains(&folder) {
            path.push(folder);
        }
    }
    variables.push(("PATH".into(), env::join_paths(path).expect("they were split at colons")));
    variables.push(("HOME".into(), layout.home.clone().into()));
    let proxy = format!("http://127.0.0.1:{PROXY_PORT}");
    let own = "localhost,127.0.0.1,::1,0.0.0.0";
    for (name, value) in
        [("http_proxy", &proxy[..]), ("https_proxy", &proxy), ("all_proxy", &proxy), ("no_proxy", own)]
    {
        variables.extend([name.into(), name.to_uppercase()].map(|name| (name, value.into())));
    }
    variables
}

fn confinement(policy: &Policy, layout: &Layout) -> Confinement {
    // These always exist and so are always mounted over. Without them, a read needs no check at all.
    let is_systems = |rule: &PathRule| {
        rule.effect == Effect::DenyRead
            && defaults::CREDENTIALS.iter().any(|path| rule.base.as_path() == Path::new(path))
    };
    Confinement {
        proxy_port: PROXY_PORT,
        may_bind: policy.allows_binding(),
        sockets: layout.sockets.iter().map(SandboxPath::new).collect(),
        rules: layout.rules.0.iter().map(|each| each.rule.clone()).filter(|rule| !is_systems(rule)).collect(),
    }
}

/// Bubblewrap reads them from a descriptor, which keeps the values of variables out of `ps`.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    inherited: Vec<OwnedFd>,
}

impl Arguments {
    fn of(layers: &Layers, variables: &[(String, OsString)], worker: &Path) -> io::Result<Self> {
        let mut all = Self::default();
        all.add(bubblewrap::NAMESPACES).add(["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
        for (name, value) in variables {
            all.add(["--setenv", name]).add([value]);
        }
        for (path, layer) in &layers.0 {
            match layer {
                Layer::Shared { writable } => {
                    all.add([if *writable { "--bind" } else { "--ro-bind" }]).add([path])
                }
                Layer::Scratch | Layer::Hollow => all.add(["--tmpfs"]),
                Layer::Cache(kept) => all.add(["--bind"]).add([kept]),
                Layer::Link(target) => all.add(["--symlink"]).add([target]),
                Layer::File(content) => all.add(["--perms", "0644", "--file"]).add_file(content)?,
            }
            .add([path]);
        }
        all.add(["--ro-bind"]).add([worker]).add([WORKER]);
        all.add(["--perms", "0000", "--dir", sealer::COVER_FOR_FOLDERS]);
        all.add(["--perms", "0000", "--file"]).add_file(&[])?.add([sealer::COVER_FOR_FILES]);
        for (path, _) in layers.0.iter().filter(|(_, layer)| **layer == Layer::Hollow) {
            all.add(["--remount-ro"]).add([path]);
        }
        all.add(["--remount-ro", "/"]);
        Ok(all)
    }

    fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        for word in words {
            self.bytes.extend(word.as_ref().as_bytes().iter().chain(&[0]));
        }
        self
    }

    fn add_file(&mut self, content: &[u8]) -> io::Result<&mut Self> {
        let number = self.inherit(memory_file(content)?);
        Ok(self.add([number]))
    }

    fn inherit(&mut self, descriptor: OwnedFd) -> String {
        self.inherited.push_mut(descriptor).as_raw_fd().to_string()
    }

    /// Returns the controller's end of the socket for the handover.
    fn give_to(mut self, command: &mut Command) -> io::Result<UnixStream> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (list, socket) = (self.inherit(memory_file(&self.bytes)?), self.inherit(theirs.into()));
        command.args(["--args", &list, "--", WORKER, "serve", "--confined", &socket]);
        let keep_open =
            move || Ok(self.inherited.iter().try_for_each(|each| fcntl_setfd(each, FdFlags::empty()))?);
        // SAFETY: between fork and exec it only makes system calls.
        unsafe { command.pre_exec(keep_open) };
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    }
}

fn memory_file(content: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("pi-sbx", MemfdFlags::CLOEXEC)?);
    file.write_all(content).and_then(|()| file.rewind())?;
    Ok(file.into())
}

/// The worker can be believed here: nothing else has run in its sandbox yet.
async fn hand_over(mut socket: UnixStream, confinement: &Confinement) -> io::Result<([OwnedFd; 3], bool)> {
    socket.write_all(&confinement.to_bytes()).await?;
    socket.shutdown().await?;
    socket.async_io(Interest::READABLE, || receive(socket.as_fd())).await
}

fn receive(socket: BorrowedFd) -> io::Result<([OwnedFd; 3], bool)> {
    let (mut flag, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut flag)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let descriptors: Vec<_> = match attached.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    Ok((descriptors.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?, flag == [1]))
}
