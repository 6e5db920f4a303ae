//! Takes checkpoints around a session's calls, and keeps its private copy.
//!
//! The history blocks, so all work on it runs on another thread, one job after another. A call that needs a
//! checkpoint or a merge first joins that queue. Any other call passes at no cost.

mod copy;
mod rules;
mod stream;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_history::History;
use pi_sbx_kinds::{Kinds, Sandbox};
pub use rules::{history_home, project_root};
use tokio::sync::OwnedMutexGuard;
use tokio::task::{JoinHandle, spawn_blocking, spawn_local};

use crate::connection::Connection;

#[derive(Default)]
pub struct RecorderOptions {
    /// Pi's file for this session, which an undo must never take back.
    pub session_file: Option<PathBuf>,
    /// Refuses a copy in a sandbox that can write the original.
    pub is_strict: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Mode {
    /// The sandbox cannot write the project, or checkpoints are off.
    #[default]
    Off,
    Shared,
    Copy,
}

/// What has been done for the turn that is under way.
#[derive(Clone, Copy, Default)]
struct TurnState {
    has_checkpoint: bool,
    has_merged: bool,
    /// Whether the sandbox was idle until the turn's first call.
    was_idle: Option<bool>,
}

#[derive(Default)]
struct State {
    mode: Cell<Mode>,
    turn: Cell<TurnState>,
    /// The id of the copy that the session is to work on.
    copy: RefCell<Option<String>>,
    /// Set once for each selection, so that a sandbox cannot change it by making us reconnect.
    commands: RefCell<Option<rules::Commands>>,
    connection: RefCell<Weak<Connection>>,
    /// The working directory that the user has named, which a later command must name too.
    directory: RefCell<Option<String>>,
    /// The set-up command or the check that is running.
    command: RefCell<Option<String>>,
    /// How many jobs are in the queue, and how many calls wait for one.
    jobs: Cell<usize>,
    held_calls: Cell<usize>,
    is_warming_up: Cell<bool>,
    warned: RefCell<HashSet<String>>,
}

pub struct Recorder {
    kinds: Rc<Kinds>,
    options: RecorderOptions,
    pub root: PathBuf,
    history: Arc<Mutex<History>>,
    stop: Arc<AtomicBool>,
    queue: Arc<tokio::sync::Mutex<()>>,
    state: State,
}

/// A place at the head of the queue. No call that needs the history is sent until it is dropped.
pub struct Job {
    recorder: Rc<Recorder>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.recorder.state.jobs.update(|jobs| jobs - 1);
    }
}

/// A call that waits. Later calls wait behind it until it is dropped.
pub(crate) struct HeldCall {
    recorder: Rc<Recorder>,
    pub cleared: JoinHandle<Result<(), Problem>>,
}

impl HeldCall {
    /// Whether the user has not chosen anew meanwhile.
    pub fn is_for(&self, connection: &Rc<Connection>) -> bool {
        self.recorder.state.connection.borrow().as_ptr() == Rc::as_ptr(connection)
    }
}

impl Drop for HeldCall {
    fn drop(&mut self) {
        self.recorder.state.held_calls.update(|calls| calls - 1);
    }
}

impl Recorder {
    pub fn new(kinds: Rc<Kinds>, root: PathBuf, options: RecorderOptions) -> Rc<Self> {
        let context = &kinds.context;
        let history =
            History::new(&history_home(&context.project), root.clone(), context.audit.session.clone());
        let (stop, history) = (history.stop_flag(), Arc::new(Mutex::new(history)));
        Rc::new(Self { kinds, options, root, history, stop, queue: Arc::default(), state: State::default() })
    }

    /// Joins the queue now. The future is ready when all earlier jobs have ended.
    pub fn job(self: &Rc<Self>) -> impl Future<Output = Job> + use<> {
        self.explain_wait();
        self.state.jobs.update(|jobs| jobs + 1);
        let mut job = Job { recorder: self.clone(), _turn: None };
        // Tasks first run in the order of their start, and the lock is fair.
        let waiting = spawn_local(self.queue.clone().lock_owned());
        async move {
            job._turn = waiting.await.ok();
            job
        }
    }

