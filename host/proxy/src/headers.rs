//! What the proxy reads from the head of a request, and what it takes out.

use hyper::header::{self, HeaderMap};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Uri};
use pi_sbx_policy::domain::Target;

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

pub fn target_of(uri: &Uri, is_tunnel: bool) -> Option<Target> {
    let port = if is_tunnel {
        uri.port_u16()?
    } else {
        matches!(uri.scheme_str()?, "http" | "ws").then_some(uri.port_u16().unwrap_or(80))?
    };
    Some(Target { site: uri.host()?.parse().ok()?, port }).filter(|_| port > 0)
}

/// Whether a request inside a tunnel is for the tunnel's own target. One server may have many sites.
pub fn stays_at<B>(request: &Request<B>, target: &Target) -> bool {
    let is_target = |authority: &Authority| {
        let port = authority.as_str().strip_prefix(authority.host());
        authority.host().parse().as_ref() == Ok(&target.site)
            && port.is_some_and(|port| port.is_empty() || port == format!(":{}", target.port))
    };
    let hosts: Vec<_> = request.headers().get_all(header::HOST).iter().collect();
    request.method() != Method::CONNECT
        && request.uri().authority().is_none_or(is_target)
        && matches!(hosts[..], [host] if Authority::try_from(host.as_bytes()).is_ok_and(|host| is_target(&host)))
}

/// The words of the `Connection` headers, in lower case.
pub fn connection_options(headers: &HeaderMap) -> Vec<String> {
    let values = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|names| names.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect()
}

/// An upgrade keeps `Upgrade`, and the headers that `Connection` names with it, such as `HTTP2-Settings`.
pub fn drop_hop_headers(headers: &mut HeaderMap, keeps_upgrade: bool) {
    let named = if keeps_upgrade { Vec::new() } else { connection_options(headers) };
    for name in named.iter().map(String::as_str).chain(HOP_HEADERS) {
        if !(keeps_upgrade && matches!(name, "connection" | "upgrade")) {
            headers.remove(name);
        }
    }
}

/// Asks for a response in which a value can be found. Returns whether its upgrade, if it wants one, is of that sort.
pub fn ask_for_plain_bytes(headers: &mut HeaderMap) -> bool {
    headers.insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    headers
        .get_all(header::UPGRADE)
        .iter()
        .all(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}
