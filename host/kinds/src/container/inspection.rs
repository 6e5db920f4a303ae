//! The output of `container inspect`, which Docker and Podman agree on.

use std::path::PathBuf;

use pi_sbx_base::text::is_plain_name;
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::Mount;
use serde_json::Value;

use crate::shortage::KILLED;

/// As many digits of an id as `ps` shows. Fewer could be a word, and lead to a container that nobody meant.
const SHORT_ID: usize = 12;
/// The exit code for SIGTERM.
const TERMINATED: i64 = 128 + 15;

#[derive(Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Created,
    Restarting(Exit),
    Exited(Exit),
    /// Such as one that is being removed.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Exit {
    pub code: i64,
    pub out_of_memory: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub state: State,
    /// In bytes.
    pub memory_limit: Option<u64>,
    pub working_dir: String,
    /// The user of a dev container's editor and terminals. The image's own user is often root.
    pub remote_user: Option<String>,
    pub mounts: Vec<Mount>,
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn memory_limit_text(&self) -> Option<String> {
        self.memory_limit.map(|bytes| format!("{} MiB", bytes >> 20))
    }

    /// Whether this exit is what `stop` or `kill` leaves, and no memory limit can have caused it.
    pub fn was_stopped(&self, exit: &Exit) -> bool {
        !exit.out_of_memory
            && (exit.code == TERMINATED || (exit.code == KILLED && self.memory_limit.is_none()))
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || (name.len() >= SHORT_ID && self.id.starts_with(name))
    }
}

pub fn is_name(name: &str) -> bool {
    is_plain_name(name, "_.-")
}

/// A row that makes no sense is skipped, so that one odd container does not hide the others.
pub fn parse(output: &[u8]) -> Option<Vec<Container>> {
    Some(serde_json::from_slice::<Vec<Value>>(output).ok()?.iter().filter_map(container).collect())
}

fn container(row: &Value) -> Option<Container> {
    let word =
        |key: &str| row[key].as_str().map(|text| text.trim_start_matches('/')).filter(|text| is_name(text));
    Some(Container {
        id: word("Id")?.into(),
        name: word("Name")?.into(),
        state: state(&row["State"]),
        memory_limit: row["HostConfig"]["Memory"].as_u64().filter(|bytes| *bytes > 0),
        working_dir: row["Config"]["WorkingDir"].as_str().unwrap_or_default().into(),
        remote_user: row["Config"]["Labels"]["devcontainer.metadata"].as_str().and_then(remote_user),
        mounts: row["Mounts"].as_array().into_iter().flatten().filter_map(mount).collect(),
    })
}

/// `initialized` and `stopped` are Podman's.
fn state(state: &Value) -> State {
    let exit = Exit {
        code: state["ExitCode"].as_i64().unwrap_or_default(),
        out_of_memory: state["OOMKilled"] == true,
    };
    match state["Status"].as_str() {
        Some("running") => State::Running,
        Some("paused") => State::Paused,
        Some("created" | "initialized") => State::Created,
        Some("restarting") => State::Restarting(exit),
        Some("exited" | "stopped") => State::Exited(exit),
        _ => State::Other,
    }
}

/// The label holds one layer of settings, or a list in which later ones win.
fn remote_user(metadata: &str) -> Option<String> {
    let layers = match serde_json::from_str(metadata).ok()? {
        Value::Array(layers) => layers,
        layer => vec![layer],
    };
    let user = layers.iter().rev().find_map(|layer| layer["remoteUser"].as_str())?;
    is_plain_name(user, "_.-:").then(|| user.into())
}

fn mount(mount: &Value) -> Option<Mount> {
    let path = |key: &str| mount[key].as_str().filter(|path| path.starts_with('/'));
    let (source, destination) = (path("Source")?, path("Destination")?);
    (mount["Type"] == "bind")
        .then(|| Mount::new(host_path(source), SandboxPath::new(destination), mount["RW"] != false))
}

/// Docker Desktop may name a folder by where its virtual machine has it.
fn host_path(source: &str) -> PathBuf {
    let below = |prefix| source.strip_prefix(prefix);
    let on_mac = below("/host_mnt/").map(|rest| format!("/{rest}"));
    let in_wsl = below("/run/desktop/mnt/host/").map(|rest| format!("/mnt/{rest}"));
    on_mac.or(in_wsl).unwrap_or_else(|| source.into()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bind_mounts_are_shared_and_odd_rows_are_skipped() {
        let found = parse(
            br#"[null, {"Id": "1", "Name": "--rm"}, {"Id": "abcdef0123456789", "Name": "/dev",
                "State": {"Status": "paused"},
                "Config": {"Labels": {"devcontainer.metadata": "[{\"remoteUser\":\"a\"},{\"remoteUser\":\"b\"},{}]"}},
                "Mounts": [{"Type": "volume", "Source": "/v", "Destination": "/v"},
                           {"Type": "bind", "Source": "C:\\p", "Destination": "/c"},
                           {"Type": "bind", "Source": "/run/desktop/mnt/host/c/p", "Destination": "/c", "RW": true},
                           {"Type": "bind", "Source": "/host_mnt/Users/me", "Destination": "/p", "RW": false}]}]"#,
        )
        .unwrap();
        let mount =
            |host: &str, sandbox, writable| Mount::new(host.into(), SandboxPath::new(sandbox), writable);
        let dev = Container {
            id: "abcdef0123456789".into(),
            name: "dev".into(),
            state: State::Paused,
            memory_limit: None,
            working_dir: String::new(),
            remote_user: Some("b".into()),
            mounts: vec![mount("/mnt/c/p", "/c", true), mount("/Users/me", "/p", false)],
        };
        assert_eq!(["dev", "abcdef012345", "abc"].map(|name| dev.is_named(name)), [true, true, false]);
        assert_eq!(found, [dev]);
        assert_eq!(parse(b"{}"), None);
    }
}
