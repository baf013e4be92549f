//! Reductions over any axes.
//!
//! A tile of outputs is built up in steps, each of which brings one more value for every output:
//! a row of the input where a kept axis is the densest, or else the folds of short runs. Steps are
//! combined pairwise, in an order that depends on the shape and strides but not on the threads.

mod arg;
mod loops;

use std::ops::Range;

use mlx_spark_array::{Axes, Dtype, Program, ReduceOp, Result, Scalar, Step, Tensor};

pub(crate) use arg::arg_reduce;
pub(crate) use loops::Loops;

use crate::elementwise::{self, Conversion, Reader};
use crate::layout::{Block, Nest, byte_stride};
use crate::memory::{Scratch, Stack};
use crate::number::compute_dtype;
use crate::parallel::{self, Shared};

/// The most outputs in a tile, and the longest run that is folded at once.
const TILE: usize = Reader::CAPACITY;
/// The most steps that are combined one after another rather than pairwise.
const SEQUENTIAL_STEPS: usize = 32;
/// The wide rows that are read side by side: more would be too many streams to prefetch.
const STREAMS: usize = 8;
/// Shorter runs and narrower tiles waste the vector units.
const SHORT: usize = 16;
/// With fewer tiles than this, their steps are also divided among threads.
const ENOUGH_TASKS: usize = 64;

type Values = Stack<{ 8 * TILE }>;

pub(crate) fn reduce(op: ReduceOp, axes: &[usize], input: &Tensor, output: &Tensor) -> Result<()> {
    if input.size() == 0 {
        let identity = Scalar::Bool(matches!(op, ReduceOp::Prod | ReduceOp::Min));
        let fill =
            Program::single(Step::Constant(identity.to_bits(output.dtype())), output.dtype());
        return elementwise::map(&fill, &[], std::slice::from_ref(output));
    }
    let reduction = Reduction::new(op, axes, input, output);
    let (tiles, steps) = (reduction.tiles(), reduction.steps());
    let grains = input.size() / parallel::grain(1);
    let parts = (ENOUGH_TASKS / tiles).min(grains / tiles).min(steps / 4);
    if parts > 1 {
        return reduction.run_in_parts(parts);
    }
    parallel::for_ranges(tiles, parallel::grain(input.size() / tiles), &|tiles| {
        let mut reader = Reader::new(&reduction.widen);
        let mut totals = Values::new();
        for tile in tiles {
            // SAFETY: `totals` holds a tile, and no other task has this one.
            unsafe {
                reduction.combine(&mut reader, reduction.tile(tile), 0..steps, totals.address());
                reduction.store(reduction.tile(tile), totals.address());
            }
        }
    });
    Ok(())
}

struct Reduction<'a> {
    input: &'a Tensor,
    output: &'a Tensor,
    /// Over the input and the output.
    kept: Nest,
    /// Over the input.
    reduced: Nest,
    /// The elements that a step folds for each output; 1 if it folds none.
    run: usize,
    tile_len: usize,
    computed: Dtype,
    widen: Conversion,
    narrow: Conversion,
    loops: Loops,
}

#[derive(Clone, Copy)]
struct Tile {
    input: Block,
    output: Block,
    len: usize,
}

