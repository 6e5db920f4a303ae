//! Connects to a server: one DNS lookup, and a dial of the addresses that have passed the gate.
//! There is no second lookup, so a name cannot be rebound to a private address after the check.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use pi_sbx_policy::domain::Target;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

const DIAL_TIME: Duration = Duration::from_secs(30);
/// How long an address that does not answer holds up the next one.
const HEAD_START: Duration = Duration::from_millis(250);

pub type Resolver = Box<dyn Fn(String) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>>>;

pub struct Dialer {
    pub(crate) resolver: Resolver,
    /// The host's own proxy, if it has one.
    pub(crate) upstream: Matcher,
}

pub enum DialError {
    Refused(String),
    Unreachable(String),
    /// The server closed a kept connection under a request. Clients know when to retry that.
    Closed(hyper::Error),
}

impl From<hyper::Error> for DialError {
    fn from(error: hyper::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub enum Route {
    Direct,
    /// Through the host's own proxy, with the value of its `Proxy-Authorization`.
    Upstream(Option<HeaderValue>),
}

impl Dialer {
    /// With the system's resolver, and the proxy in the usual environment variables.
    pub fn from_environment() -> Self {
        let resolve =
            async |name: String| Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect());
        Self { resolver: Box::new(move |name| Box::pin(resolve(name))), upstream: Matcher::from_env() }
    }

    /// `scheme` chooses among the host's proxy variables.
    pub(crate) async fn resolve(&self, target: &Target, scheme: &str) -> Result<Vec<IpAddr>, DialError> {
        let fixed = target.fixed_addresses();
        let found = if fixed.is_empty() { (self.resolver)(target.site.to_string()).await } else { Ok(fixed) };
        match found {
            Ok(found) => Ok(found),
            // Behind a proxy, often only the proxy can resolve names.
            Err(_) if self.upstream_for(target, scheme).is_some() => Ok(Vec::new()),
            Err(error) => Err(DialError::Unreachable(format!("its name does not resolve ({error})"))),
        }
    }

    pub(crate) async fn connect(
        &self,
        target: &Target,
        scheme: &str,
        addresses: &[IpAddr],
    ) -> Result<(TcpStream, Route), DialError> {
        let upstream = self.upstream_for(target, scheme);
        let Some(upstream) = upstream.filter(|_| !addresses.iter().any(IpAddr::is_loopback)) else {
            let addresses: Vec<_> = addresses.iter().map(|address| (*address, target.port).into()).collect();
            return match dial(&addresses).await {
                Ok(stream) => Ok((stream, Route::Direct)),
                Err(error) => Err(DialError::Unreachable(error.to_string())),
            };
        };
        let uri = upstream.uri();
        if uri.scheme_str() != Some("http") {
            return Err(DialError::Unreachable(
                "the host's own proxy is not an http:// one, and no other kind is supported".into(),
            ));
        }
        let connecting = async {
            let name = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
            dial(&lookup_host(name).await?.collect::<Vec<_>>()).await
        };
        match connecting.await {
            Ok(stream) => Ok((stream, Route::Upstream(upstream.basic_auth().cloned()))),
            Err(error) => {
                Err(DialError::Unreachable(format!("the host's own proxy does not answer ({error})")))
            }
        }
    }

    fn upstream_for(&self, target: &Target, scheme: &str) -> Option<Intercept> {
        self.upstream.intercept(&format!("{scheme}://{target}").parse::<Uri>().ok()?)
    }
}

/// Whether this machine has the address. The kernel then picks it as the source too. Nothing is sent.
pub fn is_own(address: IpAddr) -> bool {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect((address, 9)).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}

async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let attempt = async |(address, place): (&SocketAddr, u32)| {
        if place > 0 {
            sleep(HEAD_START * place).await;
        }
        timeout(DIAL_TIME, TcpStream::connect(address)).await?
    };
    let mut attempts: FuturesUnordered<_> = addresses.iter().zip(0..).map(attempt).collect();
    let mut first_error = None;
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or(io::Error::other("it has no address")))
}
