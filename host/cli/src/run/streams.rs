//! This process's standard streams, as those of its program.

use std::io::{self, IsTerminal};
use std::rc::Rc;
use std::thread;

use pi_sbx_protocol::{OutputStream, limits};
use tokio::sync::mpsc;
use tokio::task::{spawn_blocking, spawn_local};

use crate::blocking;
use crate::terminal::Terminal;

/// Stdin in chunks. An empty one is the end.
pub fn input(terminal: Option<Rc<Terminal>>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, chunks) = mpsc::channel(1);
    match terminal.filter(|terminal| terminal.is_stdin()) {
        // A question must get the keys that answer it.
        Some(terminal) => drop(spawn_local(async move {
            while let Ok(slot) = sender.reserve().await {
                slot.send(terminal.keys_for_program().await);
            }
        })),
        None => drop(thread::spawn(move || {
            while sender.blocking_send(blocking::read(io::stdin(), limits::CHUNK_BYTES)).is_ok() {}
        })),
    }
    chunks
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