impl<'a> Reduction<'a> {
    fn new(op: ReduceOp, axes: &[usize], input: &'a Tensor, output: &'a Tensor) -> Self {
        let mut order: Axes = (0..input.ndim()).rev().collect();
        // Broadcast axes go last: there is nothing to stream along them.
        order.sort_by_key(|&axis| input.strides()[axis].unsigned_abs().wrapping_sub(1));
        let (mut kept, mut reduced) = (Nest::new(2), Nest::new(1));
        for axis in order {
            if axes.contains(&axis) {
                reduced.push(input.shape()[axis], [byte_stride(input, axis)]);
            } else {
                kept.push(
                    input.shape()[axis],
                    [byte_stride(input, axis), byte_stride(output, axis)],
                );
            }
        }
        let spacing = |nest: &Nest| nest.stride(0, 0).unsigned_abs().wrapping_sub(1);
        let folds = if reduced.size(0).min(kept.size(0)) < SHORT {
            reduced.size(0) > kept.size(0)
        } else {
            spacing(&reduced) <= spacing(&kept)
        };
        let (run, widest) = match reduced.size(0) {
            _ if !folds => (1, TILE),
            len @ ..=TILE => (len, (4 * TILE / len).min(TILE)),
            // Long rows are read one after another, in equal runs.
            len => (len.div_ceil(len.div_ceil(TILE)).next_multiple_of(32), 1),
        };
        let (dtype, computed) = (output.dtype(), compute_dtype(output.dtype()));
        let (widen, loops) = match (op, input.dtype(), computed) {
            (ReduceOp::Sum, Dtype::BF16, Dtype::F32) => {
                (Conversion::new(Dtype::BF16, Dtype::BF16), Loops::bf16_sum())
            }
            _ => (
                Conversion::new(input.dtype(), dtype).then(dtype, computed),
                Loops::new(op, computed),
            ),
        };
        Self {
            input,
            output,
            tile_len: kept.size(0).div_ceil(kept.size(0).div_ceil(widest)),
            kept,
            reduced,
            run,
            computed,
            widen,
            narrow: Conversion::new(computed, dtype),
            loops,
        }
    }

    fn tiles(&self) -> usize {
        self.kept.size(0).div_ceil(self.tile_len) * self.kept.count_from(1)
    }

    fn steps(&self) -> usize {
        self.reduced.size(0).div_ceil(self.run) * self.reduced.count_from(1)
    }

    fn tile(&self, index: usize) -> Tile {
        let across = self.kept.size(0).div_ceil(self.tile_len);
        let (outer, first) = (index / across, index % across * self.tile_len);
        let line = |tensor: &Tensor, operand| {
            let line = Block::line(tensor.data(), self.kept.stride(0, operand));
            line.shifted(self.kept.offset(1, outer, operand)).at(0, first)
        };
        let len = self.tile_len.min(self.kept.size(0) - first);
        Tile { input: line(self.input, 0), output: line(self.output, 1), len }
    }

    fn run_in_parts(&self, parts: usize) -> Result<()> {
        let (tiles, steps) = (self.tiles(), self.steps());
        let bytes = (self.tile_len * self.computed.size()).next_multiple_of(64);
        let mut partials = Scratch::<u8>::new(tiles * parts * bytes)?;
        let partials = Shared::new(partials.as_mut_ptr());
        let partial =
            |tile: usize, part: usize| partials.get().wrapping_add((part * tiles + tile) * bytes);
        let start = |part: usize| part * (steps / parts) + part.min(steps % parts);
        parallel::for_ranges(tiles * parts, 1, &|tasks| {
            let mut reader = Reader::new(&self.widen);
            for task in tasks {
                let (tile, part) = (task % tiles, task / tiles);
                let steps = start(part)..start(part + 1);
                // SAFETY: each task has its own partial result, with room for a tile.
                unsafe { self.combine(&mut reader, self.tile(tile), steps, partial(tile, part)) };
            }
        });
        for index in 0..tiles {
            let tile = self.tile(index);
            // SAFETY: every partial result was written above, and the tasks are over.
            unsafe {
                for gap in (0..parts.next_power_of_two().ilog2()).map(|level| 1 << level) {
                    for part in (0..parts - gap).step_by(2 * gap) {
                        (self.loops.accumulate)(
                            partial(index, part),
                            partial(index, part + gap),
                            tile.len,
                        );
                    }
                }
                self.store(tile, partial(index, 0));
            }
        }
        Ok(())
    }

