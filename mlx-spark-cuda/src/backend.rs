//! The [`Backend`] that serves [`Device::Gpu`].

use std::sync::Arc;

use mlx_spark_array::{
    Array, Backend, Buffer, Check, Device, DeviceInfo, FastOp, Kernel, MemoryStats, Program,
    Result, Source, Stream, Tensor,
};

use crate::gpu::Gpu;
use crate::job::Job;
use crate::memory::DeviceBuffer;
use crate::{ops, transfer};

/// Makes CUDA serve [`Device::Gpu`]. It loads nothing: the GPU starts when it is first used.
pub fn install() {
    mlx_spark_array::install(Device::Gpu, &Cuda);
}

struct Cuda;

impl Backend for Cuda {
    fn info(&self) -> Result<DeviceInfo> {
        let gpu = Gpu::get()?;
        let properties = &gpu.properties;
        let (major, minor) = properties.compute_capability;
        let details = [
            ("multiprocessors", properties.multiprocessors.to_string()),
            ("shared_memory_per_block", properties.shared_memory_per_block.to_string()),
            ("shares_host_memory", properties.shares_host_memory.to_string()),
            ("math_mode", "exact (no TF32)".into()),
        ];
        Ok(DeviceInfo {
            name: properties.name.clone(),
            architecture: format!("sm_{major}{minor}"),
            total_memory: properties.total_memory,
            available_memory: gpu.memory.budget().available() + gpu.memory.statistics().cached,
            details: details.map(|(name, value)| (name.into(), value)).into(),
        })
    }

    fn allocate(&self, stream: Stream, bytes: usize) -> Result<Arc<dyn Buffer>> {
        let gpu = Gpu::get()?;
        Ok(Arc::new(DeviceBuffer::new(gpu, gpu.queue(stream), bytes)?))
    }

    fn supports(&self, op: &FastOp, inputs: &[Array]) -> bool {
        ops::supports(op, inputs)
    }

    fn map(
        &self,
        stream: Stream,
        program: &Program,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<()> {
        Job::run(stream, inputs, outputs, |job| ops::map(job, program, inputs, outputs))
    }

    fn run(
        &self,
        stream: Stream,
        kernel: &Kernel,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<Option<Arc<dyn Check>>> {
        Job::run(stream, inputs, outputs, |job| ops::run(job, kernel, inputs, outputs))
            .map_err(|error| error.in_op(kernel.name()))
    }

    fn write(&self, stream: Stream, destination: &Tensor, source: &dyn Source) -> Result<()> {
        Job::run(stream, &[], std::slice::from_ref(destination), |job| {
            transfer::upload(job, destination, source)
        })
    }

    fn read(&self, buffer: &dyn Buffer, offset: usize, destination: &mut [u8]) -> Result<()> {
        transfer::download(Gpu::get()?, buffer, offset, destination)
    }

    fn flush(&self, stream: Stream) -> Result<()> {
        Gpu::started().map_or(Ok(()), |gpu| gpu.queue(stream).flush())
    }

    fn wait(&self, buffer: &dyn Buffer) -> Result<()> {
        transfer::wait(Gpu::get()?, buffer)
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        Gpu::started().map_or(Ok(()), |gpu| gpu.queue(stream).latest().wait())
    }

    fn memory(&self) -> MemoryStats {
        let Some(gpu) = Gpu::started() else { return MemoryStats::default() };
        let mlx_spark_alloc::Statistics { active, cached, pending, peak } = gpu.memory.statistics();
        MemoryStats { active, cached, pending, peak, limit: gpu.memory.budget().limit() }
    }

    fn reset_peak_memory(&self) {
        if let Some(gpu) = Gpu::started() {
            gpu.memory.reset_peak();
        }
    }

    // A GPU that cannot start holds nothing to limit, and says why when it is used.
    fn set_memory_limit(&self, bytes: usize) -> usize {
        Gpu::get().map_or(0, |gpu| gpu.memory.budget().set_limit(bytes))
    }

    fn set_cache_limit(&self, bytes: usize) -> usize {
        Gpu::get().map_or(0, |gpu| gpu.memory.set_cache_limit(bytes))
    }

    fn clear_cache(&self) {
        if let Some(gpu) = Gpu::started() {
            gpu.memory.clear_cache();
            gpu.pinned.clear_cache();
        }
    }
}
