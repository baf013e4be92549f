//! Noticing `fork`, after which only the calling thread exists.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that is larger in a forked child than it was in the parent. Whatever owns threads or
/// a driver context keeps it, and starts afresh or refuses when it has changed.
#[inline]
pub fn fork_generation() -> u32 {
    static WATCH: Once = Once::new();
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    WATCH.call_once(|| {
        // SAFETY: the handler only touches an atomic, which is allowed in a child after `fork`.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    });
    GENERATION.load(Ordering::Relaxed)
}
