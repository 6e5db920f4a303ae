//! This process's standard streams, as those of its program.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::thread;

use pi_sbx_protocol::{OutputStream, limits};
use rustix::fs::fstat;
use rustix::io::Errno;
use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};

use crate::blocking;
use crate::terminal::Terminal;

/// Whether stdout and stderr lead to one place, as on a terminal or after `2>&1`.
pub fn is_output_merged() -> bool {
    let identity = |stream: BorrowedFd| fstat(stream).ok().map(|found| (found.st_dev, found.st_ino));
    identity(io::stdout().as_fd()).is_some_and(|stdout| identity(io::stderr().as_fd()) == Some(stdout))
}

/// Stdin in chunks. An empty one is the end.
pub fn input(terminal: Option<Rc<Terminal>>) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    match terminal.filter(|terminal| terminal.is_stdin()) {
        // A question must get the keys that answer it.
        Some(terminal) => drop(spawn_local(async move {
            while let Ok(slot) = sender.reserve().await {
                slot.send(Ok(terminal.keys_for_program().await));
            }
        })),
        None => drop(thread::spawn(move || while sender.blocking_send(read_stdin()).is_ok() {})),
    }
    chunks
}

fn read_stdin() -> io::Result<Vec<u8>> {
    match blocking::read(io::stdin(), limits::CHUNK_BYTES) {
        // `nohup` leaves a stdin that cannot be read, and a socket's peer may end with a reset.
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::BADF | Errno::CONNRESET)) => {
            Ok(Vec::new())
        }
        read => read,
    }
}

/// Writes one chunk of the program's output, but not into a question. Returns its stream if that fails.
pub async fn write(chunk: Vec<u8>, terminal: Option<&Terminal>) -> Result<(), (OutputStream, io::Error)> {
    let Some((stream, _)) = OutputStream::split(&chunk) else { return Ok(()) };
    let screen = match terminal {
        Some(terminal) => Some(terminal.screen.lock().await),
        None => None,
    };
    // A full pipe must not hold up a question.
    let _screen = screen.filter(|_| {
        if stream == OutputStream::Stdout { io::stdout().is_terminal() } else { io::stderr().is_terminal() }
    });
    let writing = spawn_blocking(move || match stream {
        OutputStream::Stdout => blocking::write_all(io::stdout(), &chunk[1..]),
        OutputStream::Stderr => blocking::write_all(io::stderr(), &chunk[1..]),
    });
    writing.await.expect("writing does not panic").map_err(|error| (stream, error))
}
