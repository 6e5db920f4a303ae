//! The host and port of a request, and the patterns by which a policy names them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The sandbox's name for the host's loopback. In the sandbox, `localhost` is the sandbox's own.
pub const HOST_ALIAS: &str = "host.sandbox.internal";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    /// In lower case, with no dot at its end.
    Name(String),
    Address(IpAddr),
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let address: Ipv6Addr = inner.parse().map_err(|_| "that is not an IPv6 address")?;
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
        };
        // Resolvers take `2130706433` and `0x7f.1` for addresses.
        let is_number = |label: &str| label.starts_with("0x") || label.bytes().all(|c| c.is_ascii_digit());
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            Ok(Self::Address(address.into()))
        } else if name == HOST_ALIAS {
            Ok(Self::Name("localhost".into()))
        } else if !name.is_ascii() {
            Err("write the name in its ASCII form, with xn--".into())
        } else if name.len() < 254
            && name.split('.').all(is_label)
            && !name.rsplit('.').next().is_some_and(is_number)
        {
            Ok(Self::Name(name))
        } else {
            Err("write example.com, *.example.com, 10.0.0.5 or [::1], with no scheme or path, and :PORT if you like".into())
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub site: Site,
    pub port: u16,
}

impl Target {
    pub fn on_loopback(port: u16) -> Self {
        Self { site: Site::Name("localhost".into()), port }
    }

    /// Its addresses, if they are known without a DNS lookup.
    pub fn fixed_addresses(&self) -> Vec<IpAddr> {
        match &self.site {
            Site::Address(address) => vec![*address],
            Site::Name(name) if name == "localhost" => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Site::Name(_) => Vec::new(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.site, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Sites {
    All,
    /// The subdomains of a name, but not the name itself.
    Under(String),
    One(Site),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("pattern" = r"^(\*|(\*\.)?[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$"))]
pub struct Pattern {
    sites: Sites,
    port: Option<u16>,
}

impl Pattern {
    pub fn matches(&self, target: &Target) -> bool {
        self.port.is_none_or(|port| port == target.port)
            && match (&self.sites, &target.site) {
                (Sites::All, _) => true,
                (Sites::Under(parent), Site::Name(name)) => {
                    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
                }
                (Sites::Under(_), Site::Address(_)) => false,
                (Sites::One(own), site) => own == site,
            }
    }

    /// Whether it names this very address, which `*` does not. `localhost` names 127.0.0.1 and ::1.
    pub fn names(&self, address: IpAddr, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
            && match &self.sites {
                Sites::One(Site::Address(own)) => *own == address,
                Sites::One(Site::Name(name)) => {
                    name == "localhost" && (address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST)
                }
                _ => false,
            }
    }

    pub fn without_port(&self) -> Self {
        Self { sites: self.sites.clone(), port: None }
    }

    pub fn is_any_site(&self) -> bool {
        self.sites == Sites::All
    }

    /// Whether it names this port of the host's loopback, by any of its names.
    pub fn names_loopback(&self, port: u16) -> bool {
        Target::on_loopback(port).fixed_addresses().iter().any(|address| self.names(*address, port))
    }

    /// The port, if it names just one of the host's loopback.
    pub fn loopback_port(&self) -> Option<u16> {
        self.port.filter(|port| self.names_loopback(*port))
    }

    /// Whether it names every port of the host's loopback.
    pub fn is_whole_loopback(&self) -> bool {
        self.port.is_none() && self.example().is_some_and(|target| self.names_loopback(target.port))
    }

    /// A request that it matches, if it is about one site.
    pub fn example(&self) -> Option<Target> {
        let Sites::One(site) = &self.sites else { return None };
        Some(Target { site: site.clone(), port: self.port.unwrap_or(443) })
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (sites, port) = match text.rsplit_once(':') {
            Some((sites, port))
                if !port.contains([']', '/']) && (sites.ends_with(']') || !sites.contains(':')) =>
            {
                (
                    sites,
                    Some(
                        port.parse()
                            .ok()
                            .filter(|port| *port > 0)
                            .ok_or("a port is a number from 1 to 65535")?,
                    ),
                )
            }
            _ => (text, None),
        };
        let sites = match sites.strip_prefix("*.").map(str::parse).transpose()? {
            Some(Site::Name(parent)) => Sites::Under(parent),
            _ if sites == "*" => Sites::All,
            _ => Sites::One(sites.parse()?),
        };
        Ok(Self { sites, port })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Target> for Pattern {
    fn from(Target { site, port }: Target) -> Self {
        Self { sites: Sites::One(site), port: Some(port) }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sites {
            Sites::All => f.write_str("*"),
            Sites::Under(parent) => write!(f, "*.{parent}"),
            Sites::One(site) => site.fmt(f),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_labels_and_ports() {
        for (pattern, site, port, expected) in [
            ("Example.test", "EXAMPLE.test.", 22, true),
            ("example.test", "a.example.test", 443, false),
            ("*.example.test", "a.b.example.test", 443, true),
            ("*.example.test", "example.test", 443, false),
            ("*.example.test", "badexample.test", 443, false),
            ("example.test:443", "example.test", 80, false),
            ("*:22", "192.0.2.1", 22, true),
            ("192.0.2.1", "[::ffff:c000:201]", 80, true),
            ("[2001:db8::1]:80", "[2001:DB8:0::1]", 80, true),
        ] {
            let (pattern, target) =
                (pattern.parse::<Pattern>().unwrap(), Target { site: site.parse().unwrap(), port });
            assert_eq!(pattern.matches(&target), expected, "{pattern} {target}");
            assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
    }

    #[test]
    fn what_could_be_read_two_ways_is_refused() {
        for text in [
            "",
            "a..b",
            "a*.b",
            "*.",
            "::1",
            "a:0",
            "a:65536",
            "a/b",
            "a b",
            "u@a",
            "2130706433",
            "0x7f.1",
            "127.1",
            "*.1.2.3.4",
            "é.test",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
