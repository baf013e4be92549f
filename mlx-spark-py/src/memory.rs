//! Memory statistics and limits, all of the default device.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_spark_array::{Backend, Device, bail};

use crate::call::Rest;
use crate::error::{Result, raise};
use crate::tree;

fn backend() -> Result<&'static dyn Backend> {
    Ok(Device::current().backend()?)
}

/// The bytes that live arrays hold.
pub fn get_active_memory() -> Result<usize> {
    Ok(backend()?.memory().active)
}

/// The most bytes that were active at once, since the start or `reset_peak_memory`.
pub fn get_peak_memory() -> Result<usize> {
    Ok(backend()?.memory().peak)
}

/// The free bytes that are kept for reuse.
pub fn get_cache_memory() -> Result<usize> {
    Ok(backend()?.memory().cached)
}

/// The most bytes that may be active.
pub fn get_memory_limit() -> Result<usize> {
    Ok(backend()?.memory().limit)
}

/// Sets the peak to zero.
pub fn reset_peak_memory() -> Result<()> {
    backend().map(Backend::reset_peak_memory)
}

/// Sets the most bytes that may be active, and returns the previous limit.
///
/// An evaluation that needs more raises `MemoryError`.
pub fn set_memory_limit(limit: usize) -> Result<usize> {
    Ok(backend()?.set_memory_limit(limit))
}

/// Sets the most free bytes that are kept for reuse, and returns the previous limit.
pub fn set_cache_limit(limit: usize) -> Result<usize> {
    Ok(backend()?.set_cache_limit(limit))
}

/// Records a limit and returns the previous one. Wiring memory is a macOS feature, so it has no
/// other effect.
pub fn set_wired_limit(limit: usize) -> usize {
    static LIMIT: AtomicUsize = AtomicUsize::new(0);
    LIMIT.swap(limit, Relaxed)
}

/// Returns cached memory to the system. No live array is affected.
pub fn clear_cache() -> Result<()> {
    backend().map(Backend::clear_cache)
}

/// The bytes of the buffers under the evaluated arrays in the arguments, each buffer counted once.
pub fn get_array_buffer_size(args: Rest<'_>) -> Result<usize> {
    let mut buffers = HashMap::new();
    for array in tree::arrays(&args)? {
        if !array.is_evaluated() {
            raise!(PyValueError, "[get_array_buffer_size] {array:?} has not been evaluated");
        }
        let tensor = crate::eval::detached(args.py(), || array.tensor())?;
        buffers.insert(tensor.buffer().address(), tensor.buffer().nbytes());
    }
    Ok(buffers.values().sum())
}

/// Refuses to build Python objects, of `item_bytes` for each element of `shape`, that cannot fit.
pub fn check_host_room(
    op: &'static str,
    shape: &[usize],
    item_bytes: usize,
) -> mlx_spark_array::Result<()> {
    const ALWAYS_FITS: usize = 64 << 20;
    let needed = shape.iter().fold(item_bytes, |bytes, &size| bytes.saturating_mul(size.max(1)));
    if needed > ALWAYS_FITS {
        let available = Device::Cpu.backend()?.info()?.available_memory;
        if needed > available {
            bail!(
                OutOfMemory,
                op,
                "shape {shape:?} needs {needed} bytes, and {available} are available"
            );
        }
    }
    Ok(())
}
