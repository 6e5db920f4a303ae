//! The worker's commands, readiness, and the carrying of calls.

use std::fs;

use futures_util::future::join_all;
use pi_sbx_protocol::*;
use rustix::process::Signal;

use crate::support::*;

const READ: Tool = Tool::Read { offset: None, limit: None };

fn edit(old: &str, new: &str) -> Tool {
    Tool::Edit { edits: vec![EditSpan { old_bytes: old.len() as u32, new_bytes: new.len() as u32 }] }
}

#[tokio::test]
async fn it_tells_its_version_and_verifies_its_own_file() {
    let fixture = Fixture::new();
    let version = fixture.command(&["--version"]).output().await.unwrap().stdout;
    assert_eq!(String::from_utf8(version).unwrap(), format!("pi-sbx-worker {}\n", version_text()));
    let hash = content_hash(&fs::read(worker_path()).unwrap());
    for (hash, code) in [(hash, 0), (content_hash(b"other"), 1)] {
        assert_eq!(fixture.command(&["verify", &hash]).output().await.unwrap().status.code(), Some(code));
    }
}

#[tokio::test]
async fn all_seven_tools_work_in_a_workspace_that_was_made_again() {
    let worker = Worker::start().await;
    assert_eq!(worker.info.start_directory.as_path(), worker.fixture.path("work"));
    assert_eq!(worker.info.home.as_path(), worker.fixture.path("home"));
    assert_eq!(worker.bash("cd ..; rmdir work; mkdir work").await, "(no output)");
    let grep = Tool::Grep {
        pattern: "T.O".into(),
        glob: None,
        ignore_case: true,
        literal: false,
        context: None,
        limit: None,
    };
    for (tool, path, body, expected) in [
        (Tool::Write, "a", "one\n", "Successfully wrote to a"),
        (edit("one", "two"), "a", "onetwo", "Successfully replaced 1 block(s) in a."),
        (READ, "a", "", "two\n"),
        (grep, "", "", "a:1: two"),
        (Tool::Find { pattern: "*".into(), limit: None }, "", "", "a"),
        (Tool::Ls, "", "", "fa\0"),
        (bash(), "", "cat a", "two\n"),
    ] {
        assert_eq!(text(worker.tool(tool, path, body).await), expected);
    }
}

#[tokio::test]
async fn bodies_of_many_windows_travel_both_ways() {
    let worker = Worker::start().await;
    let image = format!("GIF89a{}", "0123456789".repeat(500_000));
    worker.tool(Tool::Write, "a.gif", &image).await;
    let answer = worker.tool(READ, "a.gif", "").await;
    assert!(answer == Answer { reply: Reply::Image { mime_type: ImageType::Gif }, body: image.into() });
}

#[tokio::test]
async fn changes_apply_in_call_order_whatever_the_order_of_their_bodies() {
    let worker = Worker::start().await;
    let mut calls = vec![(worker.call(Tool::Write, "a", 1), "0".to_owned())];
    let dropped = worker.call(Tool::Write, "a", 9);
    calls.extend((0..9).map(|n| (worker.call(edit("0", "1"), "a", 2), format!("{n}{}", n + 1))));
    dropped.upload().send(b"half").await;
    dropped.cancel();
    assert_eq!(outcome(dropped).await, "Operation aborted");
    for (call, body) in calls.iter().rev() {
        call.upload().send(body.as_bytes()).await;
    }
    join_all(calls.into_iter().map(|(call, _)| outcome(call))).await;
    assert_eq!(worker.fixture.read("work/a"), "9");
}

#[tokio::test]
async fn a_write_in_place_is_whole_after_the_worker_is_told_to_end() {
    let mut worker = Worker::start().await;
    let (path, content) = (worker.fixture.path("work/a"), "n".repeat(40 << 20));
    worker.fixture.write("work/a", "old");
    fs::hard_link(&path, worker.fixture.path("work/b")).unwrap();
    let call = worker.call(Tool::Write, "a", content.len());
    call.upload().send(content.as_bytes()).await;
    until("the write to begin", || fs::metadata(&path).unwrap().len() != 3).await;
    worker.signal(Signal::TERM);
    worker.exit().await;
    assert!(["old", &content].contains(&&*worker.fixture.read("work/b")));
}

#[tokio::test]
async fn many_commands_at_once_keep_their_own_output() {
    let worker = &Worker::start().await;
    join_all((0..40).map(async |n| assert_eq!(worker.bash(&format!("echo {n}")).await, format!("{n}\n"))))
        .await;
}

