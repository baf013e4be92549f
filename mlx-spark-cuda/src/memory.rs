//! Device and pinned memory, pooled, with reuse ordered by the streams that used it.

use std::any::Any;
use std::sync::{Arc, Mutex};

use mlx_spark_alloc::{Allocation, OutOfMemory, Pool, RawMemory};
use mlx_spark_array::{Buffer, Device, Error, Result, Tensor, error};
use smallvec::{SmallVec, smallvec};

use crate::gpu::Gpu;
use crate::lock;
use crate::queue::{Mark, Queue};
use crate::vendor::driver::{Context, Pinned, Ptr};

pub(crate) fn refused(refusal: OutOfMemory) -> Error {
    error!(OutOfMemory, "gpu", "{refusal}").caused_by(refusal)
}

/// The address of a GPU tensor's first element.
pub(crate) fn address(tensor: &Tensor) -> Ptr {
    Ptr(tensor.data::<u8>() as u64)
}

/// Plain device memory, which a GB10 reads half as fast again as managed memory.
pub(crate) struct DeviceMemory(pub Context);

impl RawMemory for DeviceMemory {
    type Block = Ptr;
    type Fence = SmallVec<[Mark; 2]>;

    fn allocate(&self, bytes: usize) -> Result<Ptr, String> {
        self.0.allocate(bytes).map_err(|error| error.message().into())
    }

    fn free(&self, block: Ptr, _: usize) {
        // SAFETY: the pool frees only its own blocks, and only after their fence.
        unsafe { self.0.free(block) }
    }

    fn has_passed(&self, fence: &Self::Fence) -> bool {
        fence.iter().all(|mark| mark.has_passed())
    }

    fn wait(&self, fence: &Self::Fence) {
        // If a wait fails, the context is broken and no work will touch the block again.
        fence.iter().for_each(|mark| drop(mark.wait()));
    }
}

/// Page-locked host memory.
pub(crate) struct PinnedMemory(pub Context);

impl RawMemory for PinnedMemory {
    type Block = Pinned;
    type Fence = Mark;

    fn allocate(&self, bytes: usize) -> Result<Pinned, String> {
        Pinned::new(self.0, bytes).map_err(|error| error.message().into())
    }

    fn free(&self, _: Pinned, _: usize) {}

    fn has_passed(&self, fence: &Mark) -> bool {
        fence.has_passed()
    }

    fn wait(&self, fence: &Mark) {
        drop(fence.wait());
    }
}

/// A block of pinned memory that goes back to its pool after its last use by the device.
pub(crate) struct Staging {
    pool: &'static Pool<PinnedMemory>,
    allocation: Option<Allocation<Pinned>>,
    pub last_use: Option<Mark>,
}

impl Staging {
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<Self> {
        let allocation = gpu.pinned.allocate(bytes).map_err(refused)?;
        Ok(Self { pool: &gpu.pinned, allocation: Some(allocation), last_use: None })
    }

    pub fn block(&self) -> &Pinned {
        self.allocation.as_ref().expect("present until dropped").block()
    }

    /// The first `len` bytes, once the device has finished with them.
    pub fn bytes(&mut self, len: usize) -> Result<&mut [u8]> {
        assert!(self.allocation.as_ref().is_some_and(|allocation| len <= allocation.size()));
        self.last_use.map_or(Ok(()), Mark::wait)?;
        // SAFETY: the block is initialised and long enough, and neither the device nor another
        // owner uses it now.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.block().host().as_ptr(), len) })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let Some(allocation) = self.allocation.take() else { return };
        match self.last_use.filter(|mark| !mark.is_known_done()) {
            Some(mark) => self.pool.release_after(allocation, mark),
            None => self.pool.release(allocation),
        }
    }
}

/// The last write to a buffer, and the last read since then on each queue.
struct Uses {
    write: Mark,
    reads: SmallVec<[Mark; 1]>,
}

/// A block of device memory that knows which queued work uses it.
pub(crate) struct DeviceBuffer {
    pool: &'static Pool<DeviceMemory>,
    allocation: Option<Allocation<Ptr>>,
    address: Ptr,
    bytes: usize,
    uses: Mutex<Uses>,
    /// For scratch, whose uses are not recorded one by one: the only queue that uses it.
    scratch_of: Option<&'static Queue>,
}

impl DeviceBuffer {
    /// A buffer whose uses the caller records.
    pub fn new(gpu: &'static Gpu, queue: &'static Queue, bytes: usize) -> Result<Self> {
        let follows = |fence: &SmallVec<[Mark; 2]>| {
            fence.iter().all(|mark| mark.is_on(queue) || mark.is_known_done())
        };
        let allocation = gpu.memory.allocate_ordered(bytes, follows).map_err(refused)?;
        Ok(Self {
            pool: &gpu.memory,
            address: *allocation.block(),
            allocation: Some(allocation),
            bytes,
            // The block's last owner may still have work on this queue.
            uses: Mutex::new(Uses { write: queue.latest(), reads: SmallVec::new() }),
            scratch_of: None,
        })
    }

    /// A buffer for work that is put on `queue` before the buffer is dropped.
    pub fn scratch(gpu: &'static Gpu, queue: &'static Queue, bytes: usize) -> Result<Arc<Self>> {
        let mut buffer = Self::new(gpu, queue, bytes)?;
        buffer.scratch_of = Some(queue);
        Ok(Arc::new(buffer))
    }

    /// `None` for memory borrowed from another library, whose owner orders its uses.
    pub fn of(buffer: &dyn Buffer) -> Option<&Self> {
        (buffer as &dyn Any).downcast_ref()
    }

    pub fn last_write(&self) -> Mark {
        lock(&self.uses).write
    }

    /// Orders the next work on `queue` after every use that a write would conflict with.
    pub fn prepare_write(&self, queue: &'static Queue) -> Result<()> {
        let uses = lock(&self.uses);
        uses.reads.iter().chain([&uses.write]).try_for_each(|&mark| queue.follow(mark))
    }

    pub fn record_read(&self, mark: Mark) {
        let mut uses = lock(&self.uses);
        if !uses.reads.iter_mut().any(|read| read.absorb(mark)) {
            uses.reads.push(mark);
        }
    }

    pub fn record_write(&self, mark: Mark) {
        *lock(&self.uses) = Uses { write: mark, reads: SmallVec::new() };
    }
}

impl Buffer for DeviceBuffer {
    fn device(&self) -> Device {
        Device::Gpu
    }

    fn address(&self) -> *mut u8 {
        self.address.raw()
    }

    fn nbytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let Some(allocation) = self.allocation.take() else { return };
        let uses = lock(&self.uses);
        let mut fence: SmallVec<[Mark; 2]> =
            smallvec![self.scratch_of.map_or(uses.write, Queue::issue)];
        fence.extend_from_slice(&uses.reads);
        fence.retain(|mark| !mark.is_known_done());
        if fence.is_empty() {
            self.pool.release(allocation);
        } else {
            self.pool.release_after(allocation, fence);
        }
    }
}
