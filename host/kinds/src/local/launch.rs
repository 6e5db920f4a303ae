//! Starts the worker under bubblewrap, and takes over what it opens inside.

use std::ffi::OsStr;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use pi_sbx_base::{ClientProcess, Problem};
use pi_sbx_policy::plan::defaults;
use pi_sbx_policy::{AccessPlan, Policy};
use pi_sbx_protocol::SandboxPath;
use pi_sbx_protocol::path_rules::{Confinement, Effect, PathRule};
use pi_sbx_proxy::Secrets;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::environment::{self, PROXY_PORT, Variables};
use super::git::config_copies;
use super::inside::Inside;
use super::layers::{Layer, Layers};
use super::memory::MemoryLimit;
use super::mount_helper::memory_file;
use super::{bubblewrap, java, machine, mount_helper, node, placeholder, secrets, shares, ssh, trust};
use crate::client;
use crate::kind::Context;
use crate::workers::Architecture;

pub const WORKER: &str = "/.pi-sbx/pi-sbx-worker";

/// A sandbox whose worker waits for its channel to be opened.
pub struct Launched {
    pub process: ClientProcess,
    pub layers: Layers,
    /// The proxy's listener on the sandbox's loopback.
    pub listener: OwnedFd,
    pub inside: Inside,
    pub secrets: Option<Rc<Secrets>>,
}

pub async fn start(
    context: &Context,
    policy: &Policy,
    plan: &AccessPlan,
    secrets: Option<Rc<Secrets>>,
) -> Result<(Launched, ChildStdout, ChildStdin), Problem> {
    let failed = |error: io::Error| {
        Problem::new(format!("The built-in sandbox could not be prepared: {error}."), bubblewrap::advice(""))
    };
    let mut layers = Layers::of(plan);
    layers.prepare_caches().map_err(|error| {
        let caches = plan.caches.as_deref().unwrap_or(&plan.home).display();
        Problem::new(
            format!("The sandbox's caches cannot be kept in {caches}: {error}."),
            "Set XDG_CACHE_HOME to a folder that you can write.",
        )
    })?;
    let variables = furnish(&mut layers, policy, plan, secrets.as_deref());
    let limit = policy.memory_limit().map(|(bytes, origin)| MemoryLimit { bytes, origin });
    let mut words = match &limit {
        Some(limit) => limit.wrapper(&context.programs, &plan.workspace).await?,
        None => Vec::new(),
    };
    words.push(bubblewrap::find(context)?.into());
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if limit.is_none() {
        // Not --clearenv: bubblewrap's own environment can be read inside, in /proc/1.
        command.env_clear();
    }
    let arguments = Arguments::of(plan, &layers, &variables, &Architecture::native().worker_path()?);
    let socket = arguments.and_then(|arguments| arguments.give_to(&mut command)).map_err(failed)?;
    let (mut process, reader, writer) = client::spawn(&context.programs, &mut command)?;
    // The command holds the worker's end of the socket, which must close if the worker never starts.
    drop(command);

    let Ok(([listener, namespace, root], binding_forbidden)) =
        hand_over(socket, &confinement(policy, plan)).await
    else {
        let stderr = process.stderr_tail().await;
        return Err(
            Problem::new("The built-in sandbox did not start.", bubblewrap::advice(&stderr)).quoting(&stderr)
        );
    };
    if let Some(limit) = limit {
        limit.check(process.id().unwrap_or_default())?;
    }
    if !policy.allows_binding() && !binding_forbidden {
        context.frontend.warn("allowLocalBinding: false needs Landlock, from Linux 6.7 on. Commands can bind ports, but only on the sandbox's own loopback.".into());
    }
    let inside = Inside { namespace, root };
    shares::complete(plan, &layers, &inside)?;
    Ok((Launched { process, layers, listener, inside, secrets }, reader, writer))
}

/// Adds the user's settings to the layers, and what runtimes need in a sandbox. Returns the variables.
fn furnish(layers: &mut Layers, policy: &Policy, plan: &AccessPlan, secrets: Option<&Secrets>) -> Variables {
    let (mut files, mut variables) = (plan.settings.files.clone(), environment::variables(policy, plan));
    placeholder::ignore(&mut files, plan);
    layers.0.insert(config_copies::FOLDER.into(), Layer::Scratch);
    java::use_proxy(layers, &mut files, &mut variables, plan);
    node::hide_proxy_warning(&mut files, &mut variables, plan);
    ssh::use_agent(layers, &mut files, &mut variables, plan);
    if let Some(secrets) = secrets {
        trust::add_authority(layers, &mut files, &mut variables, plan, &secrets.authority.root);
        secrets::add_placeholders(&mut files, &mut variables, secrets);
    }
    machine::show_limits(layers, policy);
    machine::name_user(layers, plan);
    for (path, content) in files {
        layers.add_file(&path, content);
    }
    variables
}

fn confinement(policy: &Policy, plan: &AccessPlan) -> Confinement {
    // The system's credentials always exist, so a mount hides them. With no rule for them, reads need no check.
    let is_system_credential = |rule: &PathRule| {
        rule.effect == Effect::DenyRead
            && defaults::CREDENTIALS.iter().any(|path| rule.base.as_path() == Path::new(path))
    };
    Confinement {
        proxy_port: PROXY_PORT,
        may_bind: policy.allows_binding(),
        sockets: plan.sockets.iter().map(SandboxPath::new).collect(),
        rules: plan
            .rules
            .0
            .iter()
            .map(|each| each.rule.clone())
            .filter(|rule| !is_system_credential(rule))
            .collect(),
    }
}

/// Bubblewrap's arguments. It reads them from a descriptor, which keeps the values of variables out of `ps`.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    inherited: Vec<OwnedFd>,
}

impl Arguments {
    fn of(plan: &AccessPlan, layers: &Layers, variables: &Variables, worker: &Path) -> io::Result<Self> {
        let mut all = Self::default();
        all.add(bubblewrap::NAMESPACES).add(["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
        for (name, value) in variables {
            all.add(["--setenv", name]).add([value]);
        }
        let late = shares::late(plan, layers);
        for (path, layer) in layers.0.iter().filter(|(path, _)| !late.contains(*path)) {
            match layer {
                Layer::Shared { writable } => {
                    all.add([if *writable { "--bind" } else { "--ro-bind" }]).add([path])
                }
                Layer::Scratch | Layer::EmptyReadOnly => all.add(["--tmpfs"]),
                Layer::Cache(kept) => all.add(["--bind"]).add([kept]),
                Layer::Symlink(target) => all.add(["--symlink"]).add([target]),
                Layer::File(content) => all.add(["--perms", "0644", "--file"]).add_file(content)?,
                Layer::Replacement(content) => {
                    all.add(["--perms", "0644", "--ro-bind-data"]).add_file(content)?
                }
                Layer::View(folder) => all.add(["--ro-bind"]).add([folder]),
            }
            .add([path]);
        }
        all.add(["--ro-bind"]).add([worker]).add([WORKER]);
        all.add(["--perms", "0000", "--dir", mount_helper::COVER_FOR_FOLDERS]);
        all.add(["--perms", "0000", "--file"]).add_file(&[])?.add([mount_helper::COVER_FOR_FILES]);
        for (path, _) in layers.0.iter().filter(|(_, layer)| **layer == Layer::EmptyReadOnly) {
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

/// Sends the worker its rules. Returns its three descriptors, and whether it has forbidden binding.
/// The worker can be trusted here, since nothing else has run in its sandbox yet.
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
