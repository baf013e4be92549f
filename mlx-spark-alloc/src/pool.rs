//! The pool: reuse of released blocks, and the statistics.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::budget::Reclaim;
use crate::cache::{Cache, fits, size_class};
use crate::{Budget, Cause, OutOfMemory, lock};

/// With a sixteenth of the highest use so far, how far a cache may take a pool above that use.
const CACHE_SLACK: usize = 128 << 20;

/// A source of memory, such as `mmap` or a GPU's driver.
pub trait RawMemory: Send + Sync + 'static {
    /// An address, or whatever else owns a piece of this memory.
    type Block: Send;

    /// A point in a device's queue of work. Memory that is never used asynchronously has
    /// [`Infallible`](std::convert::Infallible) here.
    type Fence: Send;

    /// Takes `bytes` from the system, or says why not. `bytes` is a non-zero multiple of 64.
    fn allocate(&self, bytes: usize) -> Result<Self::Block, String>;

    /// Gives back a block that [`allocate`](Self::allocate) returned for the same `bytes`.
    fn free(&self, block: Self::Block, bytes: usize);

    /// Whether the work before `fence` has finished. It must not block or call the pool.
    fn has_passed(&self, fence: &Self::Fence) -> bool;

    /// Blocks until the work before `fence` has finished.
    fn wait(&self, fence: &Self::Fence);
}

/// A block on loan from a [`Pool`]. It must go back to that pool; dropping it leaks the block.
#[derive(Debug)]
#[must_use]
pub struct Allocation<B> {
    block: B,
    size: usize,
}

impl<B> Allocation<B> {
    /// The memory. It holds whatever its last user left there.
    pub fn block(&self) -> &B {
        &self.block
    }

    /// The block's size in bytes, which is at least what was asked for.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// What a pool holds, in bytes. A block is in exactly one of the first three states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// On loan.
    pub active: usize,
    /// Released and ready for reuse.
    pub cached: usize,
    /// Released, but still used by queued work.
    pub pending: usize,
    /// The most that was active since the start, or since [`Pool::reset_peak`].
    pub peak: usize,
}

/// Lends blocks of a [`RawMemory`] within a [`Budget`], and keeps released ones for reuse.
pub struct Pool<M: RawMemory> {
    memory: M,
    budget: Arc<Budget>,
    state: Mutex<State<M>>,
}

struct State<M: RawMemory> {
    cache: Cache<M::Block>,
    cache_limit: usize,
    /// In order of release.
    pending: VecDeque<(Allocation<M::Block>, M::Fence)>,
    active: usize,
    peak: usize,
    /// Like `peak`, but never reset.
    high_water: usize,
}

impl<M: RawMemory> State<M> {
    fn lend(&mut self, allocation: Allocation<M::Block>) -> Allocation<M::Block> {
        self.active += allocation.size;
        self.peak = self.peak.max(self.active);
        self.high_water = self.high_water.max(self.active);
        allocation
    }

    /// Caches the oldest pending blocks, up to the first that is still in use.
    fn collect(&mut self, memory: &M) {
        while let Some((block, _)) = self.pending.pop_front_if(|(_, at)| memory.has_passed(at)) {
            self.cache.put(block);
        }
    }

    /// What may stay cached once `growth` more is active. Without this bound, a program whose
    /// sizes keep changing would fill the machine with blocks that it never asks for again.
    fn cache_allowance(&self, growth: usize) -> usize {
        let active = self.active.saturating_add(growth);
        let highest = self.high_water.max(active);
        (highest - active + highest / 16 + CACHE_SLACK).min(self.cache_limit)
    }
}

impl<M: RawMemory> Pool<M> {
    /// An empty pool.
    pub fn new(memory: M, budget: Arc<Budget>) -> Arc<Self> {
        let state = Mutex::new(State {
            cache: Cache::new(),
            cache_limit: usize::MAX,
            pending: VecDeque::new(),
            active: 0,
            peak: 0,
            high_water: 0,
        });
        let pool = Arc::new(Self { memory, budget, state });
        pool.budget.register(Arc::<Self>::downgrade(&pool));
        pool
    }

    /// The memory that the pool draws on.
    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// The budget that the pool draws on.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Lends a block of at least `bytes` that no queued work uses.
    pub fn allocate(&self, bytes: usize) -> Result<Allocation<M::Block>, OutOfMemory> {
        self.allocate_ordered(bytes, |_| false)
    }

