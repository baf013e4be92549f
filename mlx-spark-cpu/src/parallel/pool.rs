//! The worker threads.
//!
//! Decoding runs hundreds of short loops for each token, so workers spin for a moment between loops
//! and a loop then starts with one atomic write. After that moment they sleep and use no CPU.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

/// How long an idle worker stays awake. Waking a sleeper takes tens of microseconds.
const SPIN: Duration = Duration::from_micros(500);
/// Spins between two offers of the core to another thread.
const SPINS_PER_YIELD: usize = 128;

// The fields of `Pool::state`: the workers inside the job, whether more may enter, the job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 24;
const JOB: u64 = OPEN << 1;

/// Takes the number of the thread that runs it: 0 for the caller, and a fixed one for each worker.
type Job<'a> = &'a (dyn Fn(usize) + Sync);

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

#[derive(Default)]
struct Pool {
    taken: AtomicBool,
    state: AtomicU64,
    /// Points at the caller's `Job`, which lives while the job is open or a worker is inside.
    job: AtomicPtr<()>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// Runs `job` on this thread and on any worker that arrives before this thread is done with it.
pub(super) fn run(job: Job<'_>) {
    let pool = Pool::get();
    if pool.taken.swap(true, Acquire) {
        return job(0);
    }
    pool.job.store((&raw const job).cast_mut().cast(), Relaxed);
    pool.state.fetch_add(JOB + OPEN, SeqCst);
    if pool.sleepers.load(SeqCst) > 0 {
        drop(lock(&pool.bed));
        pool.alarm.notify_all();
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| job(0)));
    pool.state.fetch_and(!OPEN, AcqRel);
    while !spin_until(|| pool.state.load(Acquire) & INSIDE == 0) {
        // A worker has a long task, or has lost its core and could use this one.
        std::thread::sleep(Duration::from_micros(20));
    }
    let panic = lock(&pool.panic).take();
    pool.taken.store(false, Release);
    if let Some(payload) = outcome.err().or(panic) {
        resume_unwind(payload);
    }
}

impl Pool {
    fn get() -> &'static Self {
        // SAFETY: a non-null `POOL` is a leaked box.
        unsafe { POOL.load(Acquire).as_ref() }.unwrap_or_else(Self::start)
    }

    #[cold]
    fn start() -> &'static Self {
        /// A forked child has no workers, and their locks may be held: it starts a new pool.
        extern "C" fn forget_pool() {
            POOL.store(null_mut(), Relaxed);
        }
        static AT_FORK: Once = Once::new();
        AT_FORK.call_once(|| {
            // SAFETY: the handler only stores to an atomic, which is allowed after `fork`.
            unsafe { libc::pthread_atfork(None, None, Some(forget_pool)) };
        });

        let pool: &'static Self = Box::leak(Box::default());
        let address = std::ptr::from_ref(pool).cast_mut();
        if POOL.compare_exchange(null_mut(), address, AcqRel, Acquire).is_err() {
            return Self::get();
        }
        for index in 1..super::threads() {
            let worker = std::thread::Builder::new().name(format!("mlx-spark-{index}"));
            // Loops are correct with any number of workers, so go on with those that started.
            if worker.spawn(move || pool.work(index)).is_err() {
                break;
            }
        }
        pool
    }

    fn work(&self, index: usize) {
        let mut seen = 0;
        loop {
            self.wait_for_job_after(seen);
            let state = self.state.fetch_add(1, AcqRel);
            seen = state / JOB;
            if state & OPEN != 0 {
                // SAFETY: we entered while the job was open, so its caller waits for us to leave.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job<'_>>() };
                if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job(index))) {
                    *lock(&self.panic) = Some(payload);
                }
            }
            self.state.fetch_sub(1, Release);
        }
    }

    fn wait_for_job_after(&self, seen: u64) {
        let arrived = || self.state.load(SeqCst) / JOB != seen;
        if !spin_until(arrived) {
            let bed = lock(&self.bed);
            // Either `run` sees this count or we see its job, since both sides are `SeqCst`.
            self.sleepers.fetch_add(1, SeqCst);
            drop(self.alarm.wait_while(bed, |()| !arrived()));
            self.sleepers.fetch_sub(1, SeqCst);
        }
    }
}

/// Whether `done` came true within [`SPIN`].
fn spin_until(done: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        std::thread::yield_now();
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
