//! The thread that serves `async_eval`, in order of submission.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::interrupt::{self, Poller};
use super::walk;
use crate::{Array, Error, Result, error, fork_generation, lock};

/// Submission waits beyond this many evaluations, so that a loop cannot outrun the machine.
const MAX_QUEUED: u64 = 8;

/// Evaluations that have not finished. It lets `eval` skip all locks when there are none.
static OUTSTANDING: AtomicUsize = AtomicUsize::new(0);
static WORKER: Mutex<Option<Arc<Worker>>> = Mutex::new(None);

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Worker {
    fork_generation: u32,
    queue: Mutex<Queue>,
    submitted: Condvar,
    finished: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Vec<Array>>,
    submitted: u64,
    finished: u64,
    failure: Option<Error>,
}

pub(super) fn submit(arrays: Vec<Array>) -> Result<()> {
    let worker = Worker::get()?;
    worker.wait_until(|queue| queue.submitted - queue.finished < MAX_QUEUED)?;
    let mut queue = lock(&worker.queue);
    queue.jobs.push_back(arrays);
    queue.submitted += 1;
    OUTSTANDING.fetch_add(1, Ordering::Relaxed);
    worker.submitted.notify_one();
    Ok(())
}

/// Waits for the evaluations submitted so far, or until `enough`. Running later work ahead of them
/// would find the arrays that they still read shared, and copy where it could have updated.
#[inline]
pub(super) fn wait_unless(enough: impl Fn() -> bool) -> Result<()> {
    if OUTSTANDING.load(Ordering::Acquire) == 0 || IS_WORKER.get() {
        return Ok(());
    }
    let worker = Worker::get()?;
    let target = lock(&worker.queue).submitted;
    worker.wait_until(|queue| queue.finished >= target || enough())
}

pub(super) fn take_failure() -> Result<()> {
    let worker = lock(&WORKER).clone().filter(|worker| worker.fork_generation == fork_generation());
    worker.and_then(|worker| lock(&worker.queue).failure.take()).map_or(Ok(()), Err)
}

impl Worker {
    /// The running worker. A forked child has none of its parent's threads, and starts its own.
    fn get() -> Result<Arc<Self>> {
        let mut slot = lock(&WORKER);
        if let Some(worker) =
            slot.as_ref().filter(|worker| worker.fork_generation == fork_generation())
        {
            return Ok(worker.clone());
        }
        let worker = Arc::new(Self { fork_generation: fork_generation(), ..Self::default() });
        let served = worker.clone();
        std::thread::Builder::new()
            .name("mlx-spark-eval".into())
            .spawn(move || served.serve())
            .map_err(|cause| error!(Io, "async_eval", "cannot start a thread: {cause}"))?;
        OUTSTANDING.store(0, Ordering::Relaxed);
        Ok(slot.insert(worker).clone())
    }

    fn serve(&self) {
        IS_WORKER.set(true);
        interrupt::exempt_this_thread();
        loop {
            let waiting =
                self.submitted.wait_while(lock(&self.queue), |queue| queue.jobs.is_empty());
            let arrays = waiting
                .unwrap_or_else(PoisonError::into_inner)
                .jobs
                .pop_front()
                .unwrap_or_default();
            // A panic leaves its node pending, and so meets whoever evaluates that array next.
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                walk::compute(&arrays.iter().collect::<Vec<_>>())
            }));
            // Whoever is woken must find these handles gone, or could not donate the arrays.
            drop(arrays);
            let mut queue = lock(&self.queue);
            queue.failure = queue.failure.take().or(outcome.ok().and_then(Result::err));
            queue.finished += 1;
            OUTSTANDING.fetch_sub(1, Ordering::Release);
            self.finished.notify_all();
        }
    }

    fn wait_until(&self, done: impl Fn(&Queue) -> bool) -> Result<()> {
        let mut poller = Poller::default();
        loop {
            let waiting =
                self.finished.wait_timeout_while(lock(&self.queue), interrupt::INTERVAL, |queue| {
                    !done(queue)
                });
            if !waiting.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
                return Ok(());
            }
            if poller.is_due(Duration::ZERO) {
                poller.ask()?;
            }
        }
    }
}
