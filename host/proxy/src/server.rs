//! The proxy's HTTP/1 connection to a server, or to the host's own proxy.

use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::upgrade::{self, Upgraded};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use pi_sbx_policy::domain::Target;
use tokio::task::JoinSet;

use crate::client::WatchedStream;
use crate::dialer::{DialError, Route};

/// The limit on the headers of a request, and of a response.
pub const MAX_HEADERS: usize = 1000;
/// The limit on their size.
pub const MAX_HEAD_BYTES: usize = 400 << 10;

/// A connection that carries one client's plain requests for one target.
pub struct Server {
    pub target: Target,
    /// The addresses that it may lead to. Each request checks them again.
    pub addresses: Vec<IpAddr>,
    route: Route,
    sender: SendRequest<Incoming>,
    _connection: JoinSet<()>,
}

impl Server {
    pub async fn start(
        stream: WatchedStream,
        route: Route,
        target: Target,
        mut addresses: Vec<IpAddr>,
    ) -> hyper::Result<Self> {
        if let (Route::Direct, Ok(peer)) = (&route, stream.stream.peer_addr()) {
            addresses = vec![peer.ip()];
        }
        let (sender, connection) = handshake(stream).await?;
        Ok(Self { target, addresses, route, sender, _connection: connection })
    }

    /// Whether it can take another request.
    pub async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// Sends a request that has a whole URL. The error gives it back as it was, if none of it was sent.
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

/// Asks the host's own proxy for a tunnel.
pub async fn tunnel_through(
    upstream: WatchedStream,
    login: Option<HeaderValue>,
    target: &Target,
) -> Result<Upgraded, DialError> {
    let connect = Request::connect(target.to_string()).header(header::HOST, target.to_string());
    let mut connect = connect.body(Empty::<Bytes>::new()).expect("a target is a valid authority");
    add_login(&mut connect, login);
    let (mut sender, _connection) = handshake(upstream).await?;
    let response = sender.send_request(connect).await?;
    if !response.status().is_success() {
        return Err(DialError::Unreachable(format!("the host's own proxy answered {}", response.status())));
    }
    Ok(upgrade::on(response).await?)
}

fn add_login<B>(request: &mut Request<B>, login: Option<HeaderValue>) {
    request.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
}

/// The connection lasts until its task is dropped. It takes the sloppy responses that curl and browsers take.
async fn handshake<B>(stream: WatchedStream) -> hyper::Result<(SendRequest<B>, JoinSet<()>)>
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
