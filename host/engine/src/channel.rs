//! One channel to one worker, from its opening to its end.

use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_kinds::{Alarm, Channel, Kinds, Running, Sandbox};
use pi_sbx_protocol::{
    Client, ClientIo, Handshake, HandshakeError, Open, SandboxPath, WorkerIdentity, WorkerInfo,
};
use tokio::io::AsyncRead;
use tokio::time::timeout;

use crate::bootstrap::{Bootstrap, BootstrapError};
use crate::diagnosis::Diagnosis;
use crate::timings::Timings;
use crate::upload::UploadProgress;

/// It sets no deadline on starting. That is for the state machine.
pub struct WorkerChannel<'a> {
    pub client: Client,
    pub running: Rc<dyn Running>,
    /// The workspace, if the shell that started the worker found it writable.
    pub writable: Option<SandboxPath>,
    io: ClientIo<Box<dyn AsyncRead + Send + Unpin>>,
    diagnosis: Diagnosis<'a>,
}

impl<'a> WorkerChannel<'a> {
    /// Returns once the worker has greeted. `retire` is an earlier worker for the new one to end.
    pub async fn open(
        kinds: &'a Kinds,
        sandbox: &'a Sandbox,
        retire: Option<WorkerIdentity>,
        timings: &Timings,
        on_upload: &dyn Fn(UploadProgress),
    ) -> Result<Self, Problem> {
        let kind = kinds.of(&sandbox.id);
        let Channel { mut reader, mut writer, far_end, running } = kind.open(sandbox).await?;
        let running = Rc::<dyn Running>::from(running);
        let diagnosis = Diagnosis { kind, sandbox, running: running.clone() };
        let mut handshake = Handshake::default();
        let workspace = sandbox.mounted_cwd(&kinds.context.project);
        let bootstrap =
            Bootstrap { kind, sandbox, far_end, workspace, upload_time: timings.upload, on_upload };
        let greeting = bootstrap.run(&mut handshake, &mut reader, &mut writer);
        let (hello, writable) = match unless_alarmed(&*running, true, greeting).await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(BootstrapError::Refused(problem))) => return Err(problem),
            Ok(Err(BootstrapError::Channel(error))) => {
                return Err(diagnosis.failed_start(&error, &handshake.noise()).await);
            }
            Err(Alarm::CannotFork) => return Err(diagnosis.failed_start(&HandshakeError::Closed, "").await),
            Err(Alarm::Flooded) => return Err(diagnosis.flood()),
        };
        let (client, io) =
            Client::open(handshake.into_frames(reader), writer, Open { retire }, timings.heartbeat);
        Ok(Self { client: client.for_revision(hello.revision), running, writable, io, diagnosis })
    }

    /// Waits until the worker takes calls.
    pub async fn ready(&mut self, on_initializing: impl FnOnce()) -> Result<WorkerInfo, Problem> {
        match unless_alarmed(&*self.running, false, self.io.ready(on_initializing)).await {
            Ok(Ok(info)) => Ok(info),
            Ok(Err(loss)) => Err(self.diagnosis.loss(loss).await),
            Err(_) => Err(self.diagnosis.flood()),
        }
    }

    /// Serves calls until the channel is lost. The calls end when this is closed or dropped.
    pub async fn run(&mut self) -> Problem {
        match unless_alarmed(&*self.running, false, self.io.run()).await {
            Ok(loss) => self.diagnosis.loss(loss).await,
            Err(_) => self.diagnosis.flood(),
        }
    }

    /// Ends the calls at once, and asks the worker to exit. Killing its client would leave it running.
    pub async fn close(self, time: Duration) {
        let closing = async {
            self.io.close().await;
            self.running.close().await;
        };
        timeout(time, closing).await.ok();
    }
}

async fn unless_alarmed<T>(
    running: &dyn Running,
    is_starting: bool,
    work: impl Future<Output = T>,
) -> Result<T, Alarm> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        alarm = running.alarm(is_starting) => Err(alarm),
    }
}
