//! A session on a kind of sandbox that exists only here and has no process, on a virtual clock. Its
//! worker is a stand-in, which does what each call's path says.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use pi_sbx_base::{CallId, Problem, Programs, Project, Unattended};
use pi_sbx_kinds::{Channel, Context, FarEnd, Kind, Kinds, Pending, Running, Sandbox, WorkingDirectory};
use pi_sbx_protocol::{
    BashOutput, Codec, FromWorker, Hello, Reply, SandboxPath, ToWorker, Tool, WorkerInfo, encode,
};
use pi_sbx_workspace::Scope;
use tokio::io::{AsyncWriteExt, DuplexStream, duplex, split};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;
use tokio_util::codec::FramedRead;

use crate::{CallOutput, CallRequest, Event, Failure, NotRun, Notice, Options, Selection, Session};

/// What the kind and its worker have seen.
#[derive(Clone, Default)]
struct InMemory(Rc<RefCell<Vec<String>>>);

impl InMemory {
    fn log(&self, line: impl Into<String>) {
        self.0.borrow_mut().push(line.into());
    }

    async fn work(self, stream: DuplexStream) -> Option<()> {
        let (reader, mut writer) = split(stream);
        writer.write_all(Hello::current().to_string().as_bytes()).await.ok()?;
        let mut frames = FramedRead::new(reader, Codec::<ToWorker>::default());
        let mut deaf_to = None;
        loop {
            let failed = |id, message| FromWorker::Done { id, reply: Reply::failed(message) };
            let answer = match frames.next().await?.ok()? {
                ToWorker::Open(_) => {
                    let root = || SandboxPath::new("/");
                    FromWorker::Ready(WorkerInfo {
                        home: root(),
                        start_directory: root(),
                        executable: root(),
                        ..Default::default()
                    })
                }
                ToWorker::Ping => FromWorker::Pong,
                ToWorker::Cancel { id } if deaf_to != Some(id) => failed(id, "stopped"),
                ToWorker::Call { id, request } => {
                    let Tool::Bash { variables, .. } = request.tool else { unreachable!() };
                    self.log(format!("{} {}", request.path, variables[0].1));
                    match request.given_path.as_str() {
                        "succeed" => FromWorker::Done { id, reply: Reply::Exited { exit_code: 0 } },
                        "fail" => failed(id, "no"),
                        "overrun" => sleep_then(failed(id, "late")).await,
                        "die" => return None,
                        word => {
                            deaf_to = (word == "ignore").then_some(id);
                            continue;
                        }
                    }
                }
                ToWorker::Close => return None,
                _ => continue,
            };
            let mut wire = Vec::new();
            encode(&answer, &mut wire).unwrap();
            writer.write_all(&wire).await.ok()?;
        }
    }
}

async fn sleep_then(answer: FromWorker) -> FromWorker {
    sleep(Duration::from_secs(3)).await;
    answer
}

impl Kind for InMemory {
    fn id(&self) -> &'static str {
        "memory"
    }

    fn syntax(&self) -> &'static str {
        "memory:NAME"
    }

    fn check_name(&self, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn list(&self) -> Pending<'_, Vec<Sandbox>> {
        let directory = WorkingDirectory::Own("work".into());
        Box::pin(async { Ok(vec![Sandbox { directory, ..self.sandbox("one", "running") }]) })
    }

    fn open<'a>(&'a self, _: &'a Sandbox) -> Pending<'a, Channel> {
        let (ours, theirs) = duplex(4096);
        spawn_local(self.clone().work(theirs));
        let (reader, writer) = split(ours);
        let running = Box::new(Hooks(self.clone()));
        Box::pin(async {
            Ok(Channel {
                reader: Box::new(reader),
                writer: Box::new(writer),
                far_end: FarEnd::Worker,
                running,
            })
        })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        "Ask for one.".into()
    }

    fn advice(&self, _: &Sandbox, _: &str) -> String {
        "Try again.".into()
    }
}

struct Hooks(InMemory);

const UNPROTECTED_CALL: CallId = 99;

