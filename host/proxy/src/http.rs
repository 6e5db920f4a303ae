//! The proxy's side of HTTP/1: plain requests, their upgrades, and CONNECT tunnels.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode, Uri, server};
use hyper_util::rt::TokioIo;
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::Rules;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::client::{Client, Delivery, WatchedStream, until_abandoned};
use crate::dialer::{DialError, Dialer, Route};
use crate::gate::Gate;
use crate::server::{MAX_HEAD_BYTES, MAX_HEADERS, Server, tunnel_through};

/// The limit on connections that are served. Each takes two descriptors, and the controller must keep some.
const MAX_SERVED: usize = 256;
/// The connections that the proxy should be given at once. Those that are not served yet wait, and are told so.
pub const MAX_CONNECTIONS: usize = MAX_SERVED + 128;
/// A shorter wait for a slot is not reported. Those of clients that have left come back within it.
const QUIET_WAIT: Duration = Duration::from_millis(1500);
const BUFFER_BYTES: usize = 64 << 10;
/// The hop-by-hop headers, which are not forwarded. Hyper itself handles those that frame a body.
const HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

type Body = Either<Incoming, Full<Bytes>>;

pub struct Proxy {
    gate: Rc<Gate>,
    dialer: Dialer,
    slots: Semaphore,
    has_warned_of_limit: Cell<bool>,
}

impl Proxy {
    pub fn new(gate: Rc<Gate>, dialer: Dialer) -> Rc<Self> {
        Rc::new(Self { gate, dialer, slots: Semaphore::new(MAX_SERVED), has_warned_of_limit: false.into() })
    }

    /// Serves one client until it closes or leaves. Dropping the future also ends its connection to a server.
    pub async fn serve(
        self: Rc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        client: impl Client,
    ) {
        let (delivery, server, tunnel) = Default::default();
        let connection = ProxyConnection { proxy: &self, client: &client, delivery, server, tunnel };
        tokio::select! {
            () = connection.serve(stream) => {}
            () = until_abandoned(&client, &connection.delivery) => {}
        }
    }

    /// Tells the user, once, that connections have to wait.
    pub fn warn_of_limit(&self) {
        if !self.has_warned_of_limit.replace(true) {
            self.gate.frontend.warn(format!(
                "The sandbox has {MAX_SERVED} network connections open, which is the limit. Further ones wait \
                 until a program closes one or ends."
            ));
        }
    }

    async fn take_slot(&self, client: &dyn Client) -> Option<SemaphorePermit<'_>> {
        let mut slot = pin!(self.slots.acquire());
        if let Ok(slot) = timeout(QUIET_WAIT, &mut slot).await {
            return slot.ok();
        }
        self.warn_of_limit();
        let note = format!(
            "A connection had to wait: the sandbox had {MAX_SERVED} open, which is its proxy's limit."
        );
        self.gate.explain(&note, client).await;
        slot.await.ok()
    }
}

/// One connection from the sandbox.
struct ProxyConnection<'a> {
    proxy: &'a Proxy,
    client: &'a dyn Client,
    delivery: Arc<Delivery>,
    /// The server of its last plain request.
    server: RefCell<Option<Server>>,
    /// What the connection becomes once it has left HTTP.
    tunnel: RefCell<Option<LocalBoxFuture<'static, ()>>>,
}

