//! Loops shared among threads.
//!
//! Tasks are claimed one at a time, so a slow core simply takes fewer, and the caller works too and
//! never waits for a thread that has not started. A loop that finds the workers busy, because it is
//! nested or another thread has them, runs on its caller alone.

mod pool;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use smallvec::SmallVec;

/// Enough tasks that cores of different speeds finish together, and few enough to claim cheaply.
const TASKS_PER_THREAD: usize = 8;
const ADDITIONS_PER_GRAIN: usize = 1 << 15;

/// The threads that share a loop, the caller included: `MLX_SPARK_THREADS`, or else one for each
/// core that this process may use.
pub fn threads() -> usize {
    static THREADS: LazyLock<usize> = LazyLock::new(|| {
        let chosen = std::env::var("MLX_SPARK_THREADS").ok().and_then(|text| text.parse().ok());
        chosen.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    });
    *THREADS
}

/// The unclaimed tasks of a loop. Iterating claims them, in rising order.
// Aligned so that two threads' counters never share a pair of cache lines.
#[repr(align(128))]
pub struct Tasks {
    next: AtomicUsize,
    count: usize,
}

impl Iterator for &Tasks {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let task = self.next.fetch_add(1, Ordering::Relaxed);
        (task < self.count).then_some(task)
    }
}

/// Calls `work` once on each thread that joins in, to set up its scratch space and then claim tasks
/// from `0..count` until none is left. A panic in any thread resumes in the caller.
pub fn share(count: usize, work: &(dyn Fn(&Tasks) + Sync)) {
    let tasks = Tasks { next: AtomicUsize::new(0), count };
    match count {
        0 => {}
        1 => work(&tasks),
        _ => pool::run(&|_| {
            if tasks.next.load(Ordering::Relaxed) < count {
                work(&tasks);
            }
        }),
    }
}

/// Calls `work` for each task in `0..count`.
pub fn for_each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    share(count, &|tasks| tasks.for_each(work));
}

/// Calls `work` on ranges that together cover `0..len` once. Each starts at a multiple of `grain`,
/// the least amount worth another thread's time: a few microseconds of work.
#[inline]
pub fn for_ranges(len: usize, grain: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    if len > grain {
        share_ranges(len, grain.max(1), work);
    } else if len > 0 {
        work(0..len);
    }
}

/// Each thread starts on its own stretch of `0..len` and only then helps with the others. So one
/// loop after another finds its data in the cache of the core that had it last.
fn share_ranges(len: usize, grain: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    let step = len.div_ceil(threads() * TASKS_PER_THREAD).next_multiple_of(grain);
    let count = len.div_ceil(step);
    let owners = threads().min(count);
    let bound = |owner: usize| (owner * count).div_ceil(owners);
    let stretch = |owner| Tasks { next: AtomicUsize::new(bound(owner)), count: bound(owner + 1) };
    let stretches: SmallVec<[Tasks; 4]> = (0..owners).map(stretch).collect();
    pool::run(&|thread| {
        let (before, after) = stretches.split_at(thread % owners);
        for task in after.iter().chain(before).flatten() {
            work(task * step..len.min((task + 1) * step));
        }
    });
}

/// Like [`for_ranges`], for work that can fail. It gives the error of the earliest range that did.
pub fn try_ranges<E: Send>(
    len: usize,
    grain: usize,
    work: &(dyn Fn(Range<usize>) -> Result<(), E> + Sync),
) -> Result<(), E> {
    if len <= grain {
        return if len > 0 { work(0..len) } else { Ok(()) };
    }
    let earliest = Mutex::new(None);
    for_ranges(len, grain, &|range| {
        let start = range.start;
        if let Err(error) = work(range) {
            let mut earliest = pool::lock(&earliest);
            if earliest.as_ref().is_none_or(|(other, _)| start < *other) {
                *earliest = Some((start, error));
            }
        }
    });
    pool::lock(&earliest).take().map_or(Ok(()), |(_, error)| Err(error))
}

/// The grain for items that each cost as much as `cost` additions of array elements.
#[inline]
pub fn grain(cost: usize) -> usize {
    ADDITIONS_PER_GRAIN.div_ceil(cost.max(1))
}

/// A pointer that tasks may share. Whoever dereferences it answers for the absence of races,
/// usually by giving each task its own part.
pub struct Shared<T>(*mut T);

// SAFETY: this is only an address; every access through it is unsafe and justified where it is made.
unsafe impl<T: Send> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

impl<T> Shared<T> {
    /// Wraps a pointer.
    pub fn new(pointer: *mut T) -> Self {
        Self(pointer)
    }

    /// The pointer.
    #[inline(always)]
    pub fn get(self) -> *mut T {
        self.0
    }

    /// The `len` elements from `start`.
    ///
    /// # Safety
    /// They must be in bounds, and nothing else may use them while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a>(self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), len) }
    }
}
