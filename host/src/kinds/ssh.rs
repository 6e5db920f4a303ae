//! Another machine, through the user's own `ssh` and its configuration.

use std::env;

use futures_util::future::LocalBoxFuture;
use tokio::process::Command;

use super::tool::{Tool, is_plain_name};
use super::{Channel, FarEnd, Finding, Kind, Pending, Sandbox, Workplace};
use crate::host::Host;
use crate::problem::Problem;
use crate::process::query;
use crate::which::Which;

const UNKNOWN_HOST: &str = "Host key verification failed";
const REFUSED_KEY: &str = "Permission denied (";
const SSH: Tool = Tool {
    name: "ssh",
    fixes: &[
        (UNKNOWN_HOST, "Connect once with ssh in a terminal, and check the host's key there."),
        (
            REFUSED_KEY,
            "ssh cannot prompt here. Add your key with `ssh-add`, or open a ControlMaster connection first.",
        ),
    ],
};

/// Options on the command line win over the user's configuration.
const OVERRIDES: &[&str] = &[
    // Nothing asks.
    "BatchMode=yes",
    // The far machine gets no way back to this one.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    // The stream carries bytes and nothing else, and stderr only what went wrong.
    "RequestTTY=no",
    "EscapeChar=none",
    "PermitLocalCommand=no",
    "LogLevel=ERROR",
    // The user's master is used if there is one. Ours would outlive us, and lack their forwardings.
    "ControlMaster=no",
];
/// Not every ssh knows these, so each is given only to one that lists it.
const OVERRIDES_IF_KNOWN: &[(&str, &str)] = &[
    ("gssapidelegatecredentials", "no"),
    ("remotecommand", "none"),
    ("sessiontype", "default"),
    ("stdinnull", "no"),
    ("forkafterauthentication", "no"),
];
/// ssh itself needs these, even if `SendEnv` names them.
const NEEDED_VARIABLES: [&str; 3] = ["PATH", "HOME", "SSH_AUTH_SOCK"];

#[derive(Debug, PartialEq, Eq)]
struct Address<'a> {
    user: Option<&'a str>,
    host: &'a str,
    folder: &'a str,
}

impl<'a> Address<'a> {
    /// User and host are kept plain, since ssh may put them in a `ProxyCommand`'s shell line.
    fn parse(name: &'a str) -> Result<Self, String> {
        let before_folder = name.split([':', '[']).next().unwrap_or_default();
        let (user, rest) = match before_folder.rfind('@') {
            Some(at) => (Some(&name[..at]), &name[at + 1..]),
            None => (None, name),
        };
        let (host, folder) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) => (host, ""),
            Some((host, after)) => (host, after.strip_prefix(':').ok_or("only :DIR can follow the \"]\"")?),
            None => rest.split_once(':').unwrap_or((rest, "")),
        };
        if !is_plain_name(host, "._-:") || user.is_some_and(|user| !is_plain_name(user, "._-+@")) {
            return Err("a user and a host have only letters, digits, \"-\", \"_\" and \".\", and start with no \"-\"".into());
        }
        if folder.parse::<u16>().is_ok() {
            return Err(format!("a port goes in ~/.ssh/config, and a folder of that name is ./{folder}"));
        }
        Ok(Self { user, host, folder })
    }

    fn of(name: &'a str) -> Self {
        Self::parse(name).expect("the name has been checked")
    }

    fn destination(&self) -> String {
        self.user.map_or_else(|| self.host.into(), |user| format!("{user}@{}", self.host))
    }
}

pub struct Ssh;

