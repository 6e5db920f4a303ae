//! Carries an exec's three streams, with the faults that are switched on.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{process, slice};

use rustix::stdio;

use crate::link::{self, Exec, Request};
use crate::state::{LiveSwitches, Sandbox, StdinEnd, Stream, Switches};

const CHUNK_BYTES: usize = 64 * 1024;
/// With a limit on the rate, a megabyte of these waits, as it would in ssh.
const PACKET_BYTES: usize = 4096;
const CHUNKS_IN_FLIGHT: usize = 256;
const KILLED: u8 = 137;

pub fn run(sandbox: &Sandbox, exec: Exec, interactive: bool, switches: &Switches) -> io::Result<i32> {
    let client = process::id();
    let keeper = sandbox.connect_or_start()?;
    let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    let guest_ends: [OwnedFd; 3] = [stdin.into(), stdout.into(), stderr.into()];
    let mut ends: Vec<_> = guest_ends.iter().map(AsFd::as_fd).collect();
    ends.extend([to_stdin.as_fd(), from_stdout.as_fd(), from_stderr.as_fd()]);
    link::send(&keeper, &Request::Exec { client, exec }, &ends)?;
    drop(guest_ends);

    let input =
        if interactive { stdio::stdin().try_clone_to_owned()?.into() } else { File::open("/dev/null")? };
    let releases_stdin = switches.stdin_end == StdinEnd::UnlessKilled;
    let folder = sandbox.folder.clone();
    thread::spawn(move || -> io::Result<()> {
        pump(Stream::Stdin, input, OwnedFd::from(to_stdin).into())?;
        if releases_stdin {
            link::send(&crate::sandbox::connect(&folder)?, &Request::EndStdin { client }, &[])?;
        }
        Ok(())
    });

    let output = io::Cursor::new(switches.banner.clone()).chain(from_stdout);
    let (our_stdout, our_stderr) =
        (stdio::stdout().try_clone_to_owned()?, stdio::stderr().try_clone_to_owned()?);
    let outputs = [
        thread::spawn(move || pump(Stream::Stdout, output, our_stdout.into())),
        thread::spawn(move || pump(Stream::Stderr, from_stderr, our_stderr.into())),
    ];
    if switches.endless_stderr {
        let noise = "WARN the daemon has more to say\n".repeat(128);
        thread::spawn(move || while io::stderr().write_all(noise.as_bytes()).is_ok() {});
    }

    let mut code = KILLED;
    (&keeper).read_exact(slice::from_mut(&mut code)).ok();
    for output in outputs {
        output.join().expect("a relay panicked").ok();
    }
    Ok(code.into())
}

fn pump(stream: Stream, mut source: impl Read, sink: File) -> io::Result<()> {
    let mut live = LiveSwitches::open()?;
    let mut sink = Sink { file: sink, delayed: None, busy_until: Instant::now() };
    let mut buffer = vec![0; CHUNK_BYTES];
    let (mut counted_for, mut counted) = (None, 0);
    loop {
        let bytes = source.read(&mut buffer)?;
        let switches = live.wait_while(|switches| switches.silent)?;
        if bytes == 0 {
            return sink.finish();
        }
        if let Some(cut) = switches.cut.filter(|cut| cut.stream == stream) {
            if counted_for.replace(cut.id) != Some(cut.id) {
                counted = 0;
            }
            // The file makes each cut happen once, however many clients see it.
            if counted + bytes > cut.after_bytes && File::create_new(format!("cut-{}", cut.id)).is_ok() {
                sink.send(&buffer[..cut.after_bytes - counted], switches)?;
                sink.finish()?;
                process::exit(0);
            }
            counted += bytes;
        }
        sink.send(&buffer[..bytes], switches)?;
    }
}

type Parcel = (Instant, Vec<u8>);

struct Sink {
    file: File,
    /// Delay is latency, not a lower rate: chunks wait side by side. Once begun it stays, to keep order.
    delayed: Option<(SyncSender<Parcel>, JoinHandle<io::Result<()>>)>,
    /// When the link will have sent all that it was given.
    busy_until: Instant,
}

impl Sink {
    fn send(&mut self, bytes: &[u8], switches: &Switches) -> io::Result<()> {
        let is_limited = switches.bytes_per_second > 0.0;
        if (switches.delay_ms > 0.0 || is_limited) && self.delayed.is_none() {
            let (sender, parcels) = sync_channel::<Parcel>(CHUNKS_IN_FLIGHT);
            let mut file = self.file.try_clone()?;
            let deliver = move |(due, bytes): Parcel| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                file.write_all(&bytes)
            };
            self.delayed = Some((sender, thread::spawn(move || parcels.into_iter().try_for_each(deliver))));
        }
        let piece_bytes = if is_limited { PACKET_BYTES } else { CHUNK_BYTES };
        for piece in bytes.chunks(if switches.single_bytes { 1 } else { piece_bytes }) {
            match &self.delayed {
                Some((sender, _)) => {
                    let seconds =
                        if is_limited { piece.len() as f64 / switches.bytes_per_second } else { 0.0 };
                    self.busy_until = self.busy_until.max(Instant::now()) + Duration::from_secs_f64(seconds);
                    let due = self.busy_until + Duration::from_secs_f64(switches.delay_ms / 1000.0);
                    sender.send((due, piece.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
                }
                None => self.file.write_all(piece)?,
            }
        }
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        let Some((sender, delivery)) = self.delayed else { return Ok(()) };
        drop(sender);
        delivery.join().expect("a relay panicked")
    }
}