#[tokio::test]
async fn close_ends_the_worker() {
    let (mut child, _client, mut session) = Fixture::new().open(Open::default()).await;
    soon(session.ready(|| panic!("there are no hooks"))).await.unwrap();
    soon(session.close()).await;
    assert!(soon(child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn only_the_very_process_that_is_named_is_retired() {
    let (mut earlier, sleep) = (Worker::start().await, Sleep::new());
    let _call = earlier.begin(bash(), &sleep.to_string()).await;
    sleep.reaches(1).await;
    let identity = earlier.info.identity.clone();
    for lookalike in [
        WorkerIdentity { start_time: identity.start_time + 1, ..identity.clone() },
        WorkerIdentity { boot_id: "other".into(), ..identity.clone() },
        WorkerIdentity::default(),
    ] {
        earlier.fixture.start_with(Open { retire: Some(lookalike) }).await;
        assert_eq!(earlier.bash("echo alive").await, "alive\n");
    }
    earlier.signal(Signal::STOP);
    earlier.fixture.start_with(Open { retire: Some(identity) }).await;
    assert!(earlier.exit().await.success());
    assert_eq!(sleep.pids(), []);
}

#[tokio::test]
async fn an_empty_startup_variable_runs_no_helper() {
    let fixture = Fixture::new().with("SBX_STARTUP_DIR", "");
    fixture.script("bin/sandbox-startup", "exit 1");
    assert_eq!(fixture.start().await.bash("echo ready").await, "ready\n");
}

#[tokio::test]
async fn the_helper_is_waited_for_and_calls_meanwhile_are_refused() {
    let fixture = Fixture::new().with("SBX_STARTUP_DIR", " ");
    fixture.script(
        "bin/sandbox-startup",
        "echo \"$*\" >~/arguments; echo noise; until [ -e ~/go ]; do sleep .01; done",
    );
    let mut child = fixture.command(&["serve"]).spawn().unwrap();
    let (mut reader, mut handshake) = (child.stdout.take().unwrap(), Handshake::default());
    soon(handshake.next_line(&mut reader)).await.unwrap();
    let mut frames = handshake.into_frames(reader);
    let mut next = async || soon(futures_util::StreamExt::next(&mut frames)).await.unwrap().unwrap();
    let (outbox, writing) = Outbox::new(child.stdin.take().unwrap());
    tokio::spawn(writing);

    outbox.control(&ToWorker::Open(Open::default())).unwrap();
    assert_eq!(next().await, FromWorker::Initializing);
    outbox.control(&ToWorker::Ping).unwrap();
    assert_eq!(next().await, FromWorker::Pong);
    outbox
        .control(&ToWorker::Call { id: 1, request: request(Tool::Write, &fixture.path("early"), 0) })
        .unwrap();
    let refusal = Reply::failed("The sandbox is not ready yet, and the call was not run.");
    assert_eq!(next().await, FromWorker::Done { id: 1, reply: refusal });
    fixture.write("home/go", "");
    assert!(matches!(next().await, FromWorker::Ready(_)));
    assert_eq!(fixture.read("home/arguments"), "wait --timeout 60\n");
    assert!(!fixture.path("early").exists());
}

#[tokio::test]
async fn a_missing_or_failing_helper_is_failure_and_its_output_stays_private() {
    for (script, expected) in [
        (None, "is not on its PATH"),
        (Some("echo private; echo private >&2; exit 7"), "exited with code 7"),
        (Some("kill -9 $$"), "was ended by signal 9"),
    ] {
        let fixture = Fixture::new().with("SBX_STARTUP_DIR", "/hooks");
        script.inspect(|script| fixture.script("bin/sandbox-startup", script));
        let (mut child, _client, mut session) = fixture.open(Open::default()).await;
        let Err(Loss::NotReady(reason)) = soon(session.ready(|| {})).await else { panic!("{script:?}") };
        assert!(reason.contains(expected) && !reason.contains("private"), "{reason}");
        assert_eq!(soon(child.wait()).await.unwrap().code(), Some(1));
    }
}

#[tokio::test]
async fn an_edit_that_is_aborted_amid_its_diff_says_that_it_was_made() {
    let worker = Worker::start().await;
    worker.fixture.write("work/f", &format!("a{}", "x".repeat(2_000_000)));
    let mut call = worker.call(Tool::Edit { edits: vec![EditSpan { old_bytes: 1, new_bytes: 1 }] }, "f", 2);
    call.upload().send(b"ab").await;
    soon(call.next()).await;
    call.cancel();
    while let Some(event) = soon(call.next()).await {
        if let CallEvent::Done(reply) = event {
            assert!(matches!(reply, Reply::Failed { message } if message.starts_with("The edit was made")));
            return assert!(worker.fixture.read("work/f").starts_with('b'));
        }
    }
    panic!("the worker was lost");
}