    /// Writes the combination of some steps, at least one, to `totals`.
    ///
    /// # Safety
    /// `totals` has room for the tile in the compute dtype.
    unsafe fn combine(
        &self,
        reader: &mut Reader,
        tile: Tile,
        steps: Range<usize>,
        totals: *mut u8,
    ) {
        let mut more = Values::new();
        // SAFETY: the caller's promise; `more` has as much room.
        unsafe {
            if steps.len() > SEQUENTIAL_STEPS {
                let middle = steps.start + steps.len() / 2;
                self.combine(reader, tile, steps.start..middle, totals);
                self.combine(reader, tile, middle..steps.end, more.address());
                return (self.loops.accumulate)(totals, more.address(), tile.len);
            }
            if self.run == 1 {
                return self.combine_rows(reader, tile, steps, totals);
            }
            self.fold(reader, tile, steps.start, totals);
            for step in steps.start + 1..steps.end {
                self.fold(reader, tile, step, more.address());
                (self.loops.accumulate)(totals, more.address(), tile.len);
            }
        }
    }

    /// [`Self::combine`] for a few steps that are rows, taken several at a time where they can be.
    unsafe fn combine_rows(
        &self,
        reader: &mut Reader,
        tile: Tile,
        steps: Range<usize>,
        totals: *mut u8,
    ) {
        let (row_stride, column_stride) = (self.reduced.stride(0, 0), tile.input.column_stride);
        let in_place =
            self.widen.is_identity() && column_stride == self.input.dtype().size() as isize;
        let gapless = row_stride == column_stride * tile.len as isize;
        let readable = if gapless { TILE / tile.len } else { 1 };
        let most = if in_place { readable.max(STREAMS) } else { readable };
        let mut step = steps.start;
        while step < steps.end {
            let count =
                most.min(steps.end - step).min(self.reduced.size(0) - step % self.reduced.size(0));
            let mut rows =
                Block { row_stride, ..tile.input }.shifted(self.reduced.offset(0, step, 0));
            // SAFETY: the rows lie in the input, and fit the reader if they go through it.
            unsafe {
                if !in_place {
                    rows = Block::dense(
                        reader.read(rows, count * tile.len),
                        self.widen.width(),
                        tile.len,
                    );
                }
                (self.loops.accumulate_rows)(totals, rows, count, tile.len, step == steps.start);
            }
            step += count;
        }
    }

    /// Writes the fold of one run for each output of the tile to `space`.
    ///
    /// # Safety
    /// `space` has room for the tile in the compute dtype.
    #[inline]
    unsafe fn fold(&self, reader: &mut Reader, tile: Tile, step: usize, space: *mut u8) {
        let runs_per_row = self.reduced.size(0).div_ceil(self.run);
        let first = step % runs_per_row * self.run;
        let len = self.run.min(self.reduced.size(0) - first);
        let column_stride = self.reduced.stride(0, 0);
        let runs =
            Block { start: tile.input.start, row_stride: tile.input.column_stride, column_stride };
        let runs = runs.shifted(self.reduced.offset(1, step / runs_per_row, 0)).at(0, first);
        let width = self.computed.size();
        // Runs that follow on from each other are read together.
        let together = if runs.row_stride == column_stride * len as isize { TILE / len } else { 1 };
        for row in (0..tile.len).step_by(together) {
            let count = together.min(tile.len - row);
            // SAFETY: the runs lie in the input and fit the reader, and their folds fit `space`.
            unsafe {
                let values = reader.read(runs.at(row, 0), count * len);
                (self.loops.fold)(space.add(row * width), values, count, len);
            }
        }
    }

    /// # Safety
    /// `totals` holds the tile in the compute dtype, and no other thread has this tile.
    unsafe fn store(&self, tile: Tile, totals: *mut u8) {
        let width = self.output.dtype().size();
        // SAFETY: the caller's promise.
        unsafe {
            if tile.len == 1 || tile.output.column_stride == width as isize {
                return self.narrow.apply(totals, tile.output.start, tile.len);
            }
            let mut narrowed = Values::new();
            self.narrow.apply(totals, narrowed.address(), tile.len);
            Block::dense(narrowed.address(), width, tile.len).copy_to(
                tile.output,
                width,
                1,
                tile.len,
            );
        }
    }
}
