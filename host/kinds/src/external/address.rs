//! A server's URL. Only this computer's will do, since the API has no login.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{fmt, io};

use hyper::Uri;
use tokio::net::TcpStream;

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
/// The hosts that a server answers to. No resolver is asked about them.
const HOSTS: [(&str, &[IpAddr]); 3] = [("127.0.0.1", &[V4]), ("localhost", &[V4, V6]), ("[::1]", &[V6])];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    host: &'static str,
    ips: &'static [IpAddr],
    pub port: u16,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, &'static str> {
        const FORM: &str = "a server's URL has the form http://127.0.0.1:PORT, with nothing else in it";
        let uri: Uri = url.trim().parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|_| uri.scheme().is_some()).ok_or(FORM)?;
        let &(host, ips) = (HOSTS.iter().find(|(host, _)| authority.host().eq_ignore_ascii_case(host)))
            .ok_or("the API has no login, so its host must be 127.0.0.1, localhost or [::1]")?;
        let address = Self { host, ips, port: authority.port_u16().unwrap_or(80) };
        // That leaves out another scheme, a user, a port that is no number, a path, a query and a fragment.
        let typed = url.trim().strip_suffix('/').unwrap_or(url.trim());
        let spellings = [address.to_string(), format!("http://{host}")];
        let is_bare = spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(typed));
        if is_bare && address.port != 0 { Ok(address) } else { Err(FORM) }
    }

    pub fn of(name: &str) -> Self {
        Self::parse(name).expect("the name has been checked")
    }

    /// The value of the `Host` header.
    pub fn authority(self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Connects directly, whatever a proxy variable says.
    pub async fn connect(self) -> io::Result<TcpStream> {
        let mut first_error = None;
        for ip in self.ips {
            match TcpStream::connect(SocketAddr::new(*ip, self.port)).await {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                // A machine with no IPv6 would hide that nothing listens.
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.expect("every host has an address"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.authority())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_on_loopback_has_one_spelling() {
        for (typed, url) in [
            ("http://127.0.0.1:8686", "http://127.0.0.1:8686"),
            (" HTTP://LocalHost:8687/\r\n", "http://localhost:8687"),
            ("http://[::1]:8688/", "http://[::1]:8688"),
            ("http://localhost", "http://localhost:80"),
        ] {
            assert_eq!(Address::parse(typed).unwrap().to_string(), url);
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for host in
            ["example.test", "0.0.0.0", "127.0.0.1.example.test", "localhost@example.test", "2130706433"]
        {
            assert!(Address::parse(&format!("http://{host}:1")).unwrap_err().contains("no login"), "{host}");
        }
        for rest in [":0", ":65536", ":x", ":", ":1/codex", ":1?a", ":1#a", ":1//", ":1 a", ":1\r\nA: b"] {
            assert!(Address::parse(&format!("http://localhost{rest}")).is_err(), "{rest}");
        }
        for url in ["", "localhost:1", "https://localhost:1", "ws://localhost:1", "http://me:pw@localhost:1"]
        {
            assert!(Address::parse(url).unwrap_err().contains("the form"), "{url}");
        }
    }
}