    fn enqueue<T: 'static>(self: &Rc<Self>, work: impl AsyncFnOnce(&Job) -> T + 'static) -> JoinHandle<T> {
        let job = self.job();
        spawn_local(async move { work(&job.await).await })
    }

    fn warn_once(&self, text: String) {
        if !self.stop.load(Ordering::Relaxed) && self.state.warned.borrow_mut().insert(text.clone()) {
            self.kinds.context.frontend.warn(text);
        }
    }

    pub fn copy_id(&self) -> Option<String> {
        self.state.copy.borrow().clone()
    }

    /// Whether the selected sandbox's turns get checkpoints.
    pub fn is_recording(&self) -> bool {
        self.state.mode.get() != Mode::Off
            && self.state.commands.borrow().as_ref().is_some_and(|commands| commands.is_on)
    }

    /// The user has chosen a sandbox, or none. `copy` is the id of the copy to work on, which need not exist.
    pub fn select(self: &Rc<Self>, copy: Option<String>) {
        self.state.mode.set(Mode::Off);
        self.state.commands.take();
        self.state.connection.take();
        if self.state.copy.replace(copy.clone()) != copy {
            self.state.turn.take();
            self.enqueue(async |job| job.run(leave).await);
        }
    }

    /// Runs when a sandbox has been found. The user may be asked here, since connecting has a deadline.
    pub(crate) async fn prepare(self: &Rc<Self>, sandbox: &mut Sandbox) -> Result<(), Problem> {
        self.state.mode.set(Mode::Off);
        if let Some(id) = self.copy_id() {
            self.configure(Some(sandbox)).await?;
            self.prepare_copy(sandbox, id).await?;
            self.state.mode.set(Mode::Copy);
        } else if let Some(only) = rules::writable_parts(&self.root, &sandbox.mounts) {
            match self.configure(Some(sandbox)).await.and_then(|is_on| self.check_place(sandbox, is_on)) {
                Ok(false) => {}
                Ok(true) => {
                    self.state.mode.set(Mode::Shared);
                    self.enqueue(async |job| job.run(|history| history.settings.only = only).await);
                }
                Err(problem) => self.warn_once(format!("Turns cannot be undone. {problem}")),
            }
        }
        Ok(())
    }

    /// Takes the first checkpoint, or fills the copy, while the user types.
    pub(crate) fn start(self: &Rc<Self>, connection: &Rc<Connection>) {
        self.state.connection.replace(Rc::downgrade(connection));
        self.enqueue(async |job| {
            let recorder = &job.recorder;
            let started = match (job.run(History::recover).await, recorder.state.mode.get()) {
                (Ok(news), mode) => {
                    news.into_iter().for_each(|text| recorder.kinds.context.frontend.tell_model_later(text));
                    match mode {
                        Mode::Off => Ok(()),
                        Mode::Shared => job.warm_up().await,
                        Mode::Copy => job.fill_copy().await,
                    }
                }
                (Err(problem), _) => Err(problem),
            };
            match (started, recorder.state.mode.get()) {
                (Ok(()), _) => job.run(History::collect).await,
                (Err(problem), Mode::Shared) => {
                    recorder.state.mode.set(Mode::Off);
                    recorder.warn_once(format!("Turns cannot be undone. {problem} Then run `/sbx on`."));
                }
                (Err(problem), _) => recorder.warn_once(problem.to_string()),
            }
        });
    }

    /// `None` if the call may be sent at once.
    pub(crate) fn admit(self: &Rc<Self>, changes_files: bool) -> Option<HeldCall> {
        let State { mode, turn, jobs, held_calls, connection, .. } = &self.state;
        let mut state = turn.get();
        state.was_idle.get_or_insert_with(|| {
            connection.borrow().upgrade().is_some_and(|ready| ready.running.is_idle())
        });
        turn.set(state);
        let is_clear = match mode.get() {
            Mode::Off => true,
            Mode::Shared => !changes_files || (jobs.get() == 0 && state.has_checkpoint),
            Mode::Copy => jobs.get() == 0 && state.has_merged && (state.has_checkpoint || !changes_files),
        };
        if is_clear && held_calls.get() == 0 {
            return None;
        }
        held_calls.update(|calls| calls + 1);
        let was_idle = state.was_idle == Some(true);
        let cleared = self.enqueue(async move |job| job.clear(changes_files, was_idle).await);
        Some(HeldCall { recorder: self.clone(), cleared })
    }

    /// For a tool that runs on the host, and may change the project too.
    pub async fn before_host_call(self: Rc<Self>) {
        if self.state.mode.get() == Mode::Shared
            && let Some(mut held) = self.admit(true)
        {
            (&mut held.cleared).await.ok();
        }
    }

    /// Takes the turn's last checkpoint. Only the next call that changes files waits for it.
    pub fn end_turn(self: &Rc<Self>, label: String, anchor: Option<String>) {
        self.state.turn.update(|turn| TurnState { was_idle: None, ..turn });
        self.enqueue(async |job| {
            let state = &job.recorder.state.turn;
            if state
                .replace(TurnState { was_idle: state.get().was_idle, ..TurnState::default() })
                .has_checkpoint
            {
                match job.run(|history| history.end_turn(label, anchor)).await {
                    Ok(()) => job.run(History::collect).await,
                    Err(problem) => job.recorder.warn_once(problem.to_string()),
                }
            }
        });
    }

    /// Takes the last checkpoints. A first one that is still under way is given up.
    pub(crate) async fn finish(self: &Rc<Self>) {
        if self.state.is_warming_up.get() && !self.state.turn.get().has_checkpoint {
            self.stop.store(true, Ordering::Relaxed);
        }
        self.job().await.run(leave).await;
    }
}

