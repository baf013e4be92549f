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
    pub fn poll(&mut self) -> Result<()> {
        let Some(hook) = HOOK.get().filter(|_| !EXEMPT.get()) else { return Ok(()) };
        let now = Instant::now();
        if now - *self.last.get_or_insert(now) < INTERVAL {
            return Ok(());
        }
        self.last = Some(now);
        hook()
    }
}
