//! A real worker in a scratch folder, and a client connected to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use pi_sbx_protocol::*;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::process::{Child, ChildStdout, Command};
use tokio::task::JoinHandle;

pub const TIMEOUT: Duration = Duration::from_secs(90);

pub fn worker_path() -> String {
    std::env::var("PI_SBX_TEST_WORKER").unwrap_or(env!("CARGO_BIN_EXE_pi-sbx-worker").into())
}

/// On the test's PATH, since the one that the worker gets may lack bubblewrap or QEMU.
fn installed(name: &str) -> String {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|at| at.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed")).display().to_string()
}

/// A home, a workspace and a temporary folder, and the environment that names them.
#[derive(Clone)]
pub struct Fixture {
    root: Arc<TempDir>,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
}

impl Fixture {
    pub fn new() -> Self {
        let fixture =
            Self { root: Arc::new(tempfile::tempdir().unwrap()), variables: vec![], wrapper: vec![] };
        for folder in ["home", "work", "tmp", "bin"] {
            fs::create_dir(fixture.path(folder)).unwrap();
        }
        let path = format!("{}:{}", fixture.text("bin"), std::env::var("PATH").unwrap());
        let (home, temporary) = (fixture.text("home"), fixture.text("tmp"));
        fixture.with("HOME", &home).with("TMPDIR", &temporary).with("PATH", &path)
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Runs the worker under bubblewrap, where only this place is writable and the machine's own
    /// profile is out of the way.
    pub fn sandboxed(self, options: &[&str]) -> Self {
        let (root, empty) = (self.text(""), self.text("empty"));
        self.write("empty", "");
        let mounts = [&*root, &*root, "--ro-bind", &*empty, "/etc/profile"];
        let common =
            "--die-with-parent --unshare-all --ro-bind / / --dev /dev --proc /proc --cap-drop ALL --bind";
        let words = ["bwrap"].into_iter().chain(common.split_whitespace()).chain(mounts);
        self.wrapped(&words.chain(options.iter().copied()).collect::<Vec<_>>())
    }

    pub fn wrapped(mut self, command: &[&str]) -> Self {
        self.wrapper = command.iter().map(|word| word.to_string()).collect();
        self.wrapper[0] = installed(command[0]);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub async fn appears(&self, name: &str) {
        until(name, || self.path(name).exists()).await;
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.wrapper.clone();
        words.extend(std::env::var("PI_SBX_TEST_EMULATOR").ok().map(|name| installed(&name)));
        words.push(worker_path());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(arguments).env_clear().envs(self.variables.clone());
        command
            .current_dir(self.path("work"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        command
    }

    /// A worker that has greeted, and may not be ready.
    pub async fn open(&self, open: Open) -> (Child, Client, ClientIo<ChildStdout>) {
        let mut child = self.command(&["serve"]).spawn().unwrap();
        let (client, session) = greet(child.stdout.take().unwrap(), child.stdin.take().unwrap(), open).await;
        (child, client, session)
    }

    pub async fn start(&self) -> Worker {
        self.start_with(Open::default()).await
    }

    pub async fn start_with(&self, open: Open) -> Worker {
        let (child, client, session) = self.open(open).await;
        Worker::ready(self, Some(child), client, session).await
    }
}

pub async fn greet<R, W>(mut reader: R, writer: W, open: Open) -> (Client, ClientIo<R>)
where
    R: AsyncRead + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    let mut handshake = Handshake::default();
    let line = soon(handshake.next_line(&mut reader)).await.unwrap();
    assert_eq!(Hello::parse(&line), Some(Hello::current()));
    Client::open(handshake.into_frames(reader), writer, open, pi_sbx_protocol::limits::HEARTBEAT)
}

pub struct Worker {
    pub fixture: Fixture,
    pub client: Client,
    pub info: WorkerInfo,
    pub session: JoinHandle<Loss>,
    child: Option<Child>,
}

impl Worker {
    pub async fn start() -> Self {
        Fixture::new().start().await
    }

    pub async fn ready<R>(
        fixture: &Fixture,
        child: Option<Child>,
        client: Client,
        mut session: ClientIo<R>,
    ) -> Self
    where
        R: AsyncRead + Send + Unpin + 'static,
    {
        let info = soon(session.ready(|| {})).await.unwrap();
        let session = tokio::spawn(async move { session.run().await });
        Self { fixture: fixture.clone(), client, info, session, child }
    }

    /// Starts a call on a path in the workspace. Its body is still to be sent.
    pub fn call(&self, tool: Tool, path: &str, body_bytes: usize) -> Call {
        self.client.call(request(tool, &self.fixture.path("work").join(path), body_bytes)).unwrap()
    }

    pub async fn tool(&self, tool: Tool, path: &str, body: &str) -> Answer {
        soon(self.call(tool, path, body.len()).finish(body.as_bytes())).await.expect("the worker was lost")
    }

    pub async fn begin(&self, tool: Tool, command: &str) -> Call {
        let call = self.call(tool, "", command.len());
        call.upload().send(command.as_bytes()).await;
        call
    }

    /// The text that the model gets from a command, whether it is returned or thrown.
    pub async fn bash(&self, command: &str) -> String {
        text(self.tool(bash(), "", command).await)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.info.identity.pid as i32).unwrap(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        soon(self.child.as_mut().unwrap().wait()).await.unwrap()
    }
}

pub fn request(tool: Tool, path: &Path, body_bytes: usize) -> Request {
    let given_path = path.file_name().unwrap_or_default().to_string_lossy().into();
    Request { tool, path: SandboxPath::new(path), given_path, body_bytes: body_bytes as u32 }
}

pub fn bash() -> Tool {
    Tool::Bash { timeout: None, variables: vec![], output: BashOutput::Tail }
}

pub fn timed(seconds: f64) -> Tool {
    Tool::Bash { timeout: Some(seconds), variables: vec![], output: BashOutput::Tail }
}

pub fn stream() -> Tool {
    Tool::Bash { timeout: None, variables: vec![], output: BashOutput::Stream }
}

pub fn text(mut answer: Answer) -> String {
    match answer.reply {
        Reply::Failed { message } => return message,
        Reply::Ran { text_bytes, .. } | Reply::Edited { text_bytes, .. } => {
            answer.body.truncate(text_bytes as usize)
        }
        _ => {}
    }
    String::from_utf8(answer.body).unwrap()
}

pub async fn outcome(call: Call) -> String {
    text(soon(call.finish(&[])).await.expect("the worker was lost"))
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("it took too long")
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "waited too long for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A `sleep` command whose processes can be told from all others. Dropping it kills them.
pub struct Sleep(String);

impl Sleep {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!("600.{:08}{:04}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn pids(&self) -> Vec<Pid> {
        let command_line = format!("sleep\0{}\0", self.0).into_bytes();
        let is_ours =
            |pid: &Pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == command_line);
        all_pids().filter(is_ours).collect()
    }

    pub async fn reaches(&self, count: usize) {
        until(&format!("{count} of {self}"), || self.pids().len() == count).await;
    }
}

impl std::fmt::Display for Sleep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sleep {}", self.0)
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        for pid in self.pids() {
            kill_process(pid, Signal::KILL).ok();
        }
    }
}

fn all_pids() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

/// A field of a process's status in `/proc`.
pub fn status(pid: impl std::fmt::Display, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim().into())
}

pub fn is_running(pid: impl std::fmt::Display) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with('Z'))
}

pub fn descendants(of: u32) -> Vec<u32> {
    let children = all_pids().filter(|pid| status(pid, "PPid") == Some(of.to_string()));
    children
        .map(|pid| pid.as_raw_pid() as u32)
        .flat_map(|pid| [vec![pid], descendants(pid)].concat())
        .collect()
}
