//! The network rules, as pure functions.

use std::net::{IpAddr, Ipv4Addr};

use pi_sbx_base::Frontend;

use crate::approvals::Approvals;
use crate::domain::{Pattern, Site, Target};
use crate::merge::Policy;
use crate::setting::Setting;

#[derive(Clone, Default)]
pub struct Rules {
    pub allowed: Vec<Pattern>,
    /// Each pattern with the reason to give for a refusal.
    pub denied: Vec<(Pattern, String)>,
    pub allows_all: bool,
    pub is_shadow: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Unlisted,
    Denied { reason: String },
}

/// Why an address may not be dialled.
pub enum AddressDenial {
    Listed {
        reason: String,
    },
    /// It is not public, and the policy does not name it. `range` says what it is.
    Restricted {
        target: Target,
        range: &'static str,
    },
}

impl AddressDenial {
    pub fn explain(&self, frontend: &dyn Frontend) -> String {
        match self {
            Self::Listed { reason } => reason.clone(),
            Self::Restricted { target, range } => format!(
                "{} is {range} address, which must be listed as such. The user can run `{}`",
                target.site,
                frontend.command(&format!("allow {target}"))
            ),
        }
    }
}

impl Rules {
    pub fn of(policy: &Policy) -> Self {
        let mut rules =
            Self { allows_all: policy.allows_network(), is_shadow: policy.is_shadow(), ..Self::default() };
        for entry in &policy.entries {
            match &entry.setting {
                Setting::AllowDomain(pattern) => rules.allowed.push(pattern.clone()),
                Setting::DenyDomain(pattern) => rules.denied.push((pattern.clone(), entry.as_reason())),
                Setting::Secret(secret) => rules.allowed.extend_from_slice(&secret.domains),
                _ => {}
            }
        }
        rules
    }

    /// Adds the domains that have been approved by now.
    pub fn with_approved(mut self, approvals: &Approvals) -> Self {
        self.allowed.extend(approvals.domains().iter().filter_map(|(pattern, _)| pattern.parse().ok()));
        self
    }

    /// Decides on a request by its name. This comes before any DNS lookup, which alone can carry data out.
    pub fn judge(&self, target: &Target) -> Verdict {
        if let Some((_, reason)) = self.denied.iter().find(|(pattern, _)| pattern.matches(target)) {
            return Verdict::Denied { reason: reason.clone() };
        }
        let is_allowed = self.allows_all
            || self.allowed.iter().any(|pattern| pattern.matches(target))
            || target.fixed_addresses().iter().any(|address| self.allows_address(*address, target.port));
        if is_allowed { Verdict::Allowed } else { Verdict::Unlisted }
    }

    /// Decides on an address, whatever name led to it. `is_own` says that it is one of this machine's.
    pub fn address_denial(&self, address: IpAddr, port: u16, is_own: bool) -> Option<AddressDenial> {
        let address = address.to_canonical();
        let range = restricted_range(address).or(is_own.then_some("this machine's own"));
        // Shadow mode waives rules only for public addresses.
        let is_waived = self.is_shadow && range.is_none();
        if let Some(reason) = self.denies_address(address, port)
            && !is_waived
        {
            return Some(AddressDenial::Listed { reason: reason.into() });
        }
        if let Some(range) = range
            && !self.allows_address(address, port)
        {
            return Some(AddressDenial::Restricted {
                target: Target { site: Site::Address(address), port },
                range,
            });
        }
        None
    }

    /// The reason, if `deniedDomains` names this address.
    pub fn denies_address(&self, address: IpAddr, port: u16) -> Option<&str> {
        self.denied
            .iter()
            .find(|(pattern, _)| pattern.names(address, port))
            .map(|(_, reason)| reason.as_str())
    }

    fn allows_address(&self, address: IpAddr, port: u16) -> bool {
        self.allowed.iter().any(|pattern| pattern.names(address, port))
    }
}

/// What kind of address this is, unless it is a public one.
pub fn restricted_range(address: IpAddr) -> Option<&'static str> {
    let embedded =
        |high: u16, low: u16| restricted_range(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => Some("a loopback"),
        IpAddr::V4(address) => match address.octets() {
            [169, 254, ..] => Some("a link-local"),
            // Also carriers' and VPNs' shared range, and Azure's platform address.
            [10, ..] | [172, 16..32, ..] | [192, 168, ..] | [100, 64..128, ..] | [168, 63, 129, 16] => {
                Some("a private")
            }
            [0, ..] | [192, 0, 0, _] | [224..=255, ..] => Some("a reserved"),
            _ => None,
        },
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to the IPv4 address in them.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0xfe80..0xfec0, ..] => Some("a link-local"),
            [0xfc00..0xfe00 | 0xfec0..0xff00, ..] => Some("a private"),
            [0x2001, 0, ..] => Some("a reserved"),
            [0x2000..0x4000, ..] => None,
            _ => Some("a reserved"),
        },
    }
}

