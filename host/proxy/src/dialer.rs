//! Connects to a server: one DNS lookup, a check of each address, and a dial of those that pass.
//! There is no second lookup, so a name cannot be rebound to a private address after the check.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use pi_sbx_policy::domain::Target;
use pi_sbx_policy::network::{Rules, restricted_range};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use crate::gate::Gate;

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
}

impl From<hyper::Error> for DialError {
    fn from(error: hyper::Error) -> Self {
        Self::Unreachable(error.to_string())
    }
}

pub enum Route {
    Direct(TcpStream),
    /// Through the host's own proxy, with the value of its `Proxy-Authorization`.
    Upstream(TcpStream, Option<HeaderValue>),
}

impl Dialer {
    /// With the system's resolver, and the proxy in the usual environment variables.
    pub fn from_environment() -> Self {
        let resolve =
            async |name: String| Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect());
        Self { resolver: Box::new(move |name| Box::pin(resolve(name))), upstream: Matcher::from_env() }
    }

    /// `scheme` chooses among the host's proxy variables.
    pub(crate) async fn connect(
        &self,
        target: &Target,
        scheme: &str,
        rules: &Rules,
        gate: &Gate,
    ) -> Result<Route, DialError> {
        let fixed = target.fixed_addresses();
        let found = if fixed.is_empty() { (self.resolver)(target.site.to_string()).await } else { Ok(fixed) };
        let upstream =
            format!("{scheme}://{target}").parse::<Uri>().ok().and_then(|uri| self.upstream.intercept(&uri));
        let addresses = match found {
            Ok(found) => check(found, target, rules, gate)?,
            // Behind a proxy, often only the proxy can resolve names.
            Err(_) if upstream.is_some() => Vec::new(),
            Err(error) => return Err(DialError::Unreachable(format!("its name does not resolve ({error})"))),
        };
        let Some(upstream) = upstream.filter(|_| !addresses.iter().any(|address| address.ip().is_loopback()))
        else {
            return dial(&addresses)
                .await
                .map(Route::Direct)
                .map_err(|error| DialError::Unreachable(error.to_string()));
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
            Ok(stream) => Ok(Route::Upstream(stream, upstream.basic_auth().cloned())),
            Err(error) => {
                Err(DialError::Unreachable(format!("the host's own proxy does not answer ({error})")))
            }
        }
    }
}

/// The addresses that the rules allow. It is a refusal if there are some, and none is allowed.
fn check(
    found: Vec<IpAddr>,
    target: &Target,
    rules: &Rules,
    gate: &Gate,
) -> Result<Vec<SocketAddr>, DialError> {
    let (mut passed, mut refusal) = (Vec::new(), None);
    for address in found.into_iter().map(|address| address.to_canonical()) {
        let is_own = restricted_range(address).is_none() && is_own(address);
        if let Some(denial) = rules.address_denial(address, target.port, is_own) {
            refusal.get_or_insert(denial.explain(&*gate.frontend));
            continue;
        }
        // Only shadow mode lets a denied address get this far.
        if let Some(reason) = rules.denies_address(address, target.port) {
            gate.record_waiver(target, reason);
        }
        passed.push(SocketAddr::new(address, target.port));
    }
    match refusal {
        Some(why) if passed.is_empty() => Err(DialError::Refused(why)),
        _ => Ok(passed),
    }
}

/// Whether this machine has the address. The kernel then picks it as the source too. Nothing is sent.
fn is_own(address: IpAddr) -> bool {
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