    /// Lends a block of at least `bytes` for queued work. It may be a pending one, if `follows`
    /// says that the new work runs after that block's fence, as it does on the same stream.
    pub fn allocate_ordered(
        &self,
        bytes: usize,
        follows: impl Fn(&M::Fence) -> bool,
    ) -> Result<Allocation<M::Block>, OutOfMemory> {
        let class = size_class(bytes);
        let mut state = lock(&self.state);
        let reused = state.cache.take(class).or_else(|| {
            let usable = |(old, at): &(Allocation<_>, _)| fits(old.size, class) && follows(at);
            if let Some(index) = state.pending.iter().rposition(usable) {
                return state.pending.remove(index).map(|(allocation, _)| allocation);
            }
            state.collect(&self.memory);
            state.cache.take(class)
        });
        if let Some(allocation) = reused {
            return Ok(state.lend(allocation));
        }
        let allowance = state.cache_allowance(class);
        let evicted = state.cache.shrink_to(allowance);
        drop(state);
        self.free(evicted);
        let block = self.grow(class)?;
        Ok(lock(&self.state).lend(Allocation { block, size: class }))
    }

    /// Takes back a block that nothing uses any more.
    pub fn release(&self, allocation: Allocation<M::Block>) {
        let mut state = lock(&self.state);
        state.active -= allocation.size;
        state.cache.put(allocation);
        let limit = state.cache_limit;
        if state.cache.bytes() > limit {
            let evicted = state.cache.shrink_to(limit);
            drop(state);
            self.free(evicted);
        }
    }

    /// Takes back a block that the work before `fence` may still use.
    pub fn release_after(&self, allocation: Allocation<M::Block>, fence: M::Fence) {
        let mut state = lock(&self.state);
        state.active -= allocation.size;
        state.pending.push_back((allocation, fence));
    }

    /// What the pool holds now.
    pub fn statistics(&self) -> Statistics {
        self.trim(usize::MAX);
        let state = lock(&self.state);
        Statistics {
            active: state.active,
            cached: state.cache.bytes(),
            pending: state.pending.iter().map(|(allocation, _)| allocation.size).sum(),
            peak: state.peak,
        }
    }

    /// Forgets the peak: it is zero until the next allocation.
    pub fn reset_peak(&self) {
        lock(&self.state).peak = 0;
    }

    /// Caps the cache and returns the previous cap. Zero turns reuse off.
    pub fn set_cache_limit(&self, bytes: usize) -> usize {
        let previous = std::mem::replace(&mut lock(&self.state).cache_limit, bytes);
        self.trim(bytes);
        previous.min(self.budget.limit())
    }

    /// Gives the cached blocks back to the system. Active and pending blocks stay.
    pub fn clear_cache(&self) {
        self.trim(0);
    }

    fn trim(&self, bytes: usize) {
        let mut state = lock(&self.state);
        state.collect(&self.memory);
        let bytes = bytes.min(state.cache_limit);
        let evicted = state.cache.shrink_to(bytes);
        drop(state);
        self.free(evicted);
    }

    fn grow(&self, bytes: usize) -> Result<M::Block, OutOfMemory> {
        self.budget.charge(bytes)?;
        let block = self.memory.allocate(bytes).or_else(|_| {
            self.budget.reclaim();
            self.memory.allocate(bytes)
        });
        block.map_err(|message| {
            self.budget.refund(bytes);
            OutOfMemory {
                requested: bytes,
                available: self.budget.available(),
                held: self.budget.held(),
                cause: Cause::System(message),
            }
        })
    }

    fn free(&self, allocations: impl IntoIterator<Item = Allocation<M::Block>>) {
        for Allocation { block, size } in allocations {
            self.memory.free(block, size);
            self.budget.refund(size);
        }
    }
}

impl<M: RawMemory> Reclaim for Pool<M> {
    fn reclaim(&self) {
        let pending = std::mem::take(&mut lock(&self.state).pending);
        for (allocation, fence) in pending {
            self.memory.wait(&fence);
            self.free([allocation]);
        }
        self.clear_cache();
    }
}

impl<M: RawMemory> Drop for Pool<M> {
    fn drop(&mut self) {
        self.reclaim();
    }
}

#[cfg(test)]
mod tests;
