//! Tests of cases that cannot be caused from outside the binary: a panic, and minutes of silence.

use std::os::unix::net::UnixStream;

use pi_sbx_protocol::{Answer, Client, Handshake, Open, Reply, SandboxPath, Tool, limits};
use tokio::io::{DuplexStream, duplex, split};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::*;

fn ls_panics(request: &Request, _: Vec<u8>, _: &CancellationToken) -> tools::Finished {
    assert!(request.tool != Tool::Ls, "out of cheese");
    Answer { reply: Reply::WHOLE_TEXT, body: b"done".into() }.into()
}

fn start() -> (DuplexStream, JoinHandle<Result<(), ServeError>>) {
    let mut image = Image::current();
    image.environment.clear();
    let keepers = Keepers::new(UnixStream::pair().unwrap().0).unwrap();
    let services = Services { file_tool: ls_panics, ..Services::new(image, keepers) };
    let (ours, theirs) = duplex(4096);
    let (input, output) = split(theirs);
    (ours, tokio::spawn(session::run(input, output, Arc::new(services))))
}

async fn connect(channel: DuplexStream) -> Client {
    let (mut reader, writer) = split(channel);
    let mut handshake = Handshake::default();
    handshake.next_line(&mut reader).await.unwrap();
    let (client, mut session) =
        Client::open(handshake.into_frames(reader), writer, Open::default(), limits::HEARTBEAT);
    session.ready(|| {}).await.unwrap();
    tokio::spawn(async move { session.run().await });
    client
}

async fn call(client: &Client, tool: Tool) -> Answer {
    let request = Request { tool, path: SandboxPath::new("/"), given_path: String::new(), body_bytes: 0 };
    client.call(request).unwrap().finish(&[]).await.unwrap()
}

#[tokio::test]
async fn a_panic_fails_one_call_only() {
    let client = connect(start().0).await;
    let message = "The sandbox's ls tool failed because of a bug in pi-sbx: out of cheese";
    assert_eq!(call(&client, Tool::Ls).await.reply, Reply::failed(message));
    assert_eq!(call(&client, Tool::Write).await.body, b"done");
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_hears_nothing_ends_itself() {
    let (_open_channel, worker) = start();
    let started = Instant::now();
    assert!(matches!(worker.await.unwrap(), Err(ServeError::Silence)));
    assert_eq!(started.elapsed(), limits::HEARTBEAT * (limits::WORKER_PATIENCE_TICKS + 1));
}

#[tokio::test(start_paused = true)]
async fn pings_keep_an_idle_worker() {
    let (channel, worker) = start();
    let _client = connect(channel).await;
    sleep(limits::HEARTBEAT * limits::WORKER_PATIENCE_TICKS * 3).await;
    assert!(!worker.is_finished());
}
