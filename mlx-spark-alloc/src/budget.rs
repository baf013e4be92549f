//! The account of one physical memory, kept for all the pools that draw on it.

use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::{Cause, OutOfMemory, host_capacity, lock};

/// Asking the system takes tens of microseconds, so one answer covers this much growth.
const GROWTH_BETWEEN_PROBES: usize = 64 << 20;
const LARGEST_DEFAULT_RESERVE: usize = 4 << 30;

/// The size of a memory, and how much of it nobody uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// All of it, in bytes.
    pub total: usize,
    /// What could be taken now, in bytes.
    pub available: usize,
}

/// A holder of memory that it can do without.
pub(crate) trait Reclaim: Send + Sync {
    fn reclaim(&self);
}

/// Decides whether pools may grow.
///
/// A request is granted if it keeps the pools within the limit, when one is set, and leaves the
/// reserve to the rest of the machine. Before a refusal, every pool gives up its cache.
pub struct Budget {
    probe: Box<dyn Fn() -> Capacity + Send + Sync>,
    account: Mutex<Account>,
    pools: Mutex<Vec<Weak<dyn Reclaim>>>,
}

struct Account {
    held: usize,
    limit: Option<usize>,
    reserve: usize,
    /// Growth that the last probe has already allowed.
    credit: usize,
}

impl Budget {
    /// A budget for the memory that `probe` reports on, such as a discrete GPU's. The reserve
    /// starts at a thirty-second of the total, and at most 4 GiB.
    pub fn new(probe: impl Fn() -> Capacity + Send + Sync + 'static) -> Arc<Self> {
        let reserve = (probe().total / 32).min(LARGEST_DEFAULT_RESERVE);
        Arc::new(Self {
            probe: Box::new(probe),
            account: Mutex::new(Account { held: 0, limit: None, reserve, credit: 0 }),
            pools: Mutex::default(),
        })
    }

    /// The process's one budget for main memory. An integrated GPU shares it with the CPU, which
    /// also holds the GPU to the cgroup's limit, though the cgroup cannot see its memory.
    pub fn host() -> Arc<Self> {
        static HOST: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(host_capacity));
        HOST.clone()
    }

    /// The memory's size and its unused part, as the system reports them now.
    pub fn capacity(&self) -> Capacity {
        (self.probe)()
    }

    /// The bytes that the pools hold, caches included.
    pub fn held(&self) -> usize {
        lock(&self.account).held
    }

    /// The bytes by which the pools could grow now.
    pub fn available(&self) -> usize {
        self.headroom(&lock(&self.account)).0
    }

    /// The most that the pools may hold: the limit if one is set, else all but the reserve.
    pub fn limit(&self) -> usize {
        let account = lock(&self.account);
        account.limit.unwrap_or_else(|| self.capacity().total.saturating_sub(account.reserve))
    }

    /// Caps what the pools may hold and returns the previous [`limit`](Self::limit). The reserve
    /// applies as well.
    pub fn set_limit(&self, bytes: usize) -> usize {
        let previous = self.limit();
        let mut account = lock(&self.account);
        account.limit = Some(bytes);
        account.credit = 0;
        previous
    }

    /// The bytes left to the rest of the machine.
    pub fn reserve(&self) -> usize {
        lock(&self.account).reserve
    }

    /// Sets the reserve and returns the previous one.
    pub fn set_reserve(&self, bytes: usize) -> usize {
        let mut account = lock(&self.account);
        account.credit = 0;
        std::mem::replace(&mut account.reserve, bytes)
    }

    /// Tells whether `bytes` more would fit, so that work can be refused before it loads.
    pub fn check(&self, bytes: usize) -> Result<(), OutOfMemory> {
        self.charge(bytes).map(|()| self.refund(bytes))
    }

    pub(crate) fn register(&self, pool: Weak<dyn Reclaim>) {
        let mut pools = lock(&self.pools);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(pool);
    }

    /// The caller must hold no pool's lock.
    pub(crate) fn charge(&self, bytes: usize) -> Result<(), OutOfMemory> {
        self.try_charge(bytes).or_else(|_| {
            self.reclaim();
            self.try_charge(bytes)
        })
    }

    pub(crate) fn refund(&self, bytes: usize) {
        lock(&self.account).held -= bytes;
    }

    pub(crate) fn reclaim(&self) {
        let pools: Vec<_> = lock(&self.pools).iter().filter_map(Weak::upgrade).collect();
        for pool in pools {
            pool.reclaim();
        }
    }

    fn try_charge(&self, requested: usize) -> Result<(), OutOfMemory> {
        let mut account = lock(&self.account);
        if requested <= account.credit {
            account.credit -= requested;
        } else {
            let (available, cause) = self.headroom(&account);
            if requested > available {
                return Err(OutOfMemory { requested, available, held: account.held, cause });
            }
            account.credit = (available - requested).min(GROWTH_BETWEEN_PROBES);
        }
        account.held += requested;
        Ok(())
    }

    /// The room left, and what bounds it.
    fn headroom(&self, account: &Account) -> (usize, Cause) {
        let Capacity { total, available } = self.capacity();
        // The system may not count all that we hold: untouched pages, or GPU memory in a cgroup.
        let unused = available.min(total.saturating_sub(account.held));
        let physical = unused.saturating_sub(account.reserve);
        match account.limit.map(|limit| (limit, limit.saturating_sub(account.held))) {
            Some((limit, room)) if room < physical => (room, Cause::Limit(limit)),
            _ => (physical, Cause::Reserve(account.reserve)),
        }
    }
}
