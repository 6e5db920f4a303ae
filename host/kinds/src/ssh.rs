//! Another machine, through the user's own `ssh` and its configuration.

use std::env;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::Problem;
use pi_sbx_base::text::is_plain_name;
use tokio::process::Command;

use crate::client::{ClientProgram, Fixes};
use crate::kind::{Context, Kind, Pending, Step};
use crate::running::{Channel, FarEnd};
use crate::sandbox::{Sandbox, WorkingDirectory};

const UNKNOWN_HOST: &str = "Host key verification failed";
const REFUSED_KEY: &str = "Permission denied (";
const FIXES: Fixes = &[
    (UNKNOWN_HOST, "Connect once with ssh in a terminal, and check the host's key there."),
    (
        REFUSED_KEY,
        "ssh cannot prompt here. Add your key with `ssh-add`, or open a ControlMaster connection first.",
    ),
];

/// Options for every ssh. On the command line, they win over the user's configuration.
const OVERRIDES: &[&str] = &[
    // ssh must not prompt.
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

pub struct Ssh {
    client: ClientProgram,
}

impl Ssh {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { client: ClientProgram::new(context, "ssh", FIXES) }
    }
}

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

    fn is_installed(&self) -> bool {
        self.client.path().is_ok()
    }

    /// Only connecting shows whether a host is there.
    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            let directory = WorkingDirectory::Own(Address::of(name).folder.into());
            Ok(Some(Sandbox { directory, ..self.sandbox(name, "remote") }))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let destination = Address::of(&sandbox.id.name).destination();
            let mut command = confined_ssh(&self.client, &destination).await?;
            // Two plain words mean the same to every login shell.
            self.client.open(command.args(["--", &destination, "sh -s"]), FarEnd::SHELL)
        })
    }

    fn check_tool(&self) -> LocalBoxFuture<'_, Vec<Step>> {
        Box::pin(async { vec![self.client.executable_step()] })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        "Name a host that ssh can reach.".into()
    }

    fn advice(&self, sandbox: &Sandbox, stderr: &str) -> String {
        let destination = Address::of(&sandbox.id.name).destination();
        self.client
            .known_fix(stderr)
            .unwrap_or_else(|| format!("Check the host with `ssh {destination} sh -c true`."))
    }

    /// A minute of refused logins could get the user banned.
    fn is_permanent(&self, stderr: &str) -> bool {
        stderr.contains(UNKNOWN_HOST) || stderr.contains(REFUSED_KEY)
    }
}

/// An ssh command that cannot prompt, and gives the far machine nothing of this one.
async fn confined_ssh(client: &ClientProgram, destination: &str) -> Result<Command, Problem> {
    let settings = client.query(client.command()?.args(["-G", "--", destination])).await;
    let settings = settings.map_err(|error| client.failure(&format!("-G {destination}"), &error))?;
    let mut command = client.command()?;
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
                if !is_needed && matches(value.as_bytes(), name.as_encoded_bytes()) {
                    command.env_remove(name);
                }
            }
        }
    }
    Ok(command)
}

/// Whether a name matches one of ssh's patterns, which have `*` and `?`.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        ([wanted, rest @ ..], [first, others @ ..]) => {
            (*wanted == b'?' || wanted == first) && matches(rest, others)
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
            assert_eq!(matches(pattern.as_bytes(), name.as_bytes()), expected, "{pattern} {name}");
        }
    }
}