impl ProxyConnection<'_> {
    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let _slot = self.proxy.take_slot(self.client).await;
        let served = server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true)
            // Hyper's own refusal has no words, and a client may end before the note on it is given.
            .max_headers(2 * MAX_HEADERS)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service_fn(|request| self.answer(request)))
            .with_upgrades();
        if served.await.is_err_and(|error| error.is_parse_too_large()) {
            let note = format!("The sandbox's proxy refused a request: {}.", over_head_limit());
            self.proxy.gate.explain(&note, self.client).await;
        }
        if let Some(tunnel) = self.tunnel.take() {
            tunnel.await;
        }
    }

    /// An error closes the client's connection with no response.
    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(target) = target_of(request.uri(), is_tunnel) else {
            return Ok(text(
                StatusCode::BAD_REQUEST,
                "This is pi-sbx's proxy. It takes http:// URLs, and CONNECT with a host and port.",
            ));
        };
        let gate = &self.proxy.gate;
        let outcome = async {
            if request.headers().len() > MAX_HEADERS {
                return Err(DialError::Refused(over_head_limit()));
            }
            let rules = gate.current_rules();
            gate.admit(&target, &rules, self.client).await.map_err(DialError::Refused)?;
            match is_tunnel {
                true => self.open_tunnel(request, &target, &rules).await,
                false => self.forward(request, &target, &rules).await,
            }
        };
        let (status, why) = match outcome.await {
            Ok(response) => return Ok(response),
            Err(DialError::Closed(error)) => return Err(error),
            Err(DialError::Refused(why)) => {
                (StatusCode::FORBIDDEN, format!("The sandbox refused a connection to {target}: {why}."))
            }
            Err(DialError::Unreachable(why)) => {
                (StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not reach {target}: {why}."))
            }
        };
        // Few programs print a proxy's response, so the model gets it as a note too.
        gate.explain(&why, self.client).await;
        Ok(text(status, &why))
    }

    /// `scheme` chooses among the host's proxy variables. Also returns the addresses that passed.
    async fn connect(
        &self,
        target: &Target,
        scheme: &str,
        rules: &Rules,
    ) -> Result<(WatchedStream, Route, Vec<IpAddr>), DialError> {
        let Proxy { gate, dialer, .. } = self.proxy;
        let found = dialer.resolve(target, scheme).await?;
        let passed =
            gate.admit_addresses(target, &found, rules, self.client).await.map_err(DialError::Refused)?;
        let (stream, route) = dialer.connect(target, scheme, &passed).await?;
        Ok((WatchedStream { stream, delivery: self.delivery.clone() }, route, passed))
    }

    async fn open_tunnel(
        &self,
        request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Body>, DialError> {
        self.server.take();
        let client = upgrade::on(request);
        self.tunnel.replace(Some(match self.connect(target, "https", rules).await? {
            (stream, Route::Direct, _) => Box::pin(copy_tunnel(client, stream)),
            (stream, Route::Upstream(login), _) => {
                Box::pin(copy_tunnel(client, TokioIo::new(tunnel_through(stream, login, target).await?)))
            }
        }));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Body>, DialError> {
        // The client's own Host header could reach another site on the same server.
        let authority = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let host = HeaderValue::from_str(authority.unwrap_or_default()).expect("it was a valid URI");
        let wants_upgrade = connection_options(request.headers()).iter().any(|option| option == "upgrade");
        drop_hop_headers(request.headers_mut(), wants_upgrade);
        request.headers_mut().insert(header::HOST, host);
        let client = wants_upgrade.then(|| upgrade::on(&mut request));

        let mut response = self.send(request, target, rules).await?;
        let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if is_upgraded {
            let unasked = || DialError::Unreachable("it switched protocols unasked".into());
            let (client, server) = (client.ok_or_else(unasked)?, upgrade::on(&mut response).await?);
            self.tunnel.replace(Some(Box::pin(copy_tunnel(client, TokioIo::new(server)))));
        }
        // A 426 names the protocols that the server wants.
        let keeps_upgrade = is_upgraded || response.status() == StatusCode::UPGRADE_REQUIRED;
        drop_hop_headers(response.headers_mut(), keeps_upgrade);
        Ok(response.map(Either::Left))
    }

    /// Sends a request on the connection of the one before it, if that leads to the same target.
    async fn send(
        &self,
        mut request: Request<Incoming>,
        target: &Target,
        rules: &Rules,
    ) -> Result<Response<Incoming>, DialError> {
        if let Some(mut server) = self.server.take().filter(|server| server.target == *target)
            && server.is_open().await
        {
            let admitted = self.proxy.gate.admit_addresses(target, &server.addresses, rules, self.client);
            if admitted.await.map_err(DialError::Refused)?.len() == server.addresses.len() {
                request = match server.send(request).await {
                    Ok(response) => return Ok(self.keep(server, response)),
                    Err((_, Some(unsent))) => unsent,
                    Err((error, None)) if error.is_parse() => return Err(unusable(error)),
                    Err((error, None)) => return Err(DialError::Closed(error)),
                };
            }
        }
        let (stream, route, addresses) = self.connect(target, "http", rules).await?;
        let mut server = Server::start(stream, route, target.clone(), addresses).await?;
        let response = server.send(request).await.map_err(|(error, _)| unusable(error))?;
        Ok(self.keep(server, response))
    }

    fn keep(&self, server: Server, response: Response<Incoming>) -> Response<Incoming> {
        self.server.replace(Some(server));
        response
    }
}

fn unusable(error: hyper::Error) -> DialError {
    match error.is_parse_too_large() {
        true => DialError::Unreachable(format!("in its response, {}", over_head_limit())),
        false => error.into(),
    }
}

fn over_head_limit() -> String {
    format!("the headers are over the limit of {MAX_HEADERS}, or of {} KiB", MAX_HEAD_BYTES >> 10)
}

async fn copy_tunnel(client: OnUpgrade, mut server: impl AsyncRead + AsyncWrite + Unpin) {
    if let Ok(client) = client.await {
        copy_bidirectional_with_sizes(&mut TokioIo::new(client), &mut server, BUFFER_BYTES, BUFFER_BYTES)
            .await
            .ok();
    }
}

fn target_of(uri: &Uri, is_tunnel: bool) -> Option<Target> {
    let port = if is_tunnel {
        uri.port_u16()?
    } else {
        matches!(uri.scheme_str()?, "http" | "ws").then_some(uri.port_u16().unwrap_or(80))?
    };
    Some(Target { site: uri.host()?.parse().ok()?, port }).filter(|_| port > 0)
}

/// The words of the `Connection` headers, in lower case.
fn connection_options(headers: &HeaderMap) -> Vec<String> {
    let values = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|names| names.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect()
}

/// An upgrade keeps `Upgrade`, and the headers that `Connection` names with it, such as `HTTP2-Settings`.
fn drop_hop_headers(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let named = if keeps_upgrade { Vec::new() } else { connection_options(headers) };
    for name in named.iter().map(String::as_str).chain(HOP_HEADERS) {
        if !(keeps_upgrade && matches!(name, "connection" | "upgrade")) {
            headers.remove(name);
        }
    }
}

fn text(status: StatusCode, words: &str) -> Response<Body> {
    let response =
        Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.body(Either::Right(format!("{words}\n").into())).expect("these are fixed parts")
}
