//! `/sbx forward`: ports on the host's loopback that lead into the sandbox. Each connection is a
//! call on the channel, so it works in every kind of sandbox and only the host can start one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::{Rc, Weak};

use pi_sbx_protocol::{Call, CallEvent, Client, Reply, Request, SandboxPath, Tool, limits};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::accept::serve_each;
use crate::problem::Problem;
use crate::user::User;
use crate::which::Which;

/// Over all ports. The rest of the channel's calls are kept for tools.
const MAX_CONNECTIONS: usize = limits::CALLS / 2;
const USAGE: &str = "Use `/sbx forward PORT [HOST_PORT]`, or `/sbx forward stop PORT`.";

pub struct Forwards {
    which: RefCell<Option<Which>>,
    client: RefCell<Option<Client>>,
    /// By the sandbox's port: the host's, and what closes it.
    ports: RefCell<BTreeMap<u16, (u16, DropGuard)>>,
    room: Rc<Semaphore>,
}

impl Default for Forwards {
    fn default() -> Self {
        let room = Rc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { which: RefCell::default(), client: RefCell::default(), ports: RefCell::default(), room }
    }
}

impl Forwards {
    /// Ports outlast a reconnection, but never lead to another sandbox than the user opened them to.
    pub fn lead_to(&self, which: &Which, client: &Client, user: &User) {
        let is_another = self.which.replace(Some(which.clone())).as_ref() != Some(which);
        if is_another {
            self.close("the sandbox changed", user);
        }
        self.client.replace(Some(client.clone()));
    }

    pub fn close(&self, why: &str, user: &User) {
        if !self.ports.take().is_empty() {
            user.warn(format!("The forwarded ports were closed, because {why}."));
        }
    }

    pub fn pause(&self) {
        self.client.take();
    }

    pub async fn command(self: &Rc<Self>, argument: &str, user: &User) -> Result<String, Problem> {
        match argument.split_whitespace().collect::<Vec<_>>()[..] {
            [] if self.ports.borrow().is_empty() => Ok(format!("No port is forwarded. {USAGE}")),
            [] => {
                let ports = self.ports.borrow();
                Ok(ports.iter().map(|(port, (host, _))| route(*host, *port)).collect::<Vec<_>>().join("\n"))
            }
            ["stop", port] => match self.ports.borrow_mut().remove(&parse_port(port, 1)?) {
                Some(_) => Ok(format!("Port {port} is no longer forwarded.")),
                None => Err(Problem::new(
                    format!("Port {port} is not forwarded."),
                    "`/sbx forward` lists those that are.",
                )),
            },
            [port] => self.open(parse_port(port, 1)?, parse_port(port, 1)?, user).await,
            [port, host_port] => self.open(parse_port(port, 1)?, parse_port(host_port, 0)?, user).await,
            _ => Err(Problem::new("That is too many words.", USAGE)),
        }
    }

    async fn open(self: &Rc<Self>, port: u16, host_port: u16, user: &User) -> Result<String, Problem> {
        if self.client.borrow().is_none() {
            return Err(Problem::new(
                "No sandbox is ready.",
                "Choose one with `/sbx`, then forward the port.",
            ));
        }
        if let Some((host_port, _)) = self.ports.borrow().get(&port) {
            return Ok(format!("{} already.", route(*host_port, port).trim_end_matches('.')));
        }
        let bound = listen(host_port).await;
        let (address, listener) =
            bound.and_then(|bound| Ok((bound.local_addr()?, bound))).map_err(|error| {
                Problem::new(
                    format!("Port {host_port} of the host cannot be opened: {error}."),
                    format!("`/sbx forward {port} 0` takes any free one."),
                )
            })?;
        let forward =
            Rc::new(Forward { all: Rc::downgrade(self), port, user: user.clone(), failing: false.into() });
        let closed = CancellationToken::new();
        let serving = serve_each(listener, MAX_CONNECTIONS, move |stream| forward.clone().serve(stream));
        spawn_local(closed.clone().run_until_cancelled_owned(serving));
        self.ports.borrow_mut().insert(port, (address.port(), closed.drop_guard()));
        Ok(route(address.port(), port))
    }
}

/// Refuses a port on which a server of the host's has `localhost`'s clients, which it would take over.
async fn listen(port: u16) -> io::Result<TcpListener> {
    let wildcards = [Ipv6Addr::UNSPECIFIED.into(), IpAddr::from(Ipv4Addr::UNSPECIFIED)];
    // Linux itself refuses an address beside a wildcard. macOS does not.
    let wildcards = wildcards.into_iter().filter(|_| !cfg!(target_os = "linux"));
    if port != 0 && wildcards.chain([Ipv6Addr::LOCALHOST.into()]).any(|address| is_taken(address, port)) {
        return Err(io::ErrorKind::AddrInUse.into());
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

/// It binds without listening, so no client ever sees it, and no server is disturbed.
fn is_taken(address: IpAddr, port: u16) -> bool {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let bound = socket
        .and_then(|socket| socket.set_reuseaddr(true).and_then(|()| socket.bind((address, port).into())));
    bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

fn route(host_port: u16, port: u16) -> String {
    format!("http://127.0.0.1:{host_port} leads to port {port} in the sandbox.")
}

fn parse_port(text: &str, lowest: u16) -> Result<u16, Problem> {
    let port = text.parse().ok().filter(|port| *port >= lowest);
    port.ok_or_else(|| Problem::new(format!("\"{text}\" is not a port from {lowest} to 65535."), USAGE))
}

struct Forward {
    all: Weak<Forwards>,
    port: u16,
    user: User,
    /// A browser that keeps trying gets one warning.
    failing: Cell<bool>,
}

impl Forward {
    async fn serve(self: Rc<Self>, stream: TcpStream) {
        let Some(room) = self.all.upgrade().map(|all| all.room.clone()) else { return };
        let _place = room.acquire().await;
        let Some(client) = self.all.upgrade().and_then(|all| all.client.borrow().clone()) else { return };
        let (tool, path) = (Tool::Forward { port: self.port }, SandboxPath::default());
        let Ok(call) = client.call(Request { tool, path, given_path: String::new(), body_bytes: 0 }) else {
            return;
        };
        if let Some(cause) = self.carry(stream, call).await
            && !self.failing.replace(true)
        {
            let what = format!("Nothing answered on port {} in the sandbox.", self.port);
            self.user.warn(Problem::new(what, "Start the server there.").quoting(&cause).to_string());
        }
    }

    /// Returns the worker's words, if the call failed before the server had said anything.
    async fn carry(&self, mut stream: TcpStream, mut call: Call) -> Option<String> {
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
                self.failing.set(false);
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