/// Whether a dialog may offer this address: one of a private network, but not a cloud's metadata service.
/// Any other that is not public takes an entry that the user types.
pub fn may_be_offered(address: IpAddr) -> bool {
    match address.to_canonical() {
        // Alibaba's service lies in the shared range.
        IpAddr::V4(address) => {
            address.is_private()
                || matches!(address.octets(), [100, 64..128, ..]) && address.octets() != [100, 100, 100, 200]
        }
        // Those of AWS, Google, Oracle, Akamai and Scaleway.
        IpAddr::V6(address) => {
            address.is_unique_local()
                && !matches!(
                    address.segments(),
                    [0xfd00, 0xec2 | 0xc1 | 0xa9fe | 0x42, ..] | [0xfd20, 0xce, ..]
                )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allowed: &[&str], denied: &[&str]) -> Rules {
        Rules {
            allowed: allowed.iter().map(|text| text.parse().unwrap()).collect(),
            denied: denied.iter().map(|text| (text.parse().unwrap(), "here".into())).collect(),
            ..Rules::default()
        }
    }

    #[test]
    fn only_public_addresses_are_unrestricted() {
        for (kind, addresses) in [
            (Some("a loopback"), "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1 2002:7f00:1::"),
            (Some("a link-local"), "169.254.169.254 fe80::1 febf::1 64:ff9b::a9fe:a9fe"),
            (
                Some("a private"),
                "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254 fc00::",
            ),
            (
                Some("a reserved"),
                "0.1.2.3 192.0.0.192 224.0.0.1 255.255.255.255 ff02::1 ::127.0.0.1 64:ff9b:1::1",
            ),
            (None, "172.15.255.255 172.32.0.0 100.128.0.0 203.0.113.7 2001:db8::1 64:ff9b::cb00:7107"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(restricted_range(address.parse().unwrap()), kind, "{address}");
            }
        }
    }

    #[test]
    fn only_a_private_networks_addresses_are_offered() {
        for (is_offered, addresses) in [
            (true, "10.0.0.5 172.16.0.1 192.168.1.1 100.64.0.1 ::ffff:10.0.0.5 fd12:3456::1"),
            (false, "127.0.0.1 ::1 0.0.0.0 169.254.169.254 fe80::1 224.0.0.1 192.0.0.192 64:ff9b::a00:5"),
            (false, "168.63.129.16 100.100.100.200 ::ffff:100.100.100.200 fd00:ec2::254 fd20:ce::254"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(may_be_offered(address.parse().unwrap()), is_offered, "{address}");
            }
        }
    }

    #[test]
    fn a_restricted_address_must_be_listed_as_such_in_any_mode() {
        let listing = rules(
            &["*", "a.test", "10.0.0.5:80", "localhost:3000", "10.0.0.6"],
            &["10.0.0.6", "203.0.113.9"],
        );
        for is_shadow in [false, true] {
            let rules = Rules { is_shadow, allows_all: true, ..listing.clone() };
            for (address, port, is_own, passes) in [
                ("10.0.0.5", 80, false, true),
                ("::ffff:10.0.0.5", 80, false, true),
                ("10.0.0.5", 81, false, false),
                ("10.0.0.6", 80, false, false),
                ("::1", 3000, false, true),
                ("127.0.0.2", 3000, false, false),
                ("203.0.113.7", 80, false, true),
                ("203.0.113.7", 80, true, false),
                ("203.0.113.9", 80, false, is_shadow),
            ] {
                let refusal = rules.address_denial(address.parse().unwrap(), port, is_own);
                assert_eq!(refusal.is_none(), passes, "{address}:{port}");
            }
        }
    }

    #[test]
    fn a_denial_beats_every_allowance() {
        let mut rules = rules(&["*.a.test"], &["bad.a.test", "*:22"]);
        let judge =
            |rules: &Rules, site: &str, port| rules.judge(&Target { site: site.parse().unwrap(), port });
        assert_eq!(judge(&rules, "b.a.test", 443), Verdict::Allowed);
        assert_eq!(judge(&rules, "b.test", 443), Verdict::Unlisted);
        rules.allows_all = true;
        assert_eq!(judge(&rules, "b.test", 443), Verdict::Allowed);
        assert!(matches!(judge(&rules, "BAD.a.test.", 443), Verdict::Denied { .. }));
        assert!(matches!(judge(&rules, "b.a.test", 22), Verdict::Denied { .. }));
    }
}
