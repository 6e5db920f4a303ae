//! What the user is asked about a request, and in which words.

use std::net::IpAddr;

use pi_sbx_policy::ApprovalScope;
use pi_sbx_policy::domain::{Pattern, Site, Target};

use crate::commands::Source;
use crate::dialer::is_own;

#[derive(Clone, Copy)]
pub enum Permission {
    No,
    Once,
    Remember(ApprovalScope),
    AnyDomain,
}

/// RPC clients know these texts, and may know their order.
const OPTIONS: [(&str, Permission); 6] = [
    ("No", Permission::No),
    ("Allow once", Permission::Once),
    ("Allow for this session", Permission::Remember(ApprovalScope::Session)),
    ("Allow for this project", Permission::Remember(ApprovalScope::Project)),
    ("Always allow", Permission::Remember(ApprovalScope::Always)),
    ("Allow any public domain until this command ends", Permission::AnyDomain),
];

/// What a question is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub target: Target,
    /// The private addresses that the name leads to. There are none while the name itself is not allowed.
    pub addresses: Vec<IpAddr>,
}

impl Subject {
    /// All that a yes allows: the name, and each address.
    pub fn patterns(&self) -> Vec<Pattern> {
        [self.target.clone()].into_iter().chain(self.address_targets()).map(Pattern::from).collect()
    }

    /// What the user would have to list: the address, or else the name.
    pub fn missing_entry(&self) -> Target {
        self.address_targets().next().unwrap_or_else(|| self.target.clone())
    }

    /// Why the rules do not allow it.
    pub fn obstacle(&self) -> String {
        match self.address_targets().next() {
            Some(Target { site, .. }) => format!("{site} is a private address, which must be listed as such"),
            None => "it is not in allowedDomains".into(),
        }
    }

    /// RPC clients know the first line of a question about a name. One about addresses must differ from
    /// it, so that a client which answers by that line allows no more than it means to.
    pub fn title(&self, source: &Source) -> String {
        let shown = |address: &IpAddr| {
            format!("{}{}", Site::Address(*address), if is_own(*address) { " (this machine)" } else { "" })
        };
        let place = match &self.addresses.iter().map(shown).collect::<Vec<_>>()[..] {
            [] => String::new(),
            [one] => format!(" at the private address {one}"),
            several => format!(" at the private addresses {}", several.join(", ")),
        };
        let (origin, span) = match source {
            Source::Running(name) => (format!("Command: {name}"), "until this command ends"),
            Source::Job(Some(name)) => {
                (format!("Background job of an earlier command: {name}"), "for a minute")
            }
            Source::Job(None) => ("Background job of an earlier command.".into(), "for a minute"),
            Source::Unknown => ("The request could not be traced to a command.".into(), "for a minute"),
        };
        format!(
            "The sandbox wants to reach {}{place}. Allow it?\n{origin}\n\"Allow once\" holds {span}.",
            self.target
        )
    }

    pub fn options(&self, source: &Source) -> &'static [(&'static str, Permission)] {
        let offers_any_domain = self.addresses.is_empty() && matches!(source, Source::Running(_));
        &OPTIONS[..OPTIONS.len() - usize::from(!offers_any_domain)]
    }

    fn address_targets(&self) -> impl Iterator<Item = Target> {
        self.addresses.iter().map(|address| Target { site: Site::Address(*address), port: self.target.port })
    }
}
