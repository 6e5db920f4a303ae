//! The sandbox's only way to a network: an HTTP and CONNECT proxy. Its listener lies in the sandbox's
//! network namespace, so no other process of the host can use it.

mod callers;
mod gate;
mod outside;
mod rules;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
pub use callers::{CALL_VARIABLE, Callers};
use futures_util::future::LocalBoxFuture;
pub use gate::Gate;
use http_body_util::{Either, Empty, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri, client, server, upgrade};
use hyper_util::rt::TokioIo;
pub use outside::Outside;
use outside::Way;
pub use rules::{Rules, Verdict};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::accept::serve_each;
use crate::policy::pattern::Target;

/// Each takes two descriptors, and the controller must keep some.
const MAX_CONNECTIONS: usize = 256;
const BUFFER_BYTES: usize = 64 << 10;
/// They concern one connection. Hyper itself sees to the framing of bodies.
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

pub enum Failure {
    Refused(String),
    Unreachable(String),
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub async fn serve(listener: TcpListener, gate: Rc<Gate>, outside: Outside, callers: Callers) {
    let outside = Rc::new(outside);
    serve_each(listener, MAX_CONNECTIONS, |stream: TcpStream| {
        let port = stream.peer_addr().map_or(0, |address| address.port());
        Visit {
            gate: gate.clone(),
            outside: outside.clone(),
            callers: callers.clone(),
            port,
            tasks: RefCell::default(),
        }
        .serve(stream)
    })
    .await;
}

/// One connection from the sandbox.
struct Visit {
    gate: Rc<Gate>,
    outside: Rc<Outside>,
    callers: Callers,
    /// The client's.
    port: u16,
    /// Its connections to servers, which end with it.
    tasks: RefCell<JoinSet<()>>,
}

impl Visit {
    async fn serve(self, stream: TcpStream) {
        let (visit, tunnel) = (Rc::new(self), Rc::new(RefCell::new(None)));
        let service = service_fn(|request| {
            let (visit, tunnel) = (visit.clone(), tunnel.clone());
            async move { Ok::<_, Infallible>(visit.answer(request, &tunnel).await) }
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
            let rules = self.gate.rules();
            self.gate.admit(&target, &rules).await.map_err(Failure::Refused)?;
            let way = self
                .outside
                .reach(&target, if is_tunnel { "https" } else { "http" }, &rules, &self.gate)
                .await?;
            if !is_tunnel {
                return self.pass_on(request, way).await;
            }
            tunnel.replace(Some(self.open_tunnel(request, &target, way).await?));
            Ok(Response::new(Either::Right(Full::default())))
        };
        let (status, why) = match outcome.await {
            Ok(response) => return response,
            Err(Failure::Refused(why)) => {
                (StatusCode::FORBIDDEN, format!("The sandbox refused a connection to {target}: {why}."))
            }
            Err(Failure::Unreachable(why)) => {
                (StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not reach {target}: {why}."))
            }
        };
        // Few programs show a proxy's own words.
        self.gate.tell_model(why.clone(), self.callers.find(self.port).await);
        text(status, &why)
    }

    async fn pass_on(&self, mut request: Request<Incoming>, way: Way) -> Result<Response<Body>, Failure> {
        let uri = request.uri().clone();
        let headers = request.headers_mut();
        drop_hop_headers(headers);
        // Another name here would reach another site on the same server.
        let authority = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        headers.insert(
            header::HOST,
            HeaderValue::from_str(authority.unwrap_or_default()).expect("it was a valid URI"),
        );
        let stream = match way {
            Way::Direct(stream) => {
                *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
                stream
            }
            Way::Upstream(stream, login) => {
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
        way: Way,
    ) -> Result<LocalBoxFuture<'static, ()>, Failure> {
        let (stream, login) = match way {
            Way::Direct(stream) => return Ok(Box::pin(carry(request, stream))),
            Way::Upstream(stream, login) => (stream, login),
        };
        let connect = Request::connect(target.to_string()).header(header::HOST, target.to_string());
        let mut connect = connect.body(Empty::<Bytes>::new()).expect("a target is a valid authority");
        connect.headers_mut().extend(login.map(|login| (header::PROXY_AUTHORIZATION, login)));
        let response = self.send(stream, connect).await?;
        if !response.status().is_success() {
            return Err(Failure::Unreachable(format!("the host's own proxy answered {}", response.status())));
        }
        Ok(Box::pin(carry(request, TokioIo::new(upgrade::on(response).await?))))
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
            // One request at a time comes on a connection, so the last one's server is done with.
            *tasks = JoinSet::new();
            tasks.spawn_local(async move { drop(connection.with_upgrades().await) });
        }
        sender.send_request(request).await
    }
}

async fn carry(request: Request<Incoming>, mut server: impl AsyncRead + AsyncWrite + Unpin) {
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
