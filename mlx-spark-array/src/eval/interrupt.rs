//! Letting the user stop a long evaluation.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::Result;

/// How often the hook is asked, and the longest that a thread sleeps between asking.
pub(super) const INTERVAL: Duration = Duration::from_millis(25);

static HOOK: OnceLock<fn() -> Result<()>> = OnceLock::new();

thread_local! {
    static EXEMPT: Cell<bool> = const { Cell::new(false) };
}

/// Sets a function that threads call about every 25 ms while they evaluate or wait, between kernels.
/// Its error stops the evaluation; what was not computed stays pending, and nothing is lost.
/// The background thread never calls it. The first hook set stays.
pub fn set_interrupt_hook(hook: fn() -> Result<()>) {
    HOOK.get_or_init(|| hook);
}

/// Stops the calling thread from ever running the hook.
pub(super) fn exempt_this_thread() {
    EXEMPT.set(true);
}

/// Paces the calls of the hook within one evaluation.
#[derive(Default)]
pub(super) struct Poller {
    last: Option<Instant>,
}

impl Poller {
    /// Whether it is time to [`ask`](Self::ask), for a caller that loses `cost` by doing so.
    pub fn is_due(&mut self, cost: Duration) -> bool {
        HOOK.get().is_some()
            && !EXEMPT.get()
            && self.last.get_or_insert_with(Instant::now).elapsed() >= INTERVAL + 10 * cost
    }

    /// Runs the hook. The caller holds no claim, because the hook may evaluate arrays itself, as a
    /// signal handler that saves a model does.
    pub fn ask(&mut self) -> Result<()> {
        // The next interval starts once the caller has made progress again.
        self.last = None;
        HOOK.get().map_or(Ok(()), |hook| hook())
    }
}
