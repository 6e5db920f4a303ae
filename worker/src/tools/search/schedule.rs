//! Runs jobs that make more jobs, on as many threads as help, and hands on their results in order.
//!
//! Jobs and results have keys, and whatever a job makes has a key no lower than its own. The lowest
//! job always goes next, so a search with a limit ends early, with the same results on every run.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

/// Work that ends within this is done by the calling thread alone. Time is the measure, and not a
/// count of files, because a slow mount makes a few files worth threads.
const SINGLE_THREAD_TIME: Duration = Duration::from_micros(1500);
/// Results that may wait for an earlier, slower job before the other threads pause.
const BACKLOG_BYTES: usize = 4 << 20;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |n| n.get().min(8)));

pub type Key = Arc<[u8]>;

/// Ordered by key alone, with the lowest on top of a heap.
pub struct Keyed<T>(pub Key, pub T);

/// The new jobs and the results of one job.
pub struct JobOutput<J, R> {
    pub jobs: Vec<Keyed<J>>,
    pub results: Vec<Keyed<R>>,
}

pub trait MemorySize {
    /// Roughly the memory that a result holds.
    fn bytes(&self) -> usize;
}

struct PoolState<J, R, C> {
    waiting: BinaryHeap<Keyed<J>>,
    running: Vec<Key>,
    backlog: BinaryHeap<Keyed<R>>,
    backlog_bytes: usize,
    sleepers: usize,
    consume: C,
}

struct Pool<'a, J, R, C> {
    state: Mutex<PoolState<J, R, C>>,
    changed: Condvar,
    stop: &'a CancellationToken,
}

/// Each thread gets a worker of its own from `new_worker`. `stop` ends the run, and is cancelled
/// when the run is over or `consume` breaks, so that a worker can give up a long job.
pub fn run<J: Send, R: Send + MemorySize, W: FnMut(Keyed<J>, &mut JobOutput<J, R>)>(
    first: Keyed<J>,
    new_worker: impl Fn() -> W + Sync,
    consume: impl FnMut(&[u8], R) -> ControlFlow<()> + Send,
    stop: &CancellationToken,
) {
    let (waiting, backlog) = ([first].into(), BinaryHeap::new());
    let state = PoolState { waiting, running: Vec::new(), backlog, backlog_bytes: 0, sleepers: 0, consume };
    let pool = Pool { state: Mutex::new(state), changed: Condvar::new(), stop };
    let started = Instant::now();
    thread::scope(|scope| {
        let mut threads = 1;
        pool.work(new_worker(), |waiting| {
            if waiting > 0 && started.elapsed() > SINGLE_THREAD_TIME {
                while threads < (waiting + 1).min(*THREADS) {
                    threads += 1;
                    // If no thread can be had, this one does the work.
                    let _ = thread::Builder::new().spawn_scoped(scope, || pool.work(new_worker(), |_| ()));
                }
            }
        });
    });
}

impl<J, R: MemorySize, C: FnMut(&[u8], R) -> ControlFlow<()>> Pool<'_, J, R, C> {
    fn work(
        &self,
        mut worker: impl FnMut(Keyed<J>, &mut JobOutput<J, R>),
        mut spawn_threads: impl FnMut(usize),
    ) {
        let _stop_guard = StopGuard(self);
        let mut made = JobOutput { jobs: Vec::new(), results: Vec::new() };
        let mut state = self.lock();
        while !self.stop.is_cancelled() {
            let Some(job) = state.next_job() else {
                if state.running.is_empty() {
                    return;
                }
                state.sleepers += 1;
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.sleepers -= 1;
                continue;
            };
            let (key, waiting) = (job.0.clone(), state.waiting.len());
            state.running.push(key.clone());
            drop(state);
            spawn_threads(waiting);
            worker(job, &mut made);
            state = self.lock();
            // A job that was stopped may have made only part of its results.
            if self.stop.is_cancelled() || state.finish(&key, &mut made).is_break() {
                self.stop.cancel();
            } else if state.sleepers > 0 && !state.waiting.is_empty() {
                self.changed.notify_all();
            }
        }
    }
}

impl<J, R, C> Pool<'_, J, R, C> {
    fn lock(&self) -> MutexGuard<'_, PoolState<J, R, C>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Stops the run when a thread returns or panics, so that the others do not wait for it.
struct StopGuard<'a, 'b, J, R, C>(&'a Pool<'b, J, R, C>);

impl<J, R, C> Drop for StopGuard<'_, '_, J, R, C> {
    fn drop(&mut self) {
        self.0.stop.cancel();
        if self.0.lock().sleepers > 0 {
            self.0.changed.notify_all();
        }
    }
}

impl<J, R: MemorySize, C: FnMut(&[u8], R) -> ControlFlow<()>> PoolState<J, R, C> {
    fn next_job(&mut self) -> Option<Keyed<J>> {
        let next = self.waiting.peek()?;
        let adds_to_backlog = self.running.iter().any(|key| *key < next.0);
        if self.backlog_bytes > BACKLOG_BYTES && adds_to_backlog { None } else { self.waiting.pop() }
    }

    fn finish(&mut self, key: &Key, made: &mut JobOutput<J, R>) -> ControlFlow<()> {
        let weight = |Keyed(key, result): &Keyed<R>| size_of::<Keyed<R>>() + key.len() + result.bytes();
        self.running.retain(|running| !Arc::ptr_eq(running, key));
        self.waiting.extend(made.jobs.drain(..));
        self.backlog_bytes += made.results.iter().map(weight).sum::<usize>();
        self.backlog.extend(made.results.drain(..));
        while let Some(Keyed(next, _)) = self.backlog.peek()
            && self
                .running
                .iter()
                .chain(self.waiting.peek().map(|job| &job.0))
                .all(|unfinished| next <= unfinished)
            && let Some(result) = self.backlog.pop()
        {
            self.backlog_bytes -= weight(&result);
            (self.consume)(&result.0, result.1)?;
        }
        ControlFlow::Continue(())
    }
}

impl<T> Ord for Keyed<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl<T> PartialOrd for Keyed<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Keyed<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Keyed<T> {}
