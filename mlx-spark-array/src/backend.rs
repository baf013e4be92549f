//! What a device must provide.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::{Array, Device, FastOp, Kernel, Program, Result, Stream, Tensor, error};

/// A block of one device's memory. Dropping it frees it; an asynchronous backend delays reuse until
/// the work that it queued on the block has finished.
pub trait Buffer: Any + Send + Sync {
    /// The device that can address the block.
    fn device(&self) -> Device;

    /// The first byte, in that device's address space. Backends align it to at least 64 bytes;
    /// memory borrowed from another library is aligned only to its elements.
    fn address(&self) -> *mut u8;

    /// The usable bytes.
    fn nbytes(&self) -> usize;

    /// Whether an output may overwrite the block. Borrowed memory answers `false`.
    fn is_reusable(&self) -> bool {
        true
    }
}

/// Bytes that are read on demand, such as one tensor of a file.
pub trait Source: Send + Sync {
    /// Fills `destination` with the bytes from `offset` on. Several threads may call it at once.
    fn read_at(&self, offset: usize, destination: &mut [u8]) -> Result<()>;
}

/// The verdict of a queued kernel that can fail on its data, as a gather does on a bad index.
///
/// Every value computed from the kernel's output carries the check until it has passed.
pub trait Check: Send + Sync {
    /// Whether the kernel is known to have finished without fault. It never blocks.
    fn has_passed(&self) -> bool;

    /// Waits for the kernel, and gives the same verdict on every call.
    fn wait(&self) -> Result<()>;
}

/// A backend's use of memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    /// Held by live arrays.
    pub active: usize,
    /// Free, and kept for reuse.
    pub cached: usize,
    /// Freed, but still used by queued work.
    pub pending: usize,
    /// The highest `active` since the start or the last reset.
    pub peak: usize,
    /// The most that may be active.
    pub limit: usize,
}

/// A description of a device for its user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    /// The product name.
    pub name: String,
    /// The instruction set, such as `aarch64` or `sm_121`.
    pub architecture: String,
    /// Installed memory, in bytes.
    pub total_memory: usize,
    /// Memory that new work can use now, in bytes.
    pub available_memory: usize,
    /// Further facts by name, such as SIMD level or library versions.
    pub details: Vec<(String, String)>,
}

/// Runs work on one device. Calls come from any thread.
///
/// A backend may queue work and return. It then orders each use of a buffer after the conflicting
/// uses on other streams, and keeps no [`Tensor`] clone meanwhile, which would prevent donation.
/// Every tensor passed is on the backend's device, and at least one output is not empty.
pub trait Backend: Send + Sync {
    /// Describes the device, starting it if need be.
    fn info(&self) -> Result<DeviceInfo>;

    /// A block of at least `bytes`, possibly zero, with unspecified contents, for use on `stream`.
    fn allocate(&self, stream: Stream, bytes: usize) -> Result<Arc<dyn Buffer>>;

    /// Whether [`Backend::run`] has a kernel for `op` on inputs of these shapes and dtypes,
    /// whatever their strides turn out to be.
    fn supports(&self, op: &FastOp, inputs: &[Array]) -> bool;

    /// Runs `program` for each element. All tensors have one shape, and inputs any strides.
    /// Outputs have any strides that address each element once. An output may be an input's
    /// memory, with the same offset, strides and element size; there is no other overlap.
    fn map(
        &self,
        stream: Stream,
        program: &Program,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<()>;

    /// Runs `kernel`. Inputs have any strides and may be empty. Outputs are row-major and overlap
    /// no input, except where the kernel says so.
    fn run(
        &self,
        stream: Stream,
        kernel: &Kernel,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<Option<Arc<dyn Check>>>;

    /// Fills the row-major `destination` from `source`, which is not used after the call.
    fn write(&self, stream: Stream, destination: &Tensor, source: &dyn Source) -> Result<()>;

    /// Copies bytes of `buffer` from `offset` on to the host. It waits for the work that writes the
    /// buffer, flushed or not, but not for work queued after the next [`Backend::flush`].
    fn read(&self, buffer: &dyn Buffer, offset: usize, destination: &mut [u8]) -> Result<()>;

    /// Marks the end of one evaluation's work on `stream`: the point for which readers wait.
    fn flush(&self, _stream: Stream) -> Result<()> {
        Ok(())
    }

    /// Waits as [`Backend::read`] does, without copying.
    fn wait(&self, _buffer: &dyn Buffer) -> Result<()> {
        Ok(())
    }

    /// Waits for all work queued on `stream`.
    fn synchronize(&self, _stream: Stream) -> Result<()> {
        Ok(())
    }

    /// The current use of memory.
    fn memory(&self) -> MemoryStats;

    /// Sets the peak to zero.
    fn reset_peak_memory(&self);

    /// Sets the most bytes that may be active, and returns the previous limit.
    fn set_memory_limit(&self, bytes: usize) -> usize;

    /// Sets the most bytes kept for reuse, and returns the previous limit.
    fn set_cache_limit(&self, bytes: usize) -> usize;

    /// Returns cached memory to the system.
    fn clear_cache(&self);
}

static BACKENDS: [OnceLock<&'static dyn Backend>; 2] = [const { OnceLock::new() }; 2];

/// Makes `backend` serve `device`. The first call for a device wins.
pub fn install(device: Device, backend: &'static dyn Backend) {
    BACKENDS[device as usize].get_or_init(|| backend);
}

impl Device {
    /// Whether a backend is installed for this device.
    pub fn is_available(self) -> bool {
        BACKENDS[self as usize].get().is_some()
    }

    /// The backend that serves this device.
    #[inline]
    pub fn backend(self) -> Result<&'static dyn Backend> {
        BACKENDS[self as usize].get().copied().ok_or_else(|| match self {
            Self::Cpu => {
                error!(Device, "cpu", "no backend is installed; call mlx_spark::init() first")
            }
            Self::Gpu => error!(Device, "gpu", "no GPU is available; `mlx-spark doctor` tells why"),
        })
    }
}
