//! `pi-sbx serve`: a session, driven by the Pi extension over stdin and stdout.

mod adapter;
mod agents;
mod frontend;
mod locate;
mod names;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use adapter::Adapter;
use agents::Agents;
use frontend::PiFrontend;
use futures_util::StreamExt;
use pi_sbx_base::Problem;
use pi_sbx_engine::{Options, Recorder, RecorderOptions, Session, project_root};
use pi_sbx_protocol::limits;
use pi_sbx_workspace::Watcher;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_local;
use tokio_util::codec::FramedRead;

use crate::arguments::ServeArguments;
use crate::inspector::Inspector;
use crate::link::{LINK_VERSION, LinkCodec, Output};
use crate::setup::Setup;

/// Runs until Pi closes stdin, and ends the worker then.
pub async fn run(arguments: ServeArguments) -> Result<(), Problem> {
    if arguments.link_version != LINK_VERSION {
        return Err(Problem::new(
            "This controller was built for another version of the extension.",
            "Run scripts/build in pi-sbx's folder, or reinstall it.",
        ));
    }
    let link_failed =
        |error| Problem::new(format!("The link to Pi failed: {error}."), "Report this as a bug in pi-sbx.");
    let stdin =
        nonblocking(io::stdin()).and_then(pipe::Receiver::from_owned_fd_unchecked).map_err(link_failed)?;
    let stdout =
        nonblocking(io::stdout()).and_then(pipe::Sender::from_owned_fd_unchecked).map_err(link_failed)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(link_failed)?;
    let mut input = FramedRead::with_capacity(stdin, LinkCodec, limits::CHUNK_BYTES);
    let (output, writing) = Output::new(stdout);
    let mut writing = pin!(spawn_local(writing));

    let frontend = Rc::new(PiFrontend::new(output.clone()));
    let Setup { kinds, timings, directory } = Setup::new(arguments.location, frontend.clone())?;
    let watcher = Watcher::new(kinds.context.project.cwd.clone(), arguments.package_dir);
    let first_search_time = Duration::from_secs(arguments.wait_seconds.into());
    let options = RecorderOptions { session_file: arguments.session_file, is_strict: arguments.strict };
    let recorder = Recorder::new(kinds.clone(), project_root(&kinds.context.project), options);
    let session = Session::new(
        kinds.clone(),
        Options {
            timings,
            first_search_time,
            directory,
            watcher: Some(watcher.clone()),
            recorder: Some(recorder.clone()),
        },
    );
    let (agents, inspector) = (Agents::new(kinds.context.clone(), frontend.clone()), Inspector::new(watcher));
    let mut adapter = Adapter { session, recorder, kinds, timings, agents, inspector, frontend, output };
    let result = loop {
        tokio::select! {
            frame = input.next() => match frame {
                Some(Ok((message, body))) => adapter.on_message(message, body),
                Some(Err(error)) => break Err(link_failed(error)),
                None => break Ok(()),
            },
            event = adapter.session.next_event() => adapter.on_event(event),
            _ = &mut writing => break Ok(()),
            _ = terminate.recv() => break Ok(()),
        }
    };
    adapter.session.close().await;
    result
}

/// Node gives a child sockets for its stdio, which work as pipes do.
fn nonblocking(stdio: impl AsFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&stdio, true)?;
    stdio.as_fd().try_clone_to_owned()
}
