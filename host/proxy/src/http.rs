//! The proxy's side of HTTP/1: plain requests, and CONNECT tunnels.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http_body_util::{Either, Empty, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri, client, server, upgrade};
use hyper_util::rt::TokioIo;
use pi_sbx_base::CallId;
use pi_sbx_policy::domain::Target;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::dialer::{DialError, Dialer, Route};
use crate::gate::Gate;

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

/// Finds the call whose command opened a connection. It is asked only when a request fails.
pub type FindCall = Box<dyn Fn() -> LocalBoxFuture<'static, Option<CallId>>>;

#[derive(Clone)]
pub struct Proxy {
    gate: Rc<Gate>,
    dialer: Rc<Dialer>,
}

impl Proxy {
    pub fn new(gate: Rc<Gate>, dialer: Dialer) -> Self {
        Self { gate, dialer: Rc::new(dialer) }
    }

    /// Serves one client until it closes. Dropping the future also ends its connections to servers.
    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        find_call: FindCall,
    ) {
        let Self { gate, dialer } = self;
        ProxyConnection { gate, dialer, find_call, tasks: RefCell::default() }.serve(stream).await;
    }
}

/// One connection from the sandbox.
struct ProxyConnection {
    gate: Rc<Gate>,
    dialer: Rc<Dialer>,
    find_call: FindCall,
    /// Its connections to servers, which end with it.
    tasks: RefCell<JoinSet<()>>,
}

impl ProxyConnection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let (connection, tunnel) = (Rc::new(self), Rc::new(RefCell::new(None)));
        let service = service_fn(|request| {
            let (connection, tunnel) = (connection.clone(), tunnel.clone());
            async move { Ok::<_, Infallible>(connection.answer(request, &tunnel).await) }
        });
        let mut builder = server::conn::http1::Builder::new();
        builder.preserve_header_case(true).auto_date_header(false);
        builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
        if let Some(tunnel) = tunnel.take() {
            tunnel.await;
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        tunnel: &RefCell<Option<LocalBoxFuture<'static, ()>>>,
    ) -> Response<Body> {
        let is_tunnel = request.method() == Method::CONNECT;
        let Some(target) = target_of(request.uri(), is_tunnel) else {
            return text(
                StatusCode::BAD_REQUEST,
                "This is pi-sbx's proxy. It takes http:// URLs, and CONNECT with a host and port.",
            );
        };
        let outcome = async {
            let rules = self.gate.current_rules();
            self.gate.admit(&target, &rules).await.map_err(DialError::Refused)?;
            let route = self
                .dialer
                .connect(&target, if is_tunnel { "https" } else { "http" }, &rules, &self.gate)
                .await?;
            if !is_tunnel {
                return self.forward(request, route).await;
            }
            tunnel.replace(Some(self.open_tunnel(request, &target, route).await?));
            Ok(Response::new(Either::Right(Full::default())))
        };
        let (status, why) = match outcome.await {
            Ok(response) => return response,
            Err(DialError::Refused(why)) => {
                (StatusCode::FORBIDDEN, format!("The sandbox refused a connection to {target}: {why}."))
            }
            Err(DialError::Unreachable(why)) => {
                (StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not reach {target}: {why}."))
            }
        };
        // Few programs print a proxy's response, so the model gets it as a note too.
        self.gate.frontend.tell_model(why.clone(), (self.find_call)().await);
        text(status, &why)
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        route: Route,
    ) -> Result<Response<Body>, DialError> {
        let uri = request.uri().clone();
        let headers = request.headers_mut();
        drop_hop_headers(headers);
        // The client's own Host header could reach another site on the same server.
        let authority = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        headers.insert(
            header::HOST,
            HeaderValue::from_str(authority.unwrap_or_default()).expect("it was a valid URI"),
        );
        let stream = match route {
            Route::Direct(stream) => {
                *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
                stream
            }
            Route::Upstream(stream, login) => {
                headers.extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
                stream
            }
        };
        let mut response = self.send(stream, request).await?;
        drop_hop_headers(response.headers_mut());
        Ok(response.map(Either::Left))
    }

    async fn open_tunnel(
        &self,
        request: Request<Incoming>,
        target: &Target,
        route: Route,
    ) -> Result<LocalBoxFuture<'static, ()>, DialError> {
        let (stream, login) = match route {
            Route::Direct(stream) => return Ok(Box::pin(copy_tunnel(request, stream))),
            Route::Upstream(stream, login) => (stream, login),
        };
        let connect = Request::connect(target.to_string()).header(header::HOST, target.to_string());
        let mut connect = connect.body(Empty::<Bytes>::new()).expect("a target is a valid authority");
        connect.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
        let response = self.send(stream, connect).await?;
        if !response.status().is_success() {
            return Err(DialError::Unreachable(format!(
                "the host's own proxy answered {}",
                response.status()
            )));
        }
        Ok(Box::pin(copy_tunnel(request, TokioIo::new(upgrade::on(response).await?))))
    }

    async fn send<B>(&self, stream: TcpStream, request: Request<B>) -> hyper::Result<Response<Incoming>>
    where
        B: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let (mut sender, connection) = client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .handshake(TokioIo::new(stream))
            .await?;
        {
            let mut tasks = self.tasks.borrow_mut();
            // One request at a time comes on a connection, so the previous server connection can end.
            *tasks = JoinSet::new();
            tasks.spawn_local(async move { drop(connection.with_upgrades().await) });
        }
        sender.send_request(request).await
    }
}

async fn copy_tunnel(request: Request<Incoming>, mut server: impl AsyncRead + AsyncWrite + Unpin) {
    if let Ok(client) = upgrade::on(request).await {
        copy_bidirectional_with_sizes(&mut TokioIo::new(client), &mut server, BUFFER_BYTES, BUFFER_BYTES)
            .await
            .ok();
    }
}

fn target_of(uri: &Uri, is_tunnel: bool) -> Option<Target> {
    let port = if is_tunnel {
        uri.port_u16()?
    } else {
        (uri.scheme_str()? == "http").then_some(uri.port_u16().unwrap_or(80))?
    };
    Some(Target { site: uri.host()?.parse().ok()?, port }).filter(|_| port > 0)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    let named: Vec<_> = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    for name in named.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}

fn text(status: StatusCode, words: &str) -> Response<Body> {
    let response =
        Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.body(Either::Right(format!("{words}\n").into())).expect("these are fixed parts")
}
