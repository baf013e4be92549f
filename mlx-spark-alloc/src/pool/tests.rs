use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;
use crate::Capacity;

const MIB: usize = 1 << 20;

/// Numbers its blocks. A fence is a time, which passes only when waited for.
#[derive(Default)]
struct Fake {
    made: AtomicUsize,
    live: AtomicUsize,
    now: AtomicUsize,
    physical: Option<usize>,
}

impl RawMemory for Fake {
    type Block = usize;
    type Fence = usize;

    fn allocate(&self, bytes: usize) -> Result<usize, String> {
        if self.physical.is_some_and(|size| self.live.load(Relaxed) + bytes > size) {
            return Err("the driver is full".into());
        }
        self.live.fetch_add(bytes, Relaxed);
        Ok(self.made.fetch_add(1, Relaxed))
    }

    fn free(&self, _: usize, bytes: usize) {
        self.live.fetch_sub(bytes, Relaxed);
    }

    fn has_passed(&self, fence: &usize) -> bool {
        self.now.load(Relaxed) >= *fence
    }

    fn wait(&self, fence: &usize) {
        self.now.fetch_max(*fence, Relaxed);
    }
}

fn pool_of(total: usize) -> Arc<Pool<Fake>> {
    let budget = Budget::new(move || Capacity { total, available: total });
    budget.set_reserve(0);
    Pool::new(Fake::default(), budget)
}

#[test]
fn released_blocks_are_reused_and_counted() {
    let pool = pool_of(100 * MIB);
    let (small, large) = (pool.allocate(1000).unwrap(), pool.allocate(8 * MIB).unwrap());
    pool.release(large);
    let peak = 8 * MIB + 1024;
    assert_eq!(pool.statistics(), Statistics { active: 1024, cached: 8 * MIB, pending: 0, peak });
    pool.release(small);
    assert_eq!(*pool.allocate(900).unwrap().block(), 0);
    assert_eq!(*pool.allocate(2 * MIB).unwrap().block(), 2, "a far larger block is not wasted");
    assert_eq!(*pool.allocate(7 * MIB).unwrap().block(), 1);
}

#[test]
fn clearing_and_capping_the_cache_free_nothing_live() {
    let pool = pool_of(100 * MIB);
    let live = pool.allocate(MIB).unwrap();
    pool.release(pool.allocate(4 * MIB).unwrap());
    pool.clear_cache();
    assert_eq!((pool.memory().live.load(Relaxed), pool.budget().held()), (MIB, MIB));
    pool.set_cache_limit(0);
    pool.release(live);
    assert_eq!(pool.memory().live.load(Relaxed), 0);
}

#[test]
fn a_pending_block_serves_only_work_that_follows_it() {
    let pool = pool_of(100 * MIB);
    pool.release_after(pool.allocate(MIB).unwrap(), 5);
    pool.clear_cache();
    assert_eq!(pool.statistics().pending, MIB);
    assert_eq!(*pool.allocate(MIB).unwrap().block(), 1);
    let ordered = pool.allocate_ordered(MIB, |_| true).unwrap();
    assert_eq!(*ordered.block(), 0);
    pool.release_after(ordered, 6);
    pool.memory().wait(&6);
    assert_eq!(*pool.allocate(MIB).unwrap().block(), 0);
}

#[test]
fn pools_share_a_budget_and_give_way_to_each_other() {
    let cpu = pool_of(100 * MIB);
    let gpu = Pool::new(Fake::default(), cpu.budget().clone());
    let weights = gpu.allocate(70 * MIB).unwrap();
    let refusal = cpu.allocate(40 * MIB).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "out of memory: 40.00 MiB needed, 30.00 MiB available, 70.00 MiB in use. \
         Use smaller arrays or free some, or lower the reserve of 0 bytes"
    );
    gpu.release_after(weights, 3);
    assert!(cpu.allocate(40 * MIB).is_ok());
    assert_eq!(gpu.memory().now.load(Relaxed), 3, "the block was freed only after its work");
}

#[test]
fn the_limit_and_the_reserve_both_bind() {
    let pool = pool_of(100 * MIB);
    pool.budget().set_reserve(20 * MIB);
    assert_eq!(pool.allocate(90 * MIB).unwrap_err().cause, Cause::Reserve(20 * MIB));
    assert_eq!(pool.budget().set_limit(10 * MIB), 80 * MIB);
    assert_eq!(pool.budget().check(11 * MIB).unwrap_err().cause, Cause::Limit(10 * MIB));
    assert!(pool.allocate(usize::MAX).is_err());
    assert!(pool.allocate(10 * MIB).is_ok());
}

#[test]
fn a_refusal_by_the_system_empties_the_cache_first() {
    let memory = Fake { physical: Some(10 * MIB), ..Fake::default() };
    let pool = Pool::new(memory, pool_of(100 * MIB).budget().clone());
    pool.release(pool.allocate(8 * MIB).unwrap());
    let _live = pool.allocate(4 * MIB).unwrap();
    let refusal = pool.allocate(7 * MIB).unwrap_err();
    assert_eq!(refusal.cause, Cause::System("the driver is full".into()));
    assert_eq!(pool.budget().held(), 4 * MIB);
}

#[test]
fn ever_growing_requests_do_not_pile_up() {
    let pool = pool_of(usize::MAX);
    for step in 1..=500 {
        pool.release(pool.allocate(step * MIB).unwrap());
    }
    assert!(pool.budget().held() <= 532 * MIB + CACHE_SLACK);
}
