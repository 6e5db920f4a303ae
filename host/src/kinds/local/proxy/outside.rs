//! The way from the proxy to a server: one lookup, a check of each address, and a dial of those that pass.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::rules::{Rules, restriction};
use super::{Failure, Gate};
use crate::policy::pattern::Target;

const DIAL_TIME: Duration = Duration::from_secs(30);
/// An address that does not answer holds up the next for this long.
const HEAD_START: Duration = Duration::from_millis(250);

pub type Resolver = Box<dyn Fn(String) -> LocalBoxFuture<'static, io::Result<Vec<IpAddr>>>>;

pub struct Outside {
    pub resolver: Resolver,
    pub upstream: Matcher,
}

pub enum Way {
    Direct(TcpStream),
    /// To the host's own proxy, with what it wants to be shown.
    Upstream(TcpStream, Option<HeaderValue>),
}

impl Outside {
    pub fn of_host() -> Self {
        let resolve =
            async |name: String| Ok(lookup_host((name, 0)).await?.map(|address| address.ip()).collect());
        Self { resolver: Box::new(move |name| Box::pin(resolve(name))), upstream: Matcher::from_env() }
    }

    /// `scheme` chooses among the host's proxy variables.
    pub async fn reach(
        &self,
        target: &Target,
        scheme: &str,
        rules: &Rules,
        gate: &Gate,
    ) -> Result<Way, Failure> {
        let fixed = target.fixed_addresses();
        let found = if fixed.is_empty() { (self.resolver)(target.site.to_string()).await } else { Ok(fixed) };
        let upstream =
            format!("{scheme}://{target}").parse::<Uri>().ok().and_then(|uri| self.upstream.intercept(&uri));
        let addresses = match found {
            Ok(found) => check(found, target, rules, gate)?,
            // Behind a proxy, often only the proxy can resolve names.
            Err(_) if upstream.is_some() => Vec::new(),
            Err(error) => return Err(Failure::Unreachable(format!("its name does not resolve ({error})"))),
        };
        let Some(upstream) = upstream.filter(|_| !addresses.iter().any(|address| address.ip().is_loopback()))
        else {
            return dial(&addresses)
                .await
                .map(Way::Direct)
                .map_err(|error| Failure::Unreachable(error.to_string()));
        };
        let uri = upstream.uri();
        if uri.scheme_str() != Some("http") {
            return Err(Failure::Unreachable(
                "the host's own proxy is not an http:// one, and no other kind is supported".into(),
            ));
        }
        let connecting = async {
            let name = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
            dial(&lookup_host(name).await?.collect::<Vec<_>>()).await
        };
        match connecting.await {
            Ok(stream) => Ok(Way::Upstream(stream, upstream.basic_auth().cloned())),
            Err(error) => {
                Err(Failure::Unreachable(format!("the host's own proxy does not answer ({error})")))
            }
        }
    }
}

fn check(
    found: Vec<IpAddr>,
    target: &Target,
    rules: &Rules,
    gate: &Gate,
) -> Result<Vec<SocketAddr>, Failure> {
    let (mut passed, mut refusal) = (Vec::new(), None);
    for address in found.into_iter().map(|address| address.to_canonical()) {
        match rules.against_address(address, target.port, restriction(address).is_none() && is_own(address)) {
            Some(why) => refusal = refusal.or(Some(why)),
            None => passed.push(SocketAddr::new(address, target.port)),
        }
        if let Some(entry) = rules.denied.iter().find(|(pattern, _)| pattern.names(address, target.port))
            && passed.last().is_some_and(|last| last.ip() == address)
        {
            gate.report(target, super::rules::reason(entry));
        }
    }
    match refusal {
        Some(why) if passed.is_empty() => Err(Failure::Refused(why)),
        _ => Ok(passed),
    }
}

/// The kernel would send to one of its own addresses from that same address. Nothing is sent.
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
