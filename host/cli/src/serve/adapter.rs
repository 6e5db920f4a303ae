//! Translates between the link's messages and a session.

use std::rc::Rc;

use bytes::Bytes;
use pi_sbx_base::{Frontend, Problem};
use pi_sbx_engine::{
    CallOutput, CallRequest, Connection, Event, Notice, Phase, Recorder, Session, Timings, checks,
};
use pi_sbx_kinds::Kinds;
use pi_sbx_workspace::{Changes, Scope};
use tokio::task::spawn_local;

use super::agents::Agents;
use super::frontend::PiFrontend;
use super::names;
use crate::commands::Outcome;
use crate::inspector::Inspector;
use crate::link::{
    FailureKind, FromController, Level, Output, ReadySandbox, RequestId, SandboxName, ToController,
};
use crate::{commands, history_twins, wording};

pub struct Adapter {
    pub session: Session,
    pub recorder: Rc<Recorder>,
    pub kinds: Rc<Kinds>,
    pub timings: Timings,
    pub agents: Rc<Agents>,
    pub inspector: Rc<Inspector>,
    pub frontend: Rc<PiFrontend>,
    pub output: Output,
}

impl Adapter {
    pub fn on_message(&mut self, message: ToController, body: Bytes) {
        self.frontend.mark_notes_read();
        match message {
            ToController::Select { generation, selection, copy } => {
                self.recorder.select(copy);
                self.session.select(generation, selection.into())
            }
            ToController::Call { id, generation, tool, path, given_path, body_bytes, is_read_only } => {
                self.inspector.note_activity();
                self.session.call(
                    id,
                    generation,
                    Scope { is_read_only: is_read_only == Some(true), ..Scope::agent(id) },
                    CallRequest { tool, path, given_path, body_bytes },
                );
            }
            ToController::Data { id } => self.session.upload(id, body),
            ToController::Credit { id, chunks } => self.session.grant(id, chunks),
            ToController::Cancel { id } => self.session.cancel(id),
            ToController::Resolve { id, text, is_typed } => {
                self.output.send(&names::resolve(&self.kinds, id, &text, is_typed))
            }
            ToController::List { id } => {
                let in_use = self.session.connection().map(|connection| connection.sandbox.id.clone());
                self.answer_later(names::offers(self.kinds.clone(), id, in_use));
            }
            ToController::Inspect { id, ignore, catches_up } => {
                self.kinds.context.audit.flush_secrets();
                let (connection, inspector) = (self.session.connection(), self.inspector.clone());
                self.answer_later(async move {
                    let Changes { all, loaded } = inspector.changes(connection, ignore, catches_up).await;
                    FromController::Changes { id, paths: all, loaded }
                });
            }
            ToController::Command { id, name, argument } => {
                let of_other_copy =
                    history_twins::for_other_copy(&self.kinds, self.timings, &self.recorder, name, &argument);
                let command = commands::run_slash(&self.kinds, &self.session, &self.recorder, name, argument);
                let command = async {
                    match of_other_copy {
                        Some(twin) => twin.await,
                        None => command.await,
                    }
                };
                let frontend = self.frontend.clone();
                self.answer_later(async move {
                    let (level, Outcome { text, restart, is_diff, news, copy, .. }) = match command.await {
                        Ok(outcome) => (Level::Info, outcome),
                        Err(problem) => (Level::Warning, problem.to_string().into()),
                    };
                    news.into_iter().for_each(|text| frontend.tell_model_later(text));
                    FromController::Outcome { id, level, text, restart, is_diff, copy }
                });
            }
            ToController::Agents { id, registered } => {
                let agents = self.agents.clone();
                self.answer_or_refuse(id, async move {
                    let (max_subagents, agents) = agents.load(&registered).await?;
                    Ok(FromController::Roster { id, max_subagents, agents })
                });
            }
            ToController::Judge { id, call, remember } => {
                let (agents, connection) = (self.agents.clone(), self.session.connection());
                self.answer_or_refuse(id, async move {
                    Ok(FromController::Verdict {
                        id,
                        verdict: agents.judge(call, remember, connection).await?,
                    })
                });
            }
            ToController::EndTurn { label, anchor } => self.recorder.end_turn(label, anchor),
            ToController::KillJobs => {
                self.session.connection().iter().for_each(|connection| connection.kill_jobs())
            }
            ToController::Answer { question, answer } => self.frontend.on_answer(question, answer.into()),
        }
    }

