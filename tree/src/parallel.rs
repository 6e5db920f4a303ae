//! Spreads a list of jobs over a few threads.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Builder};

/// Neighbours share their folders, so a thread takes several at once.
const BATCH: usize = 16;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |count| count.get().min(8)));

/// Runs `work` on each item, with a state for each thread. Returns the states, or the first error.
pub fn for_each<T: Sync, S: Send>(
    items: &[T],
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, &T) -> io::Result<()> + Sync,
) -> io::Result<Vec<S>> {
    let next = AtomicUsize::new(0);
    let run = || {
        let mut state = start();
        while let Some(rest @ [_, ..]) = items.get(next.fetch_add(BATCH, Ordering::Relaxed)..) {
            let done = rest.iter().take(BATCH).try_for_each(|item| work(&mut state, item));
            done.inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?;
        }
        Ok(state)
    };
    thread::scope(|scope| {
        // At a limit on processes, fewer threads do the same work.
        let helpers =
            (1..items.len().div_ceil(BATCH).min(*THREADS)).map(|_| Builder::new().spawn_scoped(scope, run));
        let helpers: Vec<_> = helpers.flatten().collect();
        [run()]
            .into_iter()
            .chain(helpers.into_iter().map(|helper| helper.join().expect("it does not panic")))
            .collect()
    })
}
