//! The static worker's allocator. musl's own has one lock for all threads, and maps each large buffer afresh.

#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives freed memory back to the system. mimalloc does that only while it is in use, so not once the worker is idle.
pub fn release_freed_memory() {
    #[cfg(target_env = "musl")]
    {
        unsafe extern "C" {
            safe fn mi_collect(force: bool);
        }
        mi_collect(true);
    }
}
