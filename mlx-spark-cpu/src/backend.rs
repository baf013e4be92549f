//! The [`Backend`] for the CPU. Every call has finished its work when it returns.

use std::sync::Arc;

use mlx_spark_array::{
    Array, Backend, Buffer, Check, Device, DeviceInfo, FastOp, Kernel, MemoryStats, Program,
    Result, Source, Stream, Tensor,
};

use crate::memory::{HostBuffer, POOL};
use crate::parallel::{self, Shared};
use crate::{elementwise, fast, fft, index, linalg, products, random, reduce, scan, simd, sort};

/// The least that one thread reads from a source: a huge page, so that threads fault on their own.
const READ_GRAIN: usize = 2 << 20;

/// Makes this backend serve [`Device::Cpu`]. Further calls do nothing.
pub fn install() {
    mlx_spark_array::install(Device::Cpu, &Cpu);
}

struct Cpu;

impl Backend for Cpu {
    fn info(&self) -> Result<DeviceInfo> {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Ok(DeviceInfo {
            name: model.map_or("CPU", |(_, name)| name.trim()).to_owned(),
            architecture: std::env::consts::ARCH.to_owned(),
            total_memory: POOL.budget().capacity().total,
            available_memory: POOL.budget().available() + POOL.statistics().cached,
            details: vec![
                ("simd".to_owned(), format!("{:?}", simd::level()).to_lowercase()),
                ("threads".to_owned(), parallel::threads().to_string()),
            ],
        })
    }

    fn allocate(&self, _: Stream, bytes: usize) -> Result<Arc<dyn Buffer>> {
        Ok(Arc::new(HostBuffer::new(bytes)?))
    }

    fn supports(&self, op: &FastOp, inputs: &[Array]) -> bool {
        fast::supports(op, inputs) || products::supports(op, inputs)
    }

    fn map(
        &self,
        _: Stream,
        program: &Program,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<()> {
        elementwise::map(program, inputs, outputs)
    }

    fn run(
        &self,
        _: Stream,
        kernel: &Kernel,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<Option<Arc<dyn Check>>> {
        run(kernel, inputs, outputs).map(|()| None)
    }

    fn write(&self, _: Stream, destination: &Tensor, source: &dyn Source) -> Result<()> {
        let bytes = Shared::new(destination.data::<u8>());
        parallel::try_ranges(destination.nbytes(), READ_GRAIN, &|range| {
            // SAFETY: the destination is row-major and ours to fill, and the ranges are disjoint.
            source.read_at(range.start, unsafe { bytes.slice(range.start, range.len()) })
        })
    }

    fn read(&self, buffer: &dyn Buffer, offset: usize, destination: &mut [u8]) -> Result<()> {
        // SAFETY: a CPU buffer is this many addressable bytes, and a computed value does not change.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.address(), buffer.nbytes()) };
        destination.copy_from_slice(&bytes[offset..][..destination.len()]);
        Ok(())
    }

    fn memory(&self) -> MemoryStats {
        let mlx_spark_alloc::Statistics { active, cached, pending, peak } = POOL.statistics();
        MemoryStats { active, cached, pending, peak, limit: POOL.budget().limit() }
    }

    fn reset_peak_memory(&self) {
        POOL.reset_peak();
    }

    fn set_memory_limit(&self, bytes: usize) -> usize {
        POOL.budget().set_limit(bytes)
    }

    fn set_cache_limit(&self, bytes: usize) -> usize {
        POOL.set_cache_limit(bytes)
    }

    fn clear_cache(&self) {
        POOL.clear_cache();
    }
}

fn run(kernel: &Kernel, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let output = &outputs[0];
    match *kernel {
        Kernel::Iota { .. } => index::iota(output),
        Kernel::Reduce { op, ref axes, .. } => reduce::reduce(op, axes, &inputs[0], output)?,
        Kernel::ArgReduce { max, axis } => reduce::arg_reduce(max, axis, &inputs[0], output)?,
        Kernel::Scan { op, axis, reverse, inclusive } => {
            scan::scan(op, axis, reverse, inclusive, &inputs[0], output)?;
        }
        Kernel::Sort { axis, indices, kth } => sort::sort(axis, indices, kth, &inputs[0], output)?,
        Kernel::Gather { axis } => index::gather(axis, &inputs[0], &inputs[1..], output)?,
        Kernel::Scatter { op, axis } => index::scatter(op, axis, output, &inputs[1], &inputs[2..])?,
        Kernel::RandomBits(count) => random::bits(count, &inputs[0], output),
        Kernel::Matmul
        | Kernel::Conv(_)
        | Kernel::Fast(
            FastOp::Attention(_)
            | FastOp::GatedDelta
            | FastOp::QuantizedMatmul { .. }
            | FastOp::Quantize(_)
            | FastOp::Dequantize(..),
        ) => products::run(kernel, inputs, outputs)?,
        Kernel::Fast(ref op) => fast::run(op, inputs, output)?,
        Kernel::Fft { kind, axis } => fft::fft(kind, axis, &inputs[0], output)?,
        Kernel::Linalg(op) => linalg::linalg(kernel.name(), op, inputs, outputs)?,
    }
    Ok(())
}
