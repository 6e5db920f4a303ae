//! The proxy's HTTP/1 connection to a server, or to the host's own proxy.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, Uri, upgrade};
use hyper_util::rt::TokioIo;
use pi_sbx_base::text::printable;
use pi_sbx_policy::domain::{Site, Target};
use rustls::pki_types::ServerName;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::client::WatchedStream;
use crate::dialer::{DialError, Route};
use crate::tunnel::AnyStream;

/// The limit on the headers of a request, and of a response.
pub const MAX_HEADERS: usize = 1000;
/// The limit on their size.
pub const MAX_HEAD_BYTES: usize = 400 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

/// A byte stream towards a target.
pub struct Link {
    pub stream: AnyStream,
    pub target: Target,
    /// The addresses that it may lead to.
    pub addresses: Vec<IpAddr>,
    pub route: Route,
    /// Whether only the target can read it: it has TLS, or stays on the host's loopback.
    pub is_confidential: bool,
}

impl Link {
    pub fn new(stream: WatchedStream, route: Route, target: Target, addresses: Vec<IpAddr>) -> Self {
        let peer =
            stream.stream.peer_addr().ok().filter(|_| matches!(route, Route::Direct)).map(|peer| peer.ip());
        let is_confidential = peer.is_some_and(|peer| peer.is_loopback());
        Self {
            stream: Box::new(stream),
            target,
            addresses: peer.map_or(addresses, |peer| vec![peer]),
            route,
            is_confidential,
        }
    }

    /// Asks the host's own proxy for a tunnel, if the link leads there.
    pub async fn into_tunnel(self) -> Result<Self, DialError> {
        let Route::Upstream(login) = self.route else { return Ok(self) };
        let connect = Request::connect(self.target.to_string()).header(header::HOST, self.target.to_string());
        let mut connect = connect.body(Empty::<Bytes>::new()).expect("a target is a valid authority");
        add_login(&mut connect, login);
        let (mut sender, _connection) = handshake(self.stream).await?;
        let response = sender.send_request(connect).await?;
        if !response.status().is_success() {
            return Err(DialError::Unreachable(format!(
                "the host's own proxy answered {}",
                response.status()
            )));
        }
        Ok(Self {
            stream: Box::new(TokioIo::new(upgrade::on(response).await?)),
            route: Route::Direct,
            ..self
        })
    }

    pub async fn into_tls(self, connector: &TlsConnector) -> Result<Self, DialError> {
        let connecting = async {
            let name = match self.target.site.clone() {
                Site::Name(name) => ServerName::try_from(name).map_err(io::Error::other)?,
                Site::Address(address) => address.into(),
            };
            timeout(HANDSHAKE_TIME, connector.connect(name, self.stream)).await?
        };
        match connecting.await {
            Ok(stream) => Ok(Self { stream: Box::new(stream), is_confidential: true, ..self }),
            Err(error) => Err(DialError::Unreachable(format!(
                "that domain gets a secret, and its server could not be verified ({:.300}). If it has an authority of \
                 its own, the user can name that in SSL_CERT_FILE or NODE_EXTRA_CA_CERTS on the host",
                printable(&error.to_string())
            ))),
        }
    }
}

/// A connection that carries one client's requests for one target.
pub struct Server {
    pub target: Target,
    /// As for its [`Link`]. Each request checks the addresses again.
    pub addresses: Vec<IpAddr>,
    pub is_confidential: bool,
    route: Route,
    sender: SendRequest<Incoming>,
    _connection: JoinSet<()>,
}

impl Server {
    pub async fn start(
        Link { stream, target, addresses, route, is_confidential }: Link,
    ) -> hyper::Result<Self> {
        let (sender, connection) = handshake(stream).await?;
        Ok(Self { target, addresses, is_confidential, route, sender, _connection: connection })
    }

    /// Whether it can take another request.
    pub async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// Sends a request. The error gives it back as it was, if none of it was sent.
    pub async fn send(
        &mut self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, (hyper::Error, Option<Request<Incoming>>)> {
        let uri = request.uri().clone();
        match &self.route {
            Route::Direct => {
                *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default()
            }
            Route::Upstream(login) => add_login(&mut request, login.clone()),
        }
        self.sender.try_send_request(request).await.map_err(|mut error: TrySendError<_>| {
            let unsent = error.take_message().map(|mut request: Request<Incoming>| {
                *request.uri_mut() = uri;
                request.headers_mut().remove(header::PROXY_AUTHORIZATION);
                request
            });
            (error.into_error(), unsent)
        })
    }
}

fn add_login<B>(request: &mut Request<B>, login: Option<HeaderValue>) {
    request.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
}

/// The connection lasts until its task is dropped. It takes the sloppy responses that curl and browsers take.
async fn handshake<B>(stream: AnyStream) -> hyper::Result<(SendRequest<B>, JoinSet<()>)>
where
    B: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let (sender, connection) = Builder::new()
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_BYTES)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let mut task = JoinSet::new();
    task.spawn_local(async move { drop(connection.with_upgrades().await) });
    Ok((sender, task))
}
