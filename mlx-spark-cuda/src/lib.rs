//! The CUDA backend of MLX-Spark.
//!
//! Nothing is linked at build time. NVIDIA's libraries are opened on first use, and kernels are
//! compiled from `kernels/` by NVRTC when they are first launched, then kept on disk.

mod backend;
mod check;
mod gpu;
mod jit;
mod job;
mod layout;
mod memory;
mod ops;
mod probe;
mod queue;
#[cfg(test)]
mod tests;
mod transfer;
mod vendor;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::install;
pub use jit::kernel_cache_directory;
pub use probe::{LibraryStatus, has_driver, has_gpu, libraries};
pub use vendor::library::add_library_directory;

/// No critical section here leaves its data half-updated, so a panic elsewhere does not spoil it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
