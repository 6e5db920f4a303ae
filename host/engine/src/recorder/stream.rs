//! Runs `pi-sbx-worker copy` as a call, and gives its streams to a thread that blocks.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::time::Duration;

use pi_sbx_protocol::{Call, CallEvent, OutputStream, Process, Request, SandboxPath, Tool, Upload};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::connection::Connection;

/// How long it may be silent. A first scan hashes all of a large copy before it answers.
const PATIENCE: Duration = Duration::from_secs(120);

type Streams = (Box<dyn Read + Send>, Box<dyn Write + Send>);

/// Each call of the result starts the program anew. It ends when its output is dropped.
pub fn starter(connection: &Connection) -> impl FnMut() -> io::Result<Streams> + Send + use<> {
    let (client, runtime) = (connection.client.clone(), Handle::current());
    let arguments = vec![connection.worker.executable.as_bytes().to_vec(), b"copy".to_vec()];
    let tool =
        Tool::Process(Process { arguments, variables: Vec::new(), terminal: None, merges_output: false });
    let request = Request { tool, path: SandboxPath::new("/"), given_path: String::new(), body_bytes: 0 };
    move || {
        let call = client.call(request.clone()).map_err(|refusal| io::Error::other(refusal.to_string()))?;
        let input = Input { upload: call.upload(), runtime: runtime.clone() };
        Ok((Box::new(Output { call, runtime: runtime.clone(), chunk: Cursor::default() }), Box::new(input)))
    }
}

fn patiently<T>(runtime: &Handle, work: impl Future<Output = T>) -> io::Result<T> {
    let silent = |_| {
        io::Error::new(ErrorKind::TimedOut, format!("the sandbox was silent for {} s", PATIENCE.as_secs()))
    };
    runtime.block_on(async { timeout(PATIENCE, work).await }).map_err(silent)
}

struct Output {
    call: Call,
    runtime: Handle,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let ended = |how: String| {
                io::Error::new(ErrorKind::BrokenPipe, format!("its program in the sandbox {how:.300}"))
            };
            let Some(CallEvent::Data(chunk)) = patiently(&self.runtime, self.call.next())? else {
                return Err(ended("has ended".into()));
            };
            match OutputStream::split(&chunk) {
                Some((OutputStream::Stdout, [_, ..])) => self.call.grant(1),
                _ => return Err(ended(format!("said: {}", String::from_utf8_lossy(&chunk[1..]).trim()))),
            }
            self.chunk = Cursor::new(chunk);
            self.chunk.set_position(1);
        }
        self.chunk.read(buffer)
    }
}

struct Input {
    upload: Upload,
    runtime: Handle,
}

/// What is written after the program's end is dropped. The next read tells of that end.
impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        patiently(&self.runtime, self.upload.send(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