/// A turn that cannot be ended now is ended by the next start.
fn leave(history: &mut History) {
    if history.has_open_turn() {
        history.end_turn(String::new(), None).ok();
    }
    history.release_copy();
}

impl Job {
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&mut History) -> T + Send + 'static) -> T {
        let history = self.recorder.history.clone();
        let working = spawn_blocking(move || {
            let mut history = history.lock().unwrap_or_else(PoisonError::into_inner);
            (work(&mut history), history.take_notices())
        });
        let (value, notices) = working.await.expect("the history does not panic");
        notices.iter().for_each(|notice| self.recorder.warn_once(printable(notice)));
        value
    }

    async fn warm_up(&self) -> Result<(), Problem> {
        self.recorder.state.is_warming_up.set(true);
        let warmed = self.run(History::warm_up).await;
        self.recorder.state.is_warming_up.set(false);
        warmed
    }

    /// Does what a call has waited for. Only the lack of its copy refuses it.
    async fn clear(&self, changes_files: bool, was_idle: bool) -> Result<(), Problem> {
        let State { mode, turn, .. } = &self.recorder.state;
        if mode.get() == Mode::Copy {
            self.fill_copy().await?;
            if !turn.get().has_merged {
                self.merge().await;
                turn.update(|turn| TurnState { has_merged: true, ..turn });
            }
        }
        if mode.get() != Mode::Off && changes_files && !turn.get().has_checkpoint {
            if let Err(problem) = self.run(move |history| history.begin_turn(was_idle)).await {
                self.recorder.kinds.context.frontend.warn(format!("This turn cannot be undone. {problem}"));
            }
            turn.update(|turn| TurnState { has_checkpoint: true, ..turn });
            // The checkpoint may have found the copy lost, and rebuilt it.
            if mode.get() == Mode::Copy {
                self.fill_copy().await?;
            }
        }
        Ok(())
    }
}
