//! Work along one axis. Kernels see each lane as a dense slice of the type that they compute in,
//! whatever the strides and dtypes of the tensors.

use mlx_spark_array::{Dtype, Result, Tensor};

use super::{Block, Nest, byte_stride};
use crate::elementwise::Conversion;
use crate::memory::Scratch;
use crate::parallel;

/// The elements in a batch of short lanes: it and its results stay in the first-level cache.
const BATCH: usize = 2048;
/// The largest batch that is made only to use whole cache lines of strided lanes.
const LARGEST_TRANSPOSED: usize = 1 << 22;
const CACHE_LINE: usize = 64;

/// An input and an output that differ at most in the length of `axis`.
pub(crate) struct Lanes<'a> {
    pub(crate) input: &'a Tensor,
    pub(crate) output: &'a Tensor,
    pub(crate) axis: usize,
    /// The dtypes in which the kernel reads and writes.
    pub(crate) dtypes: (Dtype, Dtype),
    /// The work for each element, in additions.
    pub(crate) cost: usize,
}

/// Neighbouring lanes.
pub(crate) struct Batch {
    /// The first lane's number, counting in row-major order of the other axes.
    first: usize,
    count: usize,
    input: Block,
    output: Block,
    /// The length of an input lane and of an output lane.
    bytes: (usize, usize),
}

impl Batch {
    /// Each lane's number, input and output. `I` and `O` are the types of [`Lanes::dtypes`], or of
    /// their parts.
    #[inline(always)]
    pub(crate) fn lanes<I: bytemuck::Pod, O: bytemuck::Pod>(
        &mut self,
    ) -> impl Iterator<Item = (usize, &[I], &mut [O])> {
        let (input, output, first) = (self.input, self.output, self.first);
        let lens = (self.bytes.0 / size_of::<I>(), self.bytes.1 / size_of::<O>());
        (0..self.count).map(move |lane| {
            // SAFETY: `Lanes::run` made each row of both blocks dense, of these lengths,
            // and gave the output rows to this batch alone. Each is handed out once.
            unsafe {
                let x = std::slice::from_raw_parts(input.at(lane, 0).start.cast(), lens.0);
                let y = output.at(lane, 0).start.cast();
                (first + lane, x, std::slice::from_raw_parts_mut(y, lens.1))
            }
        })
    }
}

/// One tensor's lanes, and how they become dense slices or are made from them.
struct Side {
    /// Rows are lanes.
    block: Block,
    len: usize,
    stored_width: usize,
    computed_width: usize,
    conversion: Conversion,
}

impl Side {
    fn new(
        tensor: &Tensor,
        axis: usize,
        lane_stride: isize,
        computed: Dtype,
        conversion: Conversion,
    ) -> Self {
        let (len, stored_width) = (tensor.shape()[axis], tensor.dtype().size());
        let column_stride = if len > 1 { byte_stride(tensor, axis) } else { stored_width as isize };
        let block = Block { start: tensor.data(), row_stride: lane_stride, column_stride };
        Self { block, len, stored_width, computed_width: computed.size(), conversion }
    }

    fn is_strided(&self) -> bool {
        self.block.column_stride != self.stored_width as isize
    }

    /// Space for `lanes` dense lanes as stored and as computed, where those are needed.
    fn stages(&self, lanes: usize) -> Result<[Scratch<u8>; 2]> {
        let space = |needed: bool, width: usize| {
            Scratch::new(usize::from(needed) * lanes * self.len * width)
        };
        Ok([
            space(self.is_strided(), self.stored_width)?,
            space(!self.conversion.is_identity(), self.computed_width)?,
        ])
    }

    /// Where lanes that are `stored` there lie when dense, and when also in the computed dtype.
    fn staged(&self, stored: Block, [packed, computed]: &mut [Scratch<u8>; 2]) -> (Block, Block) {
        let or = |stage: &mut Scratch<u8>, width, otherwise| {
            if stage.is_empty() {
                otherwise
            } else {
                Block::dense(stage.as_mut_ptr(), width, self.len)
            }
        };
        let packed = or(packed, self.stored_width, stored);
        (packed, or(computed, self.computed_width, packed))
    }

    /// # Safety
    /// `from` and `to` are `lanes` dense lanes in the conversion's two dtypes.
    unsafe fn convert(&self, from: Block, to: Block, lanes: usize) {
        if self.conversion.is_identity() {
            return;
        }
        let is_gapless = |block: Block| block.row_stride == block.column_stride * self.len as isize;
        let (runs, len) = if is_gapless(from) && is_gapless(to) {
            (1, lanes * self.len)
        } else {
            (lanes, self.len)
        };
        for run in 0..runs {
            // SAFETY: the caller's promise.
            unsafe { self.conversion.apply(from.at(run, 0).start, to.at(run, 0).start, len) };
        }
    }
}

impl Lanes<'_> {
    /// Calls `kernel`, from several threads, on batches that together hold every lane once.
    pub(crate) fn run(&self, kernel: &(dyn Fn(&mut Batch) -> Result<()> + Sync)) -> Result<()> {
        let Self { input, output, axis, dtypes: (read_as, write_as), cost } = *self;
        let mut nest = Nest::new(2);
        for other in (0..input.ndim()).rev().filter(|&other| other != axis) {
            nest.push(
                input.shape()[other],
                [byte_stride(input, other), byte_stride(output, other)],
            );
        }
        let from = Side::new(
            input,
            axis,
            nest.stride(0, 0),
            read_as,
            Conversion::new(input.dtype(), read_as),
        );
        let to = Side::new(
            output,
            axis,
            nest.stride(0, 1),
            write_as,
            Conversion::new(write_as, output.dtype()),
        );

        let len = from.len.max(to.len);
        let mut group = BATCH / len;
        if from.is_strided() || to.is_strided() {
            group = group.max((CACHE_LINE / from.stored_width).min(LARGEST_TRANSPOSED / len));
        }
        let group = group.clamp(1, nest.size(0));
        let groups = nest.size(0).div_ceil(group);
        let grain = parallel::grain((group * len).saturating_mul(cost));
        parallel::try_ranges(groups * nest.count_from(1), grain, &|batches| {
            let (mut reading, mut writing) = (from.stages(group)?, to.stages(group)?);
            for batch in batches {
                let (outer, lane) = (batch / groups, batch % groups * group);
                let count = group.min(nest.size(0) - lane);
                let source = from.block.shifted(nest.offset(1, outer, 0)).at(lane, 0);
                let target = to.block.shifted(nest.offset(1, outer, 1)).at(lane, 0);
                let (packed_input, input) = from.staged(source, &mut reading);
                let (packed_output, output) = to.staged(target, &mut writing);
                // SAFETY: the lanes lie inside their tensors, the stages have room for a group,
                // and no other batch has these output lanes.
                unsafe {
                    if from.is_strided() {
                        source.copy_to(packed_input, from.stored_width, count, from.len);
                    }
                    from.convert(packed_input, input, count);
                    let bytes = (from.len * from.computed_width, to.len * to.computed_width);
                    kernel(&mut Batch {
                        first: outer * nest.size(0) + lane,
                        count,
                        input,
                        output,
                        bytes,
                    })?;
                    to.convert(output, packed_output, count);
                    if to.is_strided() {
                        packed_output.copy_to(target, to.stored_width, count, to.len);
                    }
                }
            }
            Ok(())
        })
    }
}