    pub fn on_event(&self, event: Event) {
        match event {
            Event::Call { id, output } => self.on_call_output(id, output),
            Event::Status { generation, phase, id, connection } => {
                let capabilities = self.kinds.searched_for(id.as_ref()).capabilities();
                self.output.send(&FromController::Status {
                    generation,
                    phase: phase.into(),
                    name: id.map(|id| SandboxName::new(&id, capabilities)),
                    capabilities: (phase != Phase::Off).then(|| capabilities.into()),
                    sandbox: connection
                        .as_deref()
                        .map(|ready| ReadySandbox::new(ready, self.session.host_ports().list())),
                });
                if let Some(connection) = connection {
                    self.warn_of_findings(connection);
                }
            }
            Event::Notice(notice) => {
                let (level, absent) = match notice {
                    Notice::Waiting { generation, .. } => {
                        (Level::Info, Some(FromController::Absent { generation }))
                    }
                    Notice::Reconnecting(_) => (Level::Info, None),
                    Notice::Failed(_) => (Level::Warning, None),
                };
                self.output.send(&FromController::Notice { level, text: wording::notice(notice) });
                absent.inspect(|absent| self.output.send(absent));
            }
            Event::Uploaded { generation, percent } => {
                self.output.send(&FromController::Uploaded { generation, percent })
            }
            Event::Found(sandbox) if !sandbox.capabilities.is_exclusive => self.inspector.note_activity(),
            Event::Found(_) | Event::Greeted => {}
        }
    }

    fn on_call_output(&self, id: RequestId, output: CallOutput) {
        match output {
            CallOutput::Data(bytes) => self.output.send_with(&FromController::Data { id }, &bytes),
            CallOutput::Snapshot { text, state } => {
                self.output.send_with(&FromController::Snapshot { id, state }, &text)
            }
            CallOutput::Credit => self.output.send(&FromController::Credit { id, chunks: 1 }),
            CallOutput::Done(Ok(reply)) => self.output.send(&FromController::Done { id, reply }),
            CallOutput::Done(Err(failure)) => {
                let kind = FailureKind::from(&failure);
                self.output.send(&FromController::Failed { id, kind, message: wording::failure(failure) });
            }
        }
    }

    /// An exposure is reported at each connection, and the other findings once.
    fn warn_of_findings(&self, connection: Rc<Connection>) {
        if let Some(finding) = checks::unenforced_policy(&self.kinds, &connection.sandbox) {
            self.frontend.warn_once(finding.problem.to_string());
        }
        for finding in checks::exposures(&self.kinds, &connection.sandbox) {
            self.frontend.warn(finding.problem.to_string());
        }
        let (kinds, frontend) = (self.kinds.clone(), self.frontend.clone());
        spawn_local(async move {
            for finding in checks::workspace(&kinds, &connection).await {
                frontend.warn_once(finding.problem.to_string());
            }
        });
    }

    fn answer_or_refuse(
        &self,
        id: RequestId,
        answer: impl Future<Output = Result<FromController, Problem>> + 'static,
    ) {
        self.answer_later(async move {
            answer.await.unwrap_or_else(|problem| FromController::Problem { id, text: problem.to_string() })
        });
    }

    fn answer_later(&self, answer: impl Future<Output = FromController> + 'static) {
        let output = self.output.clone();
        spawn_local(async move { output.send(&answer.await) });
    }
}
