//! Checks that drive a real worker over the real protocol.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use pi_sbx_protocol::{
    BashOutput, Call, CallEvent, Client, EditSpan, Handshake, Open, Reply, Request, SandboxPath, Tool,
    version_text,
};
use rustix::process::Pid;
use tokio::time::timeout;

use super::report::Check;
use crate::procfs::Process;
use crate::shell::ABORTED;

/// How long a call may take. It exceeds the worker's timeout for a login profile.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const FILE: &str = "note.txt";
const FILE_FIX: &str = "set TMPDIR to a folder on an ordinary file system that this user can write";
const BASH_FIX: &str = "make `bash -c 'echo ok'` print ok alone; look at the file that BASH_ENV names";

type CheckResult<T> = Result<T, Box<dyn Error>>;

pub async fn check(channel: UnixStream, scratch: Option<&Path>) -> Vec<Check> {
    let client = match with_timeout(connect(channel)).await {
        Ok(client) => client,
        Err(error) => {
            let fix = "give the sandbox /dev/null, and let it start processes and use Unix sockets";
            return vec![Check::failed("worker", error.to_string(), fix)];
        }
    };
    let mut checks = vec![Check::passed("worker", version_text())];
    let mut caller = Caller { client, folder: scratch.unwrap_or(Path::new("/")) };
    for (tool, path, body, expected) in file_calls() {
        let name = tool.name();
        checks.push(match scratch {
            Some(_) => verdict(name, caller.expect(tool, path, body, expected).await, FILE_FIX),
            None => Check::not_checked(name, "no folder can be written"),
        });
    }
    caller.folder = Path::new("/");
    let (command, expected) = ("echo ok; echo too >&2; exit 3", "ok\ntoo\nexit 3");
    let ran = caller.expect(bash(), "", command, expected).await;
    let cancellation = if ran.is_ok() {
        let fix = "install `sleep`, mount /proc, and let the sandbox's user signal its own processes";
        verdict("cancellation", with_timeout(caller.cancel_a_tree()).await, fix)
    } else {
        Check::not_checked("cancellation", "commands do not run")
    };
    checks.extend([verdict("bash", ran, BASH_FIX), cancellation]);
    checks
}

/// One call of each file tool, with its path, its body and the start of its result.
fn file_calls() -> [(Tool, &'static str, &'static str, &'static str); 6] {
    let grep = Tool::Grep {
        pattern: "th.ee".into(),
        glob: None,
        ignore_case: false,
        literal: false,
        context: None,
        limit: None,
    };
    [
        (Tool::Write, FILE, "one\ntwo\n", "Successfully wrote"),
        (
            Tool::Edit { edits: vec![EditSpan { old_bytes: 3, new_bytes: 5 }] },
            FILE,
            "twothree",
            "Successfully replaced",
        ),
        (Tool::Read { offset: None, limit: None }, FILE, "", "one\nthree\n"),
        (grep, FILE, "", "note.txt:2: three"),
        (Tool::Find { pattern: "*.txt".into(), limit: None }, "", "", FILE),
        (Tool::Ls, "", "", "fnote.txt\0"),
    ]
}

fn bash() -> Tool {
    Tool::Bash { timeout: None, variables: Vec::new(), output: BashOutput::Tail }
}

fn verdict(name: &'static str, outcome: CheckResult<()>, fix: &'static str) -> Check {
    match outcome {
        Ok(()) => Check::passed(name, "it gave the right result"),
        Err(error) => Check::failed(name, error.to_string(), fix),
    }
}

async fn with_timeout<T>(work: impl Future<Output = CheckResult<T>>) -> CheckResult<T> {
    timeout(CALL_TIMEOUT, work)
        .await
        .map_err(|_| format!("no answer came within {} s", CALL_TIMEOUT.as_secs()))?
}

async fn connect(channel: UnixStream) -> CheckResult<Client> {
    channel.set_nonblocking(true)?;
    let (mut reader, writer) = tokio::net::UnixStream::from_std(channel)?.into_split();
    let mut handshake = Handshake::default();
    handshake.next_line(&mut reader).await?;
    let (client, mut session) = Client::open(
        handshake.into_frames(reader),
        writer,
        Open::default(),
        pi_sbx_protocol::limits::HEARTBEAT,
    );
    session.ready(|| {}).await?;
    tokio::spawn(async move { session.run().await });
    Ok(client)
}

struct Caller<'a> {
    client: Client,
    folder: &'a Path,
}

impl Caller<'_> {
    async fn start(&self, tool: Tool, name: &str, body: &str) -> CheckResult<Call> {
        let path = SandboxPath::new(self.folder.join(name).components());
        let call = self.client.call(Request {
            tool,
            path,
            given_path: name.into(),
            body_bytes: body.len() as u32,
        })?;
        call.upload().send(body.as_bytes()).await;
        Ok(call)
    }

    async fn expect(&self, tool: Tool, name: &str, body: &str, expected: &str) -> CheckResult<()> {
        let call = self.start(tool, name, body).await?;
        let mut answer =
            with_timeout(async { Ok(call.finish(&[]).await.ok_or("the worker was lost")?) }).await?;
        match answer.reply {
            Reply::Failed { message } => return Err(message.into()),
            // The model's text may also have a note on the profile, which has its own check.
            Reply::Ran { text_bytes, exit_code, .. } => {
                answer.body.drain(..text_bytes as usize);
                answer.body.extend(format!("exit {exit_code}").bytes());
            }
            _ => {}
        }
        if answer.body.starts_with(expected.as_bytes()) {
            return Ok(());
        }
        answer.body.truncate(200);
        Err(format!("it gave {:?}, not {expected:?}", String::from_utf8_lossy(&answer.body)).into())
    }

    /// The orphan is in a process group of its own, where the shell has job control.
    async fn cancel_a_tree(&self) -> CheckResult<()> {
        let command = "(set -m 2>/dev/null; sleep 60 & echo $!); sleep 60";
        let mut call = self.start(bash(), "", command).await?;
        let Some(CallEvent::Snapshot { text, .. }) = call.next().await else {
            return Err("a command that should wait ended at once".into());
        };
        let orphan = String::from_utf8_lossy(&text).trim().parse().ok().and_then(Pid::from_raw);
        call.cancel();
        let reply = call.finish(&[]).await.map(|answer| answer.reply);
        if !matches!(reply, Some(Reply::Failed { message }) if message.ends_with(ABORTED)) {
            return Err("the command was not aborted".into());
        }
        let orphan = orphan.ok_or("the command did not start its background job")?;
        let is_alive = || {
            Process::find(orphan).map_or(rustix::process::test_kill_process(orphan).is_ok(), |job| !job.ended)
        };
        if is_alive() {
            rustix::process::kill_process(orphan, rustix::process::Signal::KILL).ok();
            return Err("a background job outlived its aborted command".into());
        }
        Ok(())
    }
}
