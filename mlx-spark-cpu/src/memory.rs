//! Main memory: the pool behind arrays, and scratch space for kernels.

use std::alloc::Layout;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use mlx_spark_alloc::{Allocation, Budget, Pool, RawMemory};
use mlx_spark_array::{Buffer, Device, Dtype, Result, Spec, Tensor, error, shape};

use crate::parallel::Shared;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Larger blocks are mapped, so that freeing one really returns it to the system.
const LARGEST_ON_HEAP: usize = 1 << 20;

pub(crate) static POOL: LazyLock<Arc<Pool<Host>>> =
    LazyLock::new(|| Pool::new(Host, Budget::host()));

pub(crate) struct Host;

impl RawMemory for Host {
    type Block = Shared<u8>;
    type Fence = Infallible;

    fn allocate(&self, bytes: usize) -> Result<Shared<u8>, String> {
        let address = if bytes > LARGEST_ON_HEAP {
            map_huge(bytes)
        } else {
            // SAFETY: the pool never asks for zero bytes.
            unsafe { std::alloc::alloc(heap_layout(bytes)) }
        };
        if address.is_null() {
            return Err(std::io::Error::last_os_error().to_string());
        }
        Ok(Shared::new(address))
    }

    fn free(&self, block: Shared<u8>, bytes: usize) {
        // SAFETY: `allocate` made this block for the same size, so by the same means.
        unsafe {
            if bytes > LARGEST_ON_HEAP {
                libc::munmap(block.get().cast(), bytes);
            } else {
                std::alloc::dealloc(block.get(), heap_layout(bytes));
            }
        }
    }

    fn has_passed(&self, fence: &Infallible) -> bool {
        match *fence {}
    }

    fn wait(&self, fence: &Infallible) {
        match *fence {}
    }
}

fn heap_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, CACHE_LINE).expect("heap blocks are small")
}

/// Maps `bytes`, a whole number of pages, at the start of a huge page; null if that fails. Huge
/// pages make the first write several times cheaper, and spare the TLB when weights are read.
fn map_huge(bytes: usize) -> *mut u8 {
    let padded = bytes.saturating_add(HUGE_PAGE);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, and only the padding on either side of the block is unmapped.
    unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), padded, access, kind, -1, 0);
        if mapping == libc::MAP_FAILED {
            return std::ptr::null_mut();
        }
        let lead = mapping.addr().next_multiple_of(HUGE_PAGE) - mapping.addr();
        let block = mapping.byte_add(lead);
        if lead > 0 {
            libc::munmap(mapping, lead);
        }
        libc::munmap(block.byte_add(bytes), HUGE_PAGE - lead);
        libc::madvise(block, bytes, libc::MADV_HUGEPAGE);
        block.cast()
    }
}

/// A block from the pool, aligned to a cache line.
pub(crate) struct HostBuffer {
    /// An empty buffer takes nothing from the pool.
    allocation: Option<Allocation<Shared<u8>>>,
    bytes: usize,
}

impl HostBuffer {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let allocation = (bytes > 0).then(|| POOL.allocate(bytes)).transpose();
        let allocation =
            allocation.map_err(|refusal| error!(OutOfMemory, "allocate", "{refusal}"))?;
        Ok(Self { allocation, bytes })
    }
}

impl Buffer for HostBuffer {
    fn device(&self) -> Device {
        Device::Cpu
    }

    #[inline]
    fn address(&self) -> *mut u8 {
        match &self.allocation {
            Some(allocation) => allocation.block().get(),
            None => std::ptr::without_provenance_mut(CACHE_LINE),
        }
    }

    fn nbytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        if let Some(allocation) = self.allocation.take() {
            POOL.release(allocation);
        }
    }
}

/// Refuses work for which a library would allocate `bytes` that the budget does not have, since
/// the library would abort instead.
pub(crate) fn check_room(op: &'static str, bytes: usize) -> Result<()> {
    if bytes <= LARGEST_ON_HEAP {
        return Ok(());
    }
    POOL.budget().check(bytes).map_err(|refusal| error!(OutOfMemory, op, "{refusal}"))
}

/// A new row-major tensor with unspecified contents.
pub(crate) fn uninitialised(shape: &[usize], dtype: Dtype) -> Result<Tensor> {
    let spec = Spec::new(shape, dtype);
    Tensor::new(Arc::new(HostBuffer::new(spec.nbytes())?), spec, &shape::row_major(shape), 0)
}

/// `tensor` if it is row-major, or else a copy that is.
pub(crate) fn row_major(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_row_major() {
        return Ok(tensor.clone());
    }
    let copy = uninitialised(tensor.shape(), tensor.dtype())?;
    crate::layout::copy(tensor, &copy);
    Ok(copy)
}

/// Temporary elements with unspecified contents, counted against the budget. `T` is plain numbers.
pub(crate) struct Scratch<T> {
    buffer: HostBuffer,
    element: PhantomData<T>,
}

impl<T: bytemuck::Pod> Scratch<T> {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let buffer = HostBuffer::new(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { buffer, element: PhantomData })
    }
}

impl<T: bytemuck::Pod> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let len = self.buffer.bytes / size_of::<T>();
        // SAFETY: the buffer is ours alone, aligned and this long, and any bytes are a valid `T`.
        unsafe { std::slice::from_raw_parts(self.buffer.address().cast(), len) }
    }
}

impl<T: bytemuck::Pod> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.buffer.address().cast(), self.len()) }
    }
}

/// Uninitialised bytes on the stack, aligned for any vector.
#[repr(align(64))]
pub(crate) struct Stack<const BYTES: usize>(std::mem::MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Stack<BYTES> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(std::mem::MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(crate) fn address(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
