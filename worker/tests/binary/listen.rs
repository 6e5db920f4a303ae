//! The worker on a Unix socket.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use pi_sbx_protocol::Open;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixStream;
use tokio::process::Child;

use crate::support::*;

async fn listen(fixture: &Fixture) -> Child {
    let child = fixture.command(&["listen", "../socket"]).stderr(Stdio::null()).spawn().unwrap();
    until("the socket", || std::os::unix::net::UnixStream::connect(fixture.path("socket")).is_ok()).await;
    child
}

async fn connect(fixture: &Fixture, open: Open) -> Worker {
    let (reader, writer) = UnixStream::connect(fixture.path("socket")).await.unwrap().into_split();
    let (client, session) = greet(reader, writer, open).await;
    Worker::ready(fixture, None, client, session).await
}

async fn refusal(fixture: &Fixture) -> String {
    let output = soon(fixture.command(&["listen", "../socket"]).output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn each_client_has_its_own_worker_and_all_end_with_the_listener() {
    let (fixture, first_sleep, second_sleep) = (Fixture::new(), Sleep::new(), Sleep::new());
    let mut listener = listen(&fixture).await;
    assert_eq!(fs::metadata(fixture.path("socket")).unwrap().permissions().mode() & 0o777, 0o600);
    let (first, second) =
        (connect(&fixture, Open::default()).await, connect(&fixture, Open::default()).await);
    assert_eq!(first.info.start_directory.as_path(), fixture.path("work"));
    assert_eq!(first.bash("umask").await, fixture.start().await.bash("umask").await);
    let _calls = (
        first.begin(bash(), &first_sleep.to_string()).await,
        second.begin(bash(), &second_sleep.to_string()).await,
    );
    tokio::join!(first_sleep.reaches(1), second_sleep.reaches(1));

    let third = connect(&fixture, Open { retire: Some(first.info.identity.clone()) }).await;
    first_sleep.reaches(0).await;
    assert_eq!([second.bash("echo a").await, third.bash("echo b").await], ["a\n", "b\n"]);
    assert_eq!(second_sleep.pids().len(), 1);

    kill_process(Pid::from_raw(listener.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(soon(listener.wait()).await.unwrap().success());
    assert_eq!(second_sleep.pids(), []);
    assert!(!fixture.path("socket").exists());
}

#[tokio::test]
async fn a_stale_socket_is_replaced_and_a_live_one_is_refused() {
    let fixture = Fixture::new();
    let mut listener = listen(&fixture).await;
    assert!(refusal(&fixture).await.contains("another program is listening"));
    let worker = connect(&fixture, Open::default()).await;
    listener.kill().await.unwrap();
    soon(worker.session).await.unwrap();

    assert!(fixture.path("socket").exists());
    let _listener = listen(&fixture).await;
    assert_eq!(connect(&fixture, Open::default()).await.bash("echo a").await, "a\n");
}

#[tokio::test]
async fn another_kind_of_file_is_left_alone() {
    let fixture = Fixture::new();
    fixture.write("socket", "precious");
    assert!(refusal(&fixture).await.contains("is not a socket"));
    assert_eq!(fixture.read("socket"), "precious");
}