impl Kind for Ssh {
    fn id(&self) -> &'static str {
        "ssh"
    }

    fn syntax(&self) -> &'static str {
        "ssh:[USER@]HOST[:DIR]"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        Address::parse(name).map(drop)
    }

    fn is_installed(&self, _: &Host) -> bool {
        SSH.path().is_ok()
    }

    fn list<'a>(&'a self, _: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Only connecting shows whether a host is there.
    fn find<'a>(&'a self, _: &'a Host, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            Ok(Some(Sandbox {
                which: Which::new(self.id(), name),
                status: "remote".into(),
                mounts: Vec::new(),
                workplace: Workplace::Own(Address::of(name).folder.into()),
            }))
        })
    }

    fn open<'a>(&'a self, _: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let destination = Address::of(&sandbox.which.name).destination();
            let mut command = confined_ssh(&destination).await?;
            // Two plain words mean the same to every login shell.
            Channel::through(command.args(["--", &destination, "sh -s"]), FarEnd::Shell { unfit: None })
        })
    }

    fn examine<'a>(&'a self, _: &'a Host) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async { vec![SSH.finding()] })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        "Name a host that ssh can reach.".into()
    }

    fn advice(&self, sandbox: &Sandbox, said: &str) -> String {
        let destination = Address::of(&sandbox.which.name).destination();
        SSH.known_fix(said).unwrap_or_else(|| format!("Check the host with `ssh {destination} sh -c true`."))
    }

    /// A minute of refused logins could get the user banned.
    fn is_final(&self, said: &str) -> bool {
        said.contains(UNKNOWN_HOST) || said.contains(REFUSED_KEY)
    }
}

async fn confined_ssh(destination: &str) -> Result<Command, Problem> {
    let settings = query(SSH.command()?.args(["-G", "--", destination])).await;
    let settings = settings.map_err(|error| SSH.failure(&format!("-G {destination}"), &error))?;
    let mut command = SSH.command()?;
    command.args(OVERRIDES.iter().flat_map(|option| ["-o", option]));
    // A jump host's ssh does not inherit BatchMode.
    command.env("SSH_ASKPASS_REQUIRE", "never");
    for (key, value) in String::from_utf8_lossy(&settings).lines().filter_map(|line| line.split_once(' ')) {
        if let Some((_, ours)) = OVERRIDES_IF_KNOWN.iter().find(|(known, _)| *known == key) {
            command.arg("-o").arg(format!("{key}={ours}"));
        } else if key == "sendenv" {
            // No option can undo the configuration's SendEnv, so ssh is left with nothing to send.
            for (name, _) in env::vars_os() {
                let is_needed = NEEDED_VARIABLES.iter().any(|needed| name == *needed);
                if !is_needed && fits(value.as_bytes(), name.as_encoded_bytes()) {
                    command.env_remove(name);
                }
            }
        }
    }
    Ok(command)
}

/// ssh's patterns, which have `*` and `?`.
fn fits(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| fits(rest, &name[skipped..])),
        ([wanted, rest @ ..], [first, others @ ..]) => {
            (*wanted == b'?' || wanted == first) && fits(rest, others)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_user_a_host_and_any_folder() {
        for (name, user, host, folder) in [
            ("box", None, "box", ""),
            ("me@corp@box:/a", Some("me@corp"), "box", "/a"),
            ("box:-a@b:[c] 'd'", None, "box", "-a@b:[c] 'd'"),
            ("me@[::1]:~/a", Some("me"), "::1", "~/a"),
            ("[::1]", None, "::1", ""),
        ] {
            assert_eq!(Address::parse(name), Ok(Address { user, host, folder }));
        }
    }

    #[test]
    fn a_user_or_a_host_cannot_be_an_option_or_a_shell_line() {
        for name in [
            "", "-V", "-l@box", "me@-V", "@box", "a b", "$(a)", "a'b@box", "//box", "[::1", "[::1]a",
            "box:22",
        ] {
            assert!(Address::parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn patterns_match_whole_names() {
        for (pattern, name, expected) in
            [("LC_*", "LC_ALL", true), ("*_?", "A_B_C", true), ("LANG", "LANGUAGE", false), ("?", "", false)]
        {
            assert_eq!(fits(pattern.as_bytes(), name.as_bytes()), expected, "{pattern} {name}");
        }
    }
}
