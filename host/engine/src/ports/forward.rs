//! Ports on the host's loopback that lead into the sandbox.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use pi_sbx_base::accept::serve_each;
use pi_sbx_base::{Frontend, Problem};
use pi_sbx_kinds::SandboxId;
use pi_sbx_protocol::{Client, LOOPBACK_IS_DOWN, Tool};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{MAX_CONNECTIONS, RAISE_LOOPBACK, copy, is_taken, request};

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
    /// One for each open connection, in either direction.
    pub(super) permits: Arc<Semaphore>,
}

impl Forwards {
    pub(crate) fn new(frontend: Rc<dyn Frontend>) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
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
        let Ok(call) = client.call(request(Tool::Forward { port: self.port })) else { return };
        if let Some(cause) = copy(stream, call, || self.has_warned.set(false)).await
            && !self.has_warned.replace(true)
        {
            let what = format!("Nothing answered on port {} in the sandbox.", self.port);
            let fix = if cause == LOOPBACK_IS_DOWN { RAISE_LOOPBACK } else { "Start the server there." };
            self.frontend.warn(Problem::new(what, fix).quoting(&cause).to_string());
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
