//! Copies between the host and the device, through pinned staging of bounded size.

use std::sync::atomic::{AtomicUsize, Ordering};

use mlx_spark_array::{Buffer, Result, Source, Tensor};

use crate::gpu::Gpu;
use crate::job::Job;
use crate::memory::{DeviceBuffer, Staging, address};
use crate::vendor::driver::Ptr;

const CHUNK_BYTES: usize = 4 << 20;
/// Several reads in flight are needed to reach an NVMe drive's speed.
const READERS: usize = 8;

/// Fills a row-major tensor. A small one never waits for the device, and a large one is read on
/// several threads, each holding two chunks: one being read while the other is copied.
pub(crate) fn upload(job: Job, destination: &Tensor, source: &dyn Source) -> Result<()> {
    let (start, bytes) = (address(destination), destination.nbytes());
    let next = AtomicUsize::new(0);
    let read_chunks = || {
        let mut slots: [Option<Staging>; 2] = [None, None];
        loop {
            let offset = next.fetch_add(CHUNK_BYTES, Ordering::Relaxed);
            if offset >= bytes {
                return Ok(());
            }
            let len = CHUNK_BYTES.min(bytes - offset);
            slots.swap(0, 1);
            let staging = match &mut slots[0] {
                Some(staging) => staging,
                empty => empty.insert(Staging::new(job.gpu, CHUNK_BYTES.min(bytes))?),
            };
            source.read_at(offset, staging.bytes(len)?)?;
            // SAFETY: the job owns the destination, and the mark keeps the host off the staging.
            unsafe {
                job.queue.stream.upload(start.offset(offset as isize), staging.block(), len)?
            };
            staging.last_use = Some(job.queue.issue());
        }
    };
    std::thread::scope(|scope| {
        let extra = bytes.div_ceil(CHUNK_BYTES).clamp(1, READERS) - 1;
        // A reader that cannot be started leaves its chunks to the others.
        let readers: Vec<_> = (0..extra)
            .flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, read_chunks))
            .collect();
        readers.into_iter().fold(read_chunks(), |result, reader| {
            result.and(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}

/// Waits for the work that writes `buffer`.
pub(crate) fn wait(gpu: &Gpu, buffer: &dyn Buffer) -> Result<()> {
    DeviceBuffer::of(buffer)
        .map_or_else(|| gpu.context.synchronize(), |buffer| buffer.last_write().wait())
}

pub(crate) fn download(
    gpu: &'static Gpu,
    buffer: &dyn Buffer,
    offset: usize,
    destination: &mut [u8],
) -> Result<()> {
    assert!(
        offset.saturating_add(destination.len()) <= buffer.nbytes(),
        "a read leaves its buffer"
    );
    wait(gpu, buffer)?;
    let mut staging = Staging::new(gpu, CHUNK_BYTES.min(destination.len()))?;
    let mut from = Ptr(buffer.address() as u64).offset(offset as isize);
    for chunk in destination.chunks_mut(CHUNK_BYTES) {
        // SAFETY: the range is inside the buffer, which the caller holds until the copy has run.
        unsafe { gpu.downloads.stream.download(staging.block(), from, chunk.len())? };
        staging.last_use = Some(gpu.downloads.issue());
        chunk.copy_from_slice(staging.bytes(chunk.len())?);
        from = from.offset(chunk.len() as isize);
    }
    Ok(())
}
