//! What the test has asked for. `tests/support/sbx.ts` documents each switch.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;

use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use serde_json::Value;

const SWITCHES_FILE: &str = "switches.jsonl";

/// The test's process. Nothing outlives it, however it ends.
pub fn owner() -> io::Result<Pid> {
    fs::read_to_string("owner")?.parse().ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidData.into())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Switches {
    pub version: Option<String>,
    pub signed_out: bool,
    pub daemon_down: bool,
    pub stderr: String,

    pub rows: Option<Vec<Value>>,
    pub extra_rows: Vec<Value>,
    pub old_wrapper: bool,
    pub update_notice: bool,
    pub listing_text: Option<String>,
    pub listing_delay_ms: u64,
    pub listing_hangs: bool,

    pub approval_requests: Vec<Value>,
    pub blocked_hosts: Vec<Value>,
    pub allowed_hosts: Vec<Value>,
    pub policy_text: Option<String>,
    pub policy_error: Option<String>,

    pub start_fails: bool,
    pub exec_delay_ms: u64,
    pub exec_hangs: bool,
    pub banner: String,
    pub stdin_end: StdinEnd,
    pub endless_stderr: bool,

    pub single_bytes: bool,
    pub delay_ms: f64,
    pub bytes_per_second: f64,
    pub silent: bool,
    pub cut: Option<Cut>,
}

/// When a guest sees the end of its stdin.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum StdinEnd {
    #[default]
    Always,
    UnlessKilled,
    Never,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cut {
    pub id: u32,
    pub stream: Stream,
    pub after_bytes: usize,
}

/// Follows the switches. Their file only grows and its last line counts, so one `read` tells whether
/// they changed, and a change holds for every byte that is relayed after it.
pub struct LiveSwitches {
    file: File,
    unparsed: Vec<u8>,
    current: Switches,
}

impl LiveSwitches {
    pub fn open() -> io::Result<Self> {
        Ok(Self { file: File::open(SWITCHES_FILE)?, unparsed: Vec::new(), current: Switches::default() })
    }

    pub fn now(&mut self) -> io::Result<&Switches> {
        let mut block = [0; 1024];
        while let bytes @ 1.. = self.file.read(&mut block)? {
            self.unparsed.extend(&block[..bytes]);
        }
        if let Some(lines) = self.unparsed.strip_suffix(b"\n") {
            let last = lines.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            self.current = serde_json::from_slice(last)?;
            self.unparsed.clear();
        }
        Ok(&self.current)
    }

    /// Waits for as long as a switch stays on.
    pub fn wait_while(&mut self, is_on: fn(&Switches) -> bool) -> io::Result<&Switches> {
        while is_on(self.now()?) {
            test_kill_process(owner()?)?;
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(&self.current)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    /// Its row in the listing, but for the status.
    pub row: Value,
    /// The bubblewrap command that lays out its files.
    pub bubblewrap: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: String,
    pub noexec: Vec<String>,
    pub idle_stop_ms: Option<u32>,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Sandbox {
    pub fn folder(name: &str) -> PathBuf {
        PathBuf::from("sandboxes").join(name)
    }

    pub fn named(name: &str) -> io::Result<Self> {
        let folder = Self::folder(name);
        let text = fs::read(folder.join("sandbox.json"))
            .map_err(|_| io::Error::other(format!("sandbox '{name}' not found\n  try: sbx ls")))?;
        Ok(Self { folder, ..serde_json::from_slice(&text)? })
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let mut names: Vec<_> = fs::read_dir("sandboxes")?.flatten().map(|entry| entry.file_name()).collect();
        // The real order is unspecified, so a caller that needs one must sort.
        names.sort_by(|a, b| b.cmp(a));
        Ok(names.iter().filter_map(|name| Self::named(name.to_str()?).ok()).collect())
    }

    pub fn status_file(&self) -> PathBuf {
        self.folder.join("status")
    }

    pub fn status(&self) -> io::Result<String> {
        fs::read_to_string(self.status_file())
    }
}
