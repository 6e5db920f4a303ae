//! One channel to one worker, from opening it to explaining its end.

use std::future::pending;
use std::time::Duration;

use pi_sbx_protocol::{Client, ClientIo, Handshake, HandshakeError, Loss, Open, WorkerIdentity, WorkerInfo};
use tokio::io::AsyncRead;
use tokio::time::timeout;

use crate::bootstrap::{self, BootstrapError, Greeted};
use crate::host::{Host, timing};
use crate::kinds::{self, Channel, Sandbox, Workplace};
use crate::mounts::PathMap;
use crate::problem::Problem;
use crate::process::ClientProcess;
use crate::shortage::{self, Shortage};

/// How long a worker gets to end its commands before its client is killed.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// How long a kind gets to look into a loss. Interrupted calls wait meanwhile.
const INQUIRY_TIME: Duration = Duration::from_secs(3);
const ENDLESS_STDERR: &str = "the worker broke the protocol: its stderr has no end";

/// It sets no deadline on starting: that is for its caller.
pub struct Connection {
    pub client: Client,
    pub greeted: Greeted,
    session: ClientIo<Box<dyn AsyncRead + Send + Unpin>>,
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
        let mut handshake = Handshake::default();
        let greeting = bootstrap::greet(
            &mut handshake,
            &mut reader,
            &mut writer,
            &far_end,
            sandbox,
            sandbox.mounted_cwd(host),
        );
        let greeted = match far.unless_stuck(greeting).await? {
            Ok(greeted) => greeted,
            Err(BootstrapError::Refused(problem)) => return Err(problem),
            Err(BootstrapError::Channel(error)) => {
                let problem = far.explain_failed_start(&error, &handshake.noise()).await;
                return Err(if matches!(error, HandshakeError::TooNoisy) {
                    problem.lasting()
                } else {
                    problem
                });
            }
        };
        let (client, session) = Client::open(
            handshake.into_frames(reader),
            writer,
            Open { retire },
            timing("heartbeat", pi_sbx_protocol::limits::HEARTBEAT),
        );
        Ok(Self { client, greeted, session, far })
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
            () = flooded => Err(self.broken(ENDLESS_STDERR)),
        }
    }

    /// Also gives up once the shell cannot fork, which bash would go on trying until we time out.
    async fn unless_stuck<T>(&mut self, greeting: impl Future<Output = T>) -> Result<T, Problem> {
        let Some(process) = &mut self.process else { return Ok(greeting.await) };
        tokio::select! {
            biased;
            done = greeting => Ok(done),
            is_refused = process.says(shortage::tells_of_refused_fork) => Err(if is_refused {
                self.explain_failed_start(&HandshakeError::Closed, "").await
            } else {
                self.broken(ENDLESS_STDERR)
            }),
        }
    }

    async fn explain_failed_start(&mut self, error: &HandshakeError, noise: &str) -> Problem {
        let said = self.last_words(noise).await;
        let what = |why: &str| format!("Could not start a worker in {}: {why}.", self.sandbox.which);
        let why = if shortage::tells_of_refused_fork(&said) {
            "it has reached its limit on processes"
        } else if shortage::tells_of_lost_helper(&said) {
            "the runtime's own process ended, as it does at a container's limit on processes"
        } else {
            return self.explain(what(&error.to_string()), &said);
        };
        Problem::new(what(why), Shortage::Processes.fix(&self.sandbox)).quoting(&said)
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
            _ => {
                let lost = format!("The connection to {which} was lost");
                let said = self.last_words("").await;
                if self.was_killed().await {
                    self.explain_kill(&lost, &said).await
                } else if matches!(loss, Loss::Silent(_))
                    && let Some(state) = self.why_not_running().await
                {
                    // Without the cause's quotation, which would lose its marks.
                    let (cause, fix) = (state.cause(), state.fix());
                    Problem::new(format!("{lost}. {} {fix}", cause.lines().next().unwrap_or_default()), fix)
                } else {
                    self.explain(format!("{lost}: {loss}."), &said)
                }
            }
        }
    }

    /// A paused container only falls silent.
    async fn why_not_running(&self) -> Option<Problem> {
        let which = &self.sandbox.which;
        timeout(INQUIRY_TIME, kinds::of(which).why_not_running(&which.name)).await.ok()?
    }

    async fn was_killed(&mut self) -> bool {
        let Some(process) = &mut self.process else { return false };
        process.last_status().await.and_then(|status| status.code()).map(i64::from) == Some(shortage::KILLED)
    }

    async fn explain_kill(&self, lost: &str, said: &str) -> Problem {
        let inquiry = kinds::of(&self.sandbox.which).memory_limit(&self.sandbox);
        let Ok(Some(limit)) = timeout(INQUIRY_TIME, inquiry).await else {
            let why = "its worker was killed, as happens when a sandbox is stopped or runs out of memory";
            return self.explain(format!("{lost}: {why}."), said);
        };
        // The fix is in the cause too, since only that is shown when a reconnection follows.
        let fix = Shortage::Memory.fix(&self.sandbox);
        let why = format!("its worker was killed, most likely at the sandbox's memory limit of {limit}");
        Problem::new(format!("{lost}: {why}. {fix}"), fix).quoting(said)
    }

    fn broken(&self, how: &str) -> Problem {
        Problem::new(
            format!("The connection to {} was ended, because {how}.", self.sandbox.which),
            "Something in the sandbox is damaged or is posing as the worker. Look into it, or recreate the sandbox.",
        )
        .lasting()
    }

    /// Some clients report a program that cannot start on stdout, so the noise from there counts too.
    async fn last_words(&mut self, noise: &str) -> String {
        let stderr = match &mut self.process {
            Some(process) => process.last_words().await,
            None => String::new(),
        };
        format!("{noise}\n{stderr}")
    }

    fn explain(&self, what: String, said: &str) -> Problem {
        let kind = kinds::of(&self.sandbox.which);
        let problem = Problem::new(what, kind.advice(&self.sandbox, said)).quoting(said);
        if kind.is_final(said) { problem.lasting() } else { problem }
    }
}
