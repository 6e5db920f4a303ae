//! What other sandbox extensions put in a `sandbox.json`, and how that is told from a mistake.
//!
//! Their keys are ignored with a warning, as long as that opens nothing which the file means to shut.

use std::net::{IpAddr, Ipv6Addr};

/// The keys of sandbox-runtime and pi-landstrip. They are no mistakes, however much they look like one.
const KNOWN_KEYS: &[&str] = &[
    "allowAppleEvents",
    "allowPty",
    "bwrapPath",
    "credentials",
    "enableWeakerNestedSandbox",
    "enableWeakerNetworkIsolation",
    "enabled",
    "filesystem.allowGitConfig",
    "filesystem.denyReadAlways",
    "filesystem.disabled",
    "git",
    "ignoreViolations",
    "javaAgentJarPath",
    "mandatoryDenySearchDepth",
    "network.allowAllUnixSockets",
    "network.allowMachLookup",
    "network.deniedDomainReasons",
    "network.deniedResolvedAddresses",
    "network.filterRequest",
    "network.httpProxyPort",
    "network.mitmProxy",
    "network.parentProxy",
    "network.socksProxyPort",
    "network.strictAllowlist",
    "network.tlsTerminate",
    "ripgrep",
    "seccomp",
    "shell",
    "socatPath",
    "windows",
];

/// Other tools' names for our denials.
const DENIALS: [(&str, &str); 3] = [
    ("filesystem.deny", "filesystem.denyRead"),
    ("filesystem.denyReadAlways", "filesystem.denyRead"),
    ("network.deny", "network.deniedDomains"),
];
const DENYING_WORDS: [&str; 7] = ["deny", "denied", "block", "forbid", "disallow", "blacklist", "protect"];
/// What our denials are about. One about anything else, such as commands, has no counterpart here.
const DENIED_THINGS: [&str; 8] = ["file", "path", "read", "write", "dir", "network", "domain", "host"];
/// A shorter name is too near to ordinary words for two slips, or for one in another section.
const LONG_NAME: usize = 7;

/// What to make of a list's entry that is not in our own form.
pub enum EntryForm {
    Means(String),
    /// It allows something that we cannot express, so it is left out.
    Unsupported,
    Wrong,
}

pub fn is_known_key(name: &str) -> bool {
    KNOWN_KEYS.contains(&name)
}

pub fn own_name_for(name: &str) -> Option<&'static str> {
    DENIALS.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}

pub fn looks_like_denial(name: &str) -> bool {
    let name = name.to_lowercase();
    [&DENYING_WORDS[..], &DENIED_THINGS].iter().all(|words| words.iter().any(|word| name.contains(word)))
}

/// Our key or section that `name` is a misspelling of, or that it names in the wrong place.
pub fn near_miss<'a>(name: &str, own_names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let split = |name: &str| {
        let (section, key) = name.rsplit_once('.').unwrap_or(("", name));
        (section.to_owned(), key.to_lowercase().replace(['_', '-', ' '], ""))
    };
    let (section, letters) = split(name);
    let distance_to = |own: &'a str| {
        let (own_section, own_letters) = split(own);
        let slips = if own_letters.len() >= LONG_NAME { 2 } else { usize::from(own_section == section) };
        let distance = strsim::osa_distance(&letters, &own_letters);
        (distance <= slips).then_some((distance, own))
    };
    own_names.filter_map(distance_to).min().map(|(_, own)| own)
}

/// A denial is read as widely as it could be meant, and a grant as narrowly.
pub fn entry_form(key: &str, text: &str) -> EntryForm {
    let is_denial = looks_like_denial(key);
    let unsupported = if is_denial { EntryForm::Wrong } else { EntryForm::Unsupported };
    if !key.ends_with("Domains") {
        let below_home = ["$HOME", "${HOME}"].iter().find_map(|home| text.strip_prefix(home));
        return match below_home.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => EntryForm::Means(format!("~{rest}")),
            None if text.starts_with('$') && key != "environment.pass" => unsupported,
            None => EntryForm::Wrong,
        };
    }
    let text = text.trim();
    if text.parse::<Ipv6Addr>().is_ok() {
        return EntryForm::Means(format!("[{text}]"));
    }
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_range = scheme.is_empty() && !path.is_empty() && authority.parse::<IpAddr>().is_ok();
    let has_inner_star = authority.trim_start_matches("*.").contains('*') && authority != "*";
    if is_range || has_inner_star || !path.is_empty() && !is_denial {
        return unsupported;
    }
    let (host, port) =
        authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).unwrap_or((authority, ""));
    let host = if host.starts_with('.') { format!("*{host}") } else { host.into() };
    EntryForm::Means(match (scheme, port) {
        ("", "") => host,
        ("", _) => format!("{host}:{port}"),
        _ if is_denial => host,
        ("http" | "ws", "") => format!("{host}:80"),
        ("https" | "wss", "") => format!("{host}:443"),
        (_, "") => return unsupported,
        _ => format!("{host}:{port}"),
    })
}
