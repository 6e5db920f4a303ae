//! One channel to one worker, from opening it to explaining its end.

use std::future::pending;
use std::time::Duration;

use pi_sbx_protocol::{Client, Lobby, LobbyError, Loss, Open, Session, WorkerIdentity, WorkerInfo};
use tokio::io::AsyncRead;
use tokio::time::timeout;

use crate::bootstrap::{self, BootstrapError};
use crate::host::Host;
use crate::kinds::{self, Channel, Sandbox, Workplace};
use crate::mounts::PathMap;
use crate::problem::Problem;
use crate::process::ClientProcess;

/// How long a worker gets to end its commands before its client is killed.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// It sets no deadline on starting: that is for its caller.
pub struct Connection {
    pub client: Client,
    session: Session<Box<dyn AsyncRead + Send + Unpin>>,
    far: FarSide,
}

impl Connection {
    /// Returns once the worker has greeted.
    pub async fn open(
        host: &Host,
        sandbox: &Sandbox,
        retire: Option<WorkerIdentity>,
    ) -> Result<Self, Problem> {
        let Channel { mut reader, mut writer, process, far_end } =
            kinds::of(&sandbox.which).open(host, sandbox).await?;
        let mut far = FarSide { sandbox: sandbox.clone(), process };
        let mut lobby = Lobby::default();
        let greeting = bootstrap::greet(&mut lobby, &mut reader, &mut writer, &far_end, sandbox);
        match far.unless_flooded(greeting).await? {
            Ok(()) => {}
            Err(BootstrapError::Refused(problem)) => return Err(problem),
            Err(BootstrapError::Channel(error)) => {
                let what = format!("Could not start a worker in {}: {error}.", sandbox.which);
                let problem = far.explain(what, &lobby.noise()).await;
                return Err(if matches!(error, LobbyError::TooNoisy) { problem.lasting() } else { problem });
            }
        }
        let (client, session) = Client::open(lobby.into_frames(reader), writer, Open { retire });
        Ok(Self { client, session, far })
    }

    pub async fn ready(&mut self, on_initializing: impl FnOnce()) -> Result<WorkerInfo, Problem> {
        match self.far.unless_flooded(self.session.ready(on_initializing)).await? {
            Ok(info) => Ok(info),
            Err(loss) => Err(self.far.explain_loss(loss).await),
        }
    }

    /// Serves calls until the channel is lost. Calls end when the connection is dropped.
    pub async fn run(&mut self) -> Problem {
        match self.far.unless_flooded(self.session.run()).await {
            Ok(loss) => self.far.explain_loss(loss).await,
            Err(problem) => problem,
        }
    }

    /// Calls end at once. The worker is asked to go, since killing its client would leave it running.
    pub async fn close(self) {
        let Self { session, far, .. } = self;
        let leave = async {
            session.close().await;
            if let Some(mut process) = far.process {
                process.wait().await.ok();
            }
        };
        timeout(CLOSING_TIME, leave).await.ok();
    }
}

/// Where paths lead in a sandbox whose worker is ready.
pub fn path_map(host: &Host, sandbox: &Sandbox, worker: &WorkerInfo) -> PathMap {
    let start = sandbox.mounted_cwd(host).unwrap_or_else(|| worker.start_directory.clone());
    // A folder that the user names for the sandbox is never taken for one of the host's.
    let mut map = PathMap { mounts: Vec::new(), cwd: start, home: worker.home.clone() };
    if let Workplace::Own(folder) = &sandbox.workplace {
        map.cwd = map.resolve(folder);
    }
    if let Some(folder) = &host.sandbox_cwd {
        map.cwd = map.resolve(folder);
    }
    PathMap { mounts: sandbox.mounts.clone(), ..map }
}

struct FarSide {
    sandbox: Sandbox,
    process: Option<ClientProcess>,
}

impl FarSide {
    async fn unless_flooded<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Problem> {
        let flooded = async {
            match &mut self.process {
                Some(process) => process.flooded().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = flooded => Err(self.broken("the worker broke the protocol: its stderr has no end")),
        }
    }

    async fn explain_loss(&mut self, loss: Loss) -> Problem {
        let which = &self.sandbox.which;
        match loss {
            Loss::Violation(_) => self.broken(&loss.to_string()),
            Loss::NotReady(reason) => Problem::new(
                format!("Sandbox {which} failed to initialize."),
                "Check the image's startup hooks: run `sandbox-startup wait` in the sandbox.",
            )
            .quoting(&reason)
            .lasting(),
            _ => self.explain(format!("The connection to {which} was lost: {loss}."), "").await,
        }
    }

    fn broken(&self, how: &str) -> Problem {
        Problem::new(
            format!("The connection to {} was ended, because {how}.", self.sandbox.which),
            "Something in the sandbox is damaged or is posing as the worker. Look into it, or recreate the sandbox.",
        )
        .lasting()
    }

    /// Some clients report a program that cannot start on stdout, so the noise from there counts too.
    async fn explain(&mut self, what: String, noise: &str) -> Problem {
        let stderr = match &mut self.process {
            Some(process) => process.last_words().await,
            None => String::new(),
        };
        let said = format!("{noise}\n{stderr}");
        let kind = kinds::of(&self.sandbox.which);
        let problem = Problem::new(what, kind.advice(&self.sandbox, &said)).quoting(&said);
        if kind.is_final(&said) { problem.lasting() } else { problem }
    }
}
