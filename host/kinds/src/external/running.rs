//! A channel through a server, and why it ended.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::Problem;
use tokio::io::{duplex, split};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::address::Address;
use super::bridge::{Account, Bridge};
use super::codex::{Codex, Fault};
use super::health::CHECK_THE_PORT;
use crate::running::{Channel, Diagnostics, FarEnd, Running};

/// What waits between the bridge and the engine, in each direction. A ping or a cancel queues behind it.
const BUFFER_BYTES: usize = 64 << 10;
const MAKE_ROOM: &str =
    "End another client of the server, or restart it. Each Pi takes one connection and two processes.";

struct Session {
    address: Address,
    account: Rc<RefCell<Account>>,
    /// Dropping it closes the socket, and the server then kills the worker.
    bridge: Mutex<JoinSet<()>>,
}

pub async fn open(address: Address) -> Result<Channel, Problem> {
    let account = Rc::<RefCell<Account>>::default();
    let starting = async { Bridge::start(Codex::open(address).await?, account.clone()).await };
    let bridge = starting.await.map_err(|fault| explain(address, &fault))?;
    let (ours, theirs) = duplex(BUFFER_BYTES);
    let mut task = JoinSet::new();
    task.spawn_local(bridge.run(theirs));
    let (reader, writer) = split(ours);
    Ok(Channel {
        reader: Box::new(reader),
        writer: Box::new(writer),
        far_end: FarEnd::Shell { reject: None, has_readers: true },
        running: Box::new(Session { address, account, bridge: task.into() }),
    })
}

impl Running for Session {
    fn diagnostics(&self) -> LocalBoxFuture<'_, Diagnostics> {
        let (address, account) = (self.address, self.account.borrow());
        let diagnostics = Diagnostics {
            stderr: String::from_utf8_lossy(&account.stderr).into_owned(),
            was_killed: account.was_killed,
            cause: account.fault.as_ref().map(|fault| explain(address, fault)),
        };
        Box::pin(async { diagnostics })
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async { drop(self.bridge.lock().await.join_next().await) })
    }
}

fn explain(address: Address, fault: &Fault) -> Problem {
    match fault {
        Fault::NoProcess(words) => {
            let what = format!("The server at {address} would not start a process, as happens when it is full.");
            Problem::new(what, MAKE_ROOM).quoting(words)
        }
        Fault::ReaderLost(how) => Problem::new(
            format!("The process that carries the worker's output from {address} was lost."),
            "A command may have killed pi-sbx's processes there. If none did, see what the server has printed.",
        )
        .quoting(how),
        Fault::Full => {
            Problem::new(format!("The server at {address} is full: it takes no more connections."), MAKE_ROOM)
        }
        Fault::Closed => Problem::new(
            format!("The server at {address} has closed the connection."),
            "See what it has printed, and start it again if it has stopped.",
        ),
        Fault::Unexpected(cause) => Problem::new(
            format!("The server at {address} did not answer as its protocol says."),
            CHECK_THE_PORT,
        )
        .quoting(cause),
    }
}
