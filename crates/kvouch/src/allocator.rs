//! The memory allocator. A sweep builds and frees tens of megabytes among data that lives for months, and glibc's
//! allocator keeps a third more than is in use.

use tikv_jemalloc_ctl::{Access, AsName};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Trades some speed for a smaller process. Call it before any thread is started.
pub fn return_freed_pages_at_once() {
    // The first is for the main thread, and the second for the threads to come.
    for setting in ["arena.0.dirty_decay_ms\0", "arenas.dirty_decay_ms\0"] {
        if let Err(error) = setting.name().write(0isize) {
            tracing::debug!(%error, "freed memory will be kept for some seconds");
        }
    }
}