impl Running for Hooks {
    fn before_call(&self, scope: &Scope) -> Result<Vec<(String, String)>, Problem> {
        if scope.caller == Scope::agent(UNPROTECTED_CALL).caller {
            return Err(Problem::new("No.", "Fix it."));
        }
        Ok(vec![("CALLER".into(), format!("{:?}", scope.caller))])
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.0.log("ended");
    }
}

async fn with_session(test: impl AsyncFnOnce(&mut Session)) -> Vec<String> {
    let kind = InMemory::default();
    let project = Project::new("/nonexistent".into(), "/nonexistent/agent".into());
    let programs = Programs::new(&project, Duration::ZERO);
    let context = Context::new(project, programs, Rc::new(Unattended { command: "pi-sbx" }), "one".into());
    let kinds = Rc::new(Kinds::new(&context, vec![Box::new(kind.clone())]));
    let run = async {
        let mut session = Session::new(kinds, Options::default());
        session.select(1, Selection::Sandbox(None));
        test(&mut session).await;
        session.close().await;
    };
    LocalSet::new().run_until(run).await;
    kind.0.take()
}

fn start(session: &mut Session, id: CallId, generation: u32, what: &str) {
    let tool = Tool::Bash { timeout: Some(3.0), variables: Vec::new(), output: BashOutput::Stream };
    session.call(
        id,
        generation,
        Scope::agent(id),
        CallRequest { tool, path: what.into(), given_path: what.into(), body_bytes: 0 },
    );
}

async fn outcome(session: &mut Session) -> Result<Reply, Failure> {
    loop {
        if let Event::Call { output: CallOutput::Done(outcome), .. } = session.next_event().await {
            return outcome;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_end_of_a_call_has_its_own_type() {
    with_session(async |session| {
        for (id, what, is_cancelled, expected) in [
            (1, "succeed", true, Err(Failure::NotRun(NotRun::Aborted))),
            (2, "succeed", false, Ok(Reply::Exited { exit_code: 0 })),
            (3, "fail", false, Err(Failure::Tool("no".into()))),
            (4, "overrun", false, Err(Failure::TimedOut("late".into()))),
            (5, "wait", true, Err(Failure::Aborted("stopped".into()))),
            (6, "ignore", true, Err(Failure::AbortUnconfirmed)),
            (
                UNPROTECTED_CALL,
                "succeed",
                false,
                Err(Failure::NotRun(NotRun::Unprotected(Problem::new("No.", "Fix it.")))),
            ),
        ] {
            start(session, id, 1, what);
            if is_cancelled {
                session.cancel(id);
            }
            assert_eq!(outcome(session).await, expected, "call {id}");
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_call_is_not_sent_again_and_the_next_one_gets_a_new_worker() {
    let seen = with_session(async |session| {
        start(session, 1, 1, "die");
        assert!(matches!(outcome(session).await, Err(Failure::Interrupted(Some(_)))));
        start(session, 2, 1, "succeed");
        assert!(outcome(session).await.is_ok());
    });
    assert_eq!(seen.await, ["/work/die Agent(1)", "ended", "/work/succeed Agent(2)", "ended"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_selection_interrupts_what_runs_and_refuses_what_was_meant_for_the_old_one() {
    let seen = with_session(async |session| {
        while session.connection().is_none() {
            session.next_event().await;
        }
        start(session, 1, 1, "wait");
        session.select(2, Selection::Sandbox(Some("two".into())));
        assert_eq!(outcome(session).await, Err(Failure::Interrupted(None)));
        start(session, 2, 1, "succeed");
        assert_eq!(outcome(session).await, Err(Failure::NotRun(NotRun::SelectionChanged)));
        while !matches!(session.next_event().await, Event::Notice(Notice::Failed(_))) {}
        start(session, 3, 2, "succeed");
        assert!(matches!(outcome(session).await, Err(Failure::NotRun(NotRun::Unavailable { .. }))));
    });
    assert_eq!(seen.await, ["/work/wait Agent(1)", "ended"]);
}
