//! Ports on the host's loopback that lead into the sandbox. Each connection is a call on the channel,
//! so it works in every kind of sandbox, and only the host can start one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::{Rc, Weak};

use pi_sbx_base::accept::serve_each;
use pi_sbx_base::{Frontend, Problem};
use pi_sbx_kinds::SandboxId;
use pi_sbx_protocol::{Call, CallEvent, Client, Reply, Request, SandboxPath, Tool, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The limit over all ports. The rest of the channel's calls are kept for tools.
const MAX_CONNECTIONS: usize = limits::CALLS / 2;

pub enum ForwardError {
    NoSandbox,
    /// The sandbox's port is forwarded already, from this port of the host.
    Exists {
        host_port: u16,
    },
    CannotListen(io::Error),
}

pub struct Forwards {
    frontend: Rc<dyn Frontend>,
    sandbox: RefCell<Option<SandboxId>>,
    client: RefCell<Option<Client>>,
    /// For each port of the sandbox: the host's port, and what closes it when dropped.
    ports: RefCell<BTreeMap<u16, (u16, DropGuard)>>,
    permits: Rc<Semaphore>,
}

impl Forwards {
    pub(crate) fn new(frontend: Rc<dyn Frontend>) -> Self {
        let permits = Rc::new(Semaphore::new(MAX_CONNECTIONS));
        Self {
            frontend,
            sandbox: RefCell::default(),
            client: RefCell::default(),
            ports: RefCell::default(),
            permits,
        }
    }

    /// Uses a new connection. Ports outlast a reconnection, but never lead to another sandbox.
    pub(crate) fn retarget(&self, id: &SandboxId, client: &Client) {
        if self.sandbox.replace(Some(id.clone())).as_ref() != Some(id) {
            self.close_all("the sandbox changed");
        }
        self.client.replace(Some(client.clone()));
    }

    pub(crate) fn close_all(&self, why: &str) {
        if !self.ports.take().is_empty() {
            self.frontend.warn(format!("The forwarded ports were closed, because {why}."));
        }
    }

    pub(crate) fn pause(&self) {
        self.client.take();
    }

    /// Each forwarded port of the sandbox, with the host's.
    pub fn list(&self) -> Vec<(u16, u16)> {
        self.ports.borrow().iter().map(|(port, (host_port, _))| (*port, *host_port)).collect()
    }

    /// Returns whether the port was forwarded.
    pub fn close(&self, port: u16) -> bool {
        self.ports.borrow_mut().remove(&port).is_some()
    }

    /// Returns the host's port. With a `host_port` of 0, that is any free one.
    pub async fn open(self: &Rc<Self>, port: u16, host_port: u16) -> Result<u16, ForwardError> {
        if self.client.borrow().is_none() {
            return Err(ForwardError::NoSandbox);
        }
        if let Some(&(host_port, _)) = self.ports.borrow().get(&port) {
            return Err(ForwardError::Exists { host_port });
        }
        let listener = listen(host_port).await.map_err(ForwardError::CannotListen)?;
        let host_port = listener.local_addr().map_err(ForwardError::CannotListen)?.port();
        let forward = Rc::new(Forward {
            all: Rc::downgrade(self),
            port,
            frontend: self.frontend.clone(),
            has_warned: false.into(),
        });
        let closed = CancellationToken::new();
        let frontend = self.frontend.clone();
        let on_full = move || {
            frontend.warn(format!(
                "Port {host_port} forwards {MAX_CONNECTIONS} connections, which is the limit. Further ones wait."
            ))
        };
        let serving =
            serve_each(listener, MAX_CONNECTIONS, on_full, move |stream| forward.clone().serve(stream));
        spawn_local(closed.clone().run_until_cancelled_owned(serving));
        self.ports.borrow_mut().insert(port, (host_port, closed.drop_guard()));
        Ok(host_port)
    }
}

/// Listens on 127.0.0.1, unless that would take `localhost`'s clients from a server of the host.
async fn listen(port: u16) -> io::Result<TcpListener> {
    let wildcards = [Ipv6Addr::UNSPECIFIED.into(), IpAddr::from(Ipv4Addr::UNSPECIFIED)];
    // Linux itself refuses an address beside a wildcard. macOS does not.
    let wildcards = wildcards.into_iter().filter(|_| !cfg!(target_os = "linux"));
    if port != 0 && wildcards.chain([Ipv6Addr::LOCALHOST.into()]).any(|address| is_taken(address, port)) {
        return Err(io::ErrorKind::AddrInUse.into());
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

/// Whether the address is in use. It binds without listening, so no client ever sees it, and no server is disturbed.
fn is_taken(address: IpAddr, port: u16) -> bool {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let bound = socket
        .and_then(|socket| socket.set_reuseaddr(true).and_then(|()| socket.bind((address, port).into())));
    bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

struct Forward {
    all: Weak<Forwards>,
    port: u16,
    frontend: Rc<dyn Frontend>,
    /// Whether the current run of failures has been reported. A browser retries many times.
    has_warned: Cell<bool>,
}

impl Forward {
    async fn serve(self: Rc<Self>, stream: TcpStream) {
        let Some(permits) = self.all.upgrade().map(|all| all.permits.clone()) else { return };
        let _permit = permits.acquire().await;
        let Some(client) = self.all.upgrade().and_then(|all| all.client.borrow().clone()) else { return };
        let (tool, path) = (Tool::Forward { port: self.port }, SandboxPath::default());
        let Ok(call) = client.call(Request { tool, path, given_path: String::new(), body_bytes: 0 }) else {
            return;
        };
        if let Some(cause) = self.copy(stream, call).await
            && !self.has_warned.replace(true)
        {
            let what = format!("Nothing answered on port {} in the sandbox.", self.port);
            self.frontend.warn(Problem::new(what, "Start the server there.").quoting(&cause).to_string());
        }
    }

    /// Copies in both directions. Returns the worker's message if the call failed before any answer came.
    async fn copy(&self, mut stream: TcpStream, mut call: Call) -> Option<String> {
        let (mut reader, mut writer) = stream.split();
        let upload = call.upload();
        let inward = async {
            let mut buffer = vec![0; limits::CHUNK_BYTES];
            loop {
                match reader.read(&mut buffer).await.ok()? {
                    0 => break upload.end().await,
                    bytes => upload.send(&buffer[..bytes]).await,
                }
            }
            pending().await
        };
        let outward = async {
            let mut answered = false;
            loop {
                match call.next().await? {
                    CallEvent::Data(bytes) if bytes.is_empty() => writer.shutdown().await.ok()?,
                    CallEvent::Data(bytes) => writer.write_all(&bytes).await.ok()?,
                    CallEvent::Done(Reply::Failed { message }) if !answered => return Some(message),
                    _ => return None,
                }
                answered = true;
                self.has_warned.set(false);
                call.grant(1);
            }
        };
        tokio::select! {
            failure = inward => failure,
            failure = outward => failure,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_port_that_a_server_has_on_every_address_is_refused_until_it_is_free() {
        let server = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
        let port = server.local_addr().unwrap().port();
        assert!(is_taken(Ipv4Addr::UNSPECIFIED.into(), port));
        assert_eq!(listen(port).await.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        drop(server);
        listen(port).await.unwrap();
    }
}
