//! Pools, a budget and statistics over raw memory.
//!
//! A backend implements [`RawMemory`] and wraps it in a [`Pool`], which reuses released blocks and
//! asks a [`Budget`] before it takes more. Pools that draw on the same physical memory, as the CPU
//! and the GPU of a DGX Spark do, share one budget.

mod budget;
mod cache;
mod error;
mod host;
mod pool;

pub use budget::{Budget, Capacity};
pub use error::{Bytes, Cause, OutOfMemory};
pub use host::host_capacity;
pub use pool::{Allocation, Pool, RawMemory, Statistics};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose contents no panic can leave half updated.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
