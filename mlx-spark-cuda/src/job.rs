//! One operation's work on a queue.

use mlx_spark_array::shape::row_major;
use mlx_spark_array::{Dtype, Program, Result, Spec, Step, Stream, Tensor};

use crate::gpu::Gpu;
use crate::memory::{DeviceBuffer, address};
use crate::ops;
use crate::queue::Queue;

/// The widest access, in bytes.
pub(crate) const VECTOR_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub gpu: &'static Gpu,
    pub queue: &'static Queue,
}

impl Job {
    /// Runs `work`, which queues uses of these tensors and of its own scratch, after their
    /// conflicting uses on other queues. It records the uses even if `work` fails half-way.
    pub fn run<T>(
        stream: Stream,
        inputs: &[Tensor],
        outputs: &[Tensor],
        work: impl FnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        fn buffers(tensors: &[Tensor]) -> impl Iterator<Item = &DeviceBuffer> {
            tensors.iter().filter_map(Tensor::buffer_as)
        }
        let gpu = Gpu::get()?;
        let queue = gpu.queue(stream);
        buffers(inputs).try_for_each(|buffer| queue.follow(buffer.last_write()))?;
        buffers(outputs).try_for_each(|buffer| buffer.prepare_write(queue))?;
        let result = work(Self { gpu, queue });
        let mark = queue.issue();
        buffers(inputs).for_each(|buffer| buffer.record_read(mark));
        buffers(outputs).for_each(|buffer| buffer.record_write(mark));
        result
    }

    /// A row-major tensor with unspecified contents, for this job alone.
    pub fn scratch(self, shape: &[usize], dtype: Dtype) -> Result<Tensor> {
        let spec = Spec::new(shape, dtype);
        spec.validate("gpu")?;
        let buffer = DeviceBuffer::scratch(self.gpu, self.queue, spec.nbytes())?;
        Tensor::new(buffer, spec, &row_major(shape), 0)
    }

    pub fn copy(self, from: &Tensor, to: &Tensor) -> Result<()> {
        let mut program = Program::single(Step::Input(0), from.dtype());
        if to.dtype() != from.dtype() {
            program.outputs[0] = program.push(Step::Cast(0), to.dtype());
        }
        ops::map(self, &program, std::slice::from_ref(from), std::slice::from_ref(to))
    }

    pub fn zero(self, tensor: &Tensor) -> Result<()> {
        ops::map(
            self,
            &Program::single(Step::Constant(0), tensor.dtype()),
            &[],
            std::slice::from_ref(tensor),
        )
    }

    /// A row-major copy in scratch.
    pub fn duplicate(self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.scratch(tensor.shape(), tensor.dtype())?;
        self.copy(tensor, &copy).map(|()| copy)
    }

    /// The tensor itself if it is row-major, or else a copy that is.
    pub fn contiguous(self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.is_row_major() { Ok(tensor.clone()) } else { self.duplicate(tensor) }
    }

    /// The tensor itself if it has [`vector_rows`] of `width`, or else a copy that has.
    pub fn with_vector_rows(self, tensor: &Tensor, width: usize) -> Result<Tensor> {
        if vector_rows(tensor, width) { Ok(tensor.clone()) } else { self.duplicate(tensor) }
    }

    /// The same elements under `shape`, copied if need be.
    pub fn reshape(self, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        tensor
            .reshape(shape)
            .map_or_else(|| self.duplicate(tensor)?.restride(shape, &row_major(shape), 0), Ok)
    }
}

/// Whether the last axis can be read `width` elements at a time: it is dense, a multiple of `width`
/// long, and every row starts aligned to such an access.
pub(crate) fn vector_rows(tensor: &Tensor, width: usize) -> bool {
    let mut axes = tensor.shape().iter().zip(tensor.strides());
    let width_in = |stride: &isize| stride.unsigned_abs().is_multiple_of(width);
    axes.next_back()
        .is_some_and(|(&size, &stride)| size.is_multiple_of(width) && (stride == 1 || size <= 1))
        && axes.all(|(&size, stride)| size == 1 || width_in(stride))
        && address(tensor).is_aligned((width * tensor.dtype().size()).min(VECTOR_BYTES))
}

/// `len` positions of `axis`, from `start`.
pub(crate) fn narrow(tensor: &Tensor, axis: usize, start: usize, len: usize) -> Result<Tensor> {
    let mut shape = tensor.spec().shape;
    shape[axis] = len;
    tensor.restride(&shape, tensor.strides(), start as isize * tensor.strides()[axis])
}
