//! The sandbox's limit on processes, which counts threads too.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::task::{JoinHandle, spawn_blocking};

#[derive(Debug, thiserror::Error)]
#[error(
    "the sandbox has reached its limit on processes and threads; end some from outside it, or raise the limit \
     (`--pids-limit` for a container, or else `ulimit -u`)"
)]
pub struct ProcessLimit;

/// Starts work on a thread of the pool. After an error it never runs.
///
/// Tokio panics if it has no thread and can start none, but keeps the work, and runs it on the next
/// thread that it gets. So the work is taken back.
pub fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, ProcessLimit> {
    let slot = Arc::new(Mutex::new(Some(work)));
    let take = move || slot.lock().unwrap_or_else(PoisonError::into_inner).take();
    let take_back = take.clone();
    let spawn = AssertUnwindSafe(|| spawn_blocking(move || take().map_or_else(abandon, |work| work())));
    panic::catch_unwind(spawn).map_err(|_| {
        drop(take_back());
        ProcessLimit
    })
}

/// Ends a task whose work was taken back. Nobody waits for it, and this prints nothing.
fn abandon<T>() -> T {
    panic::resume_unwind(Box::new(()))
}
