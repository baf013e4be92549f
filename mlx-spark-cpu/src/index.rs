//! Making indices, and reading and writing at them.
//!
//! A gather or scatter pairs a table, of shape `B ++ K ++ R`, with a list, of shape `B ++ I ++ R`.
//! Each position in `B ++ I` names one slice of shape `R` in both.

use std::ops::Range;
use std::slice::from_raw_parts;

use mlx_spark_array::{Dtype, Error, ReduceOp, Result, ScatterOp, Tensor, error};

use crate::elementwise::{Conversion, Reader, cast_into};
use crate::layout::{Block, Nest, byte_stride, with_width};
use crate::memory::{Scratch, uninitialised};
use crate::number::compute_dtype;
use crate::parallel::{self, Shared};
use crate::reduce::Loops;
use crate::simd::vectorized;

/// The positions whose indices are checked at a time.
const CHUNK: usize = 512;
/// The work of finding one slice, in additions.
const LOOKUP_COST: usize = 4;
/// Slices this long pay for every thread of a scatter reading all the indices.
const LONG_SLICE: usize = 32;
/// The work of sorting one update into place, in additions.
const SORT_COST: usize = 64;

// The operands of the nests. Index arrays follow them.
const TABLE: usize = 0;
const LIST: usize = 1;

/// Fills `output` with `0, 1, ..`.
pub(crate) fn iota(output: &Tensor) {
    fn count<T: Send>(output: &Tensor, convert: impl Fn(usize) -> T + Sync) {
        let elements = Shared::new(output.data::<T>());
        parallel::for_ranges(output.size(), parallel::grain(1), &|range| {
            // SAFETY: the output is row-major and the ranges are disjoint.
            let part = unsafe { elements.slice(range.start, range.len()) };
            part.iter_mut().zip(range).for_each(|(element, index)| *element = convert(index));
        });
    }
    match output.dtype() {
        Dtype::I32 => count(output, |index| index as i32),
        _ => count(output, |index| index as i64),
    }
}

/// The error for an index outside an axis.
pub(crate) fn out_of_range(op: &'static str, index: i128, axis: usize, size: usize) -> Error {
    error!(Index, op, "index {index} is out of range for axis {axis} with size {size}")
}

pub(crate) fn gather(
    axis: usize,
    source: &Tensor,
    indices: &[Tensor],
    output: &Tensor,
) -> Result<()> {
    let lookup = Lookup::new("gather", axis, source, indices, output);
    let (width, slice_len) = (output.dtype().size(), lookup.slice.count_from(0));
    let grain = parallel::grain(slice_len + LOOKUP_COST);
    parallel::try_ranges(lookup.positions.count_from(0), grain, &|positions| {
        lookup.visit(positions, &mut |offsets, list| {
            let table = source.data::<u8>();
            // SAFETY: the offsets were checked, and no other task has these positions of the output.
            unsafe {
                if slice_len == 1 {
                    with_width!(width, T => for (i, &offset) in offsets.iter().enumerate() {
                        let value = table.offset(offset).cast::<T>().read_unaligned();
                        list.at(0, i).start.cast::<T>().write_unaligned(value);
                    });
                } else {
                    for (i, &offset) in offsets.iter().enumerate() {
                        lookup
                            .copy_slice((table.offset(offset), TABLE), (list.at(0, i).start, LIST));
                    }
                }
            }
        })
    })
}

/// Updates the row-major `target` in place.
pub(crate) fn scatter(
    op: ScatterOp,
    axis: usize,
    target: &Tensor,
    updates: &Tensor,
    indices: &[Tensor],
) -> Result<()> {
    if updates.size() == 0 {
        return Ok(());
    }
    let combination = match op {
        ScatterOp::Replace => {
            return Lookup::new("scatter", axis, target, indices, updates).replace();
        }
        ScatterOp::Add => ReduceOp::Sum,
        ScatterOp::Multiply => ReduceOp::Prod,
        ScatterOp::Max => ReduceOp::Max,
        ScatterOp::Min => ReduceOp::Min,
    };
    let dtype = compute_dtype(target.dtype());
    let lookup = |target| Lookup::new("scatter", axis, target, indices, updates);
    if dtype == target.dtype() {
        return lookup(target).combine(combination);
    }
    // A 16-bit float that is rounded after each update soon stops growing, so totals are widened:
    // those that are touched, or all of them if that is cheaper than sorting the updates.
    if indices[0].size().saturating_mul(SORT_COST) < target.size() {
        return lookup(target).combine_sorted(combination);
    }
    let wide = uninitialised(target.shape(), dtype)?;
    cast_into(target, &wide)?;
    lookup(&wide).combine(combination)?;
    cast_into(&wide, target)
}

struct Lookup<'a> {
    op: &'static str,
    axis: usize,
    table: &'a Tensor,
    indices: &'a [Tensor],
    list: &'a Tensor,
    /// Over `B ++ I`, in row-major order.
    positions: Nest,
    /// Over `R`.
    slice: Nest,
    /// To `int32` where that holds every index, or else to `int64`.
    widen_indices: Conversion,
}

impl<'a> Lookup<'a> {
    fn new(
        op: &'static str,
        axis: usize,
        table: &'a Tensor,
        indices: &'a [Tensor],
        list: &'a Tensor,
    ) -> Self {
        let rank = indices[0].ndim();
        let mut positions = Nest::new(2 + indices.len());
        for at in (0..rank).rev() {
            let strides =
                [if at < axis { byte_stride(table, at) } else { 0 }, byte_stride(list, at)];
            positions.push(
                list.shape()[at],
                strides.into_iter().chain(indices.iter().map(|i| byte_stride(i, at))),
            );
        }
        let mut slice = Nest::new(2);
        for (in_table, in_list) in (axis + indices.len()..table.ndim()).zip(rank..list.ndim()).rev()
        {
            slice.push(
                list.shape()[in_list],
                [byte_stride(table, in_table), byte_stride(list, in_list)],
            );
        }
        let dtype = indices[0].dtype();
        let fits_i32 = dtype == Dtype::I32 || dtype.size() < 4;
        let widen_indices = Conversion::new(dtype, if fits_i32 { Dtype::I32 } else { Dtype::I64 });
        Self { op, axis, table, indices, list, positions, slice, widen_indices }
    }

    /// Calls `work` on successive chunks of `positions`, with their slices' offsets in the table
    /// and the line of their slices in the list. It stops at an index out of range.
    fn visit(
        &self,
        mut positions: Range<usize>,
        work: &mut dyn FnMut(&[isize], Block),
    ) -> Result<()> {
        let nest = &self.positions;
        let mut reader = Reader::new(&self.widen_indices);
        let mut offsets = [0; CHUNK];
        while !positions.is_empty() {
            let (outer, first) = (positions.start / nest.size(0), positions.start % nest.size(0));
            let len = CHUNK.min(nest.size(0) - first).min(positions.len());
            let line = |start: *mut u8, operand| {
                Block::line(start, nest.stride(0, operand))
                    .shifted(nest.offset(1, outer, operand))
                    .at(0, first)
            };
            let (base, step) = (nest.offset(1, outer, TABLE), nest.stride(0, TABLE));
            let offsets = &mut offsets[..len];
            for (k, index) in self.indices.iter().enumerate() {
                let start = (k == 0).then_some((base + first as isize * step, step));
                // SAFETY: the line lies in the index array and fits the reader, which gives
                // integers of the conversion's width.
                unsafe {
                    let (values, axis) =
                        (reader.read(line(index.data(), 2 + k), len), self.axis + k);
                    match self.widen_indices.width() {
                        4 => self.advance::<i32>(
                            offsets,
                            start,
                            from_raw_parts(values.cast(), len),
                            axis,
                        )?,
                        _ => self.advance::<i64>(
                            offsets,
                            start,
                            from_raw_parts(values.cast(), len),
                            axis,
                        )?,
                    }
                }
            }
            work(offsets, line(self.list.data(), LIST));
            positions.start += len;
        }
        Ok(())
    }

    /// Moves each offset along `axis` of the table by its index. `start` gives the first offset and
    /// the step to the next, where they have no values yet.
    fn advance<I: Copy + Into<i64>>(
        &self,
        offsets: &mut [isize],
        start: Option<(isize, isize)>,
        indices: &[I],
        axis: usize,
    ) -> Result<()> {
        let (size, stride) = (self.table.shape()[axis], byte_stride(self.table, axis));
        // A huge `uint64` reads as negative here, and must not count from the end.
        let signed = self.indices[0].dtype().is_signed();
        let wrap = if signed { size as i64 } else { 0 };
        let place = move |index: i64| if index < 0 { index + wrap } else { index };
        let (kept, (first, step)) = (if start.is_some() { 0 } else { -1 }, start.unwrap_or((0, 0)));
        // Negative if any place is before the first element or after the last.
        let faults = vectorized(
            #[inline(always)]
            move || {
                let (mut faults, mut base) = (0i64, first);
                for (offset, &index) in offsets.iter_mut().zip(indices) {
                    let place = place(index.into());
                    faults |= place | (size as i64 - 1).wrapping_sub(place);
                    *offset = ((*offset & kept) + base)
                        .wrapping_add((place as isize).wrapping_mul(stride));
                    base += step;
                }
                faults
            },
        );
        let mut suspects = indices.iter().map(|&index| -> i64 { index.into() });
        if faults < 0
            && let Some(index) = suspects.find(|&index| place(index) as usize >= size)
        {
            let index = if signed { index.into() } else { index.cast_unsigned().into() };
            return Err(out_of_range(self.op, index, axis, size));
        }
        Ok(())
    }

    /// Copies a slice between the table and the list, each given with its operand number.
    ///
    /// # Safety
    /// Both addresses start slices, and the target is ours to write.
    #[inline]
    unsafe fn copy_slice(&self, from: (*mut u8, usize), to: (*mut u8, usize)) {
        let (nest, width) = (&self.slice, self.table.dtype().size());
        let is_dense = |operand| nest.stride(0, operand) == width as isize;
        // SAFETY: the caller's promise.
        unsafe {
            if nest.levels() == 1 && is_dense(TABLE) && is_dense(LIST) {
                return std::ptr::copy_nonoverlapping(from.0, to.0, nest.size(0) * width);
            }
            for plane in 0..nest.count_from(2) {
                let [from, to] = [from, to].map(|(start, operand)| Block {
                    start: start.offset(nest.offset(2, plane, operand)),
                    row_stride: nest.stride(1, operand),
                    column_stride: nest.stride(0, operand),
                });
                from.copy_to(to, width, nest.size(1), nest.size(0));
            }
        }
    }

    /// Calls `work` for parts that a scatter may do at once. A part is some positions, and the
    /// table offsets to which it keeps; each place gets all its updates from one part, in order.
    fn in_parts(
        &self,
        work: &(dyn Fn(Range<usize>, Range<isize>) -> Result<()> + Sync),
    ) -> Result<()> {
        let (positions, slice_len) = (self.positions.count_from(0), self.slice.count_from(0));
        let batches: usize = self.table.shape()[..self.axis].iter().product();
        if batches > 1 || slice_len < LONG_SLICE {
            let each = positions / batches;
            let grain = parallel::grain(each * (slice_len + LOOKUP_COST));
            return parallel::try_ranges(batches, grain, &|part| {
                work(part.start * each..part.end * each, 0..isize::MAX)
            });
        }
        let parts = (self.list.size() / parallel::grain(1)).clamp(1, parallel::threads());
        let bound = |part: usize| (part * self.table.nbytes().div_ceil(parts)) as isize;
        parallel::try_ranges(parts, 1, &|part| {
            work(0..positions, bound(part.start)..bound(part.end))
        })
    }

    fn replace(&self) -> Result<()> {
        let width = self.table.dtype().size();
        self.in_parts(&|positions, owned| {
            self.visit(positions, &mut |offsets, list| {
                let table = self.table.data::<u8>();
                // SAFETY: the offsets were checked, and only this part writes the ones it owns.
                unsafe {
                    if self.slice.levels() == 0 {
                        with_width!(width, T => for (i, &offset) in offsets.iter().enumerate() {
                            let value = list.at(0, i).start.cast::<T>().read_unaligned();
                            table.offset(offset).cast::<T>().write_unaligned(value);
                        });
                    } else {
                        for (i, &offset) in
                            offsets.iter().enumerate().filter(|(_, at)| owned.contains(at))
                        {
                            self.copy_slice(
                                (list.at(0, i).start, LIST),
                                (table.offset(offset), TABLE),
                            );
                        }
                    }
                }
            })
        })
    }

    /// Combines the list into a table of its compute dtype.
    fn combine(&self, op: ReduceOp) -> Result<()> {
        let loops = Loops::new(op, self.table.dtype());
        let widen = Conversion::new(self.list.dtype(), self.table.dtype());
        self.in_parts(&|positions, owned| {
            let mut reader = Reader::new(&widen);
            self.visit(positions, &mut |offsets, list| {
                let table = self.table.data::<u8>();
                // SAFETY: as in `replace`; a chunk fits the reader.
                unsafe {
                    if self.slice.levels() == 0 {
                        return (loops.scatter)(table, offsets, reader.read(list, offsets.len()));
                    }
                    for (i, &offset) in
                        offsets.iter().enumerate().filter(|(_, at)| owned.contains(at))
                    {
                        self.combine_slice(
                            &loops,
                            &mut reader,
                            table.offset(offset),
                            list.at(0, i).start,
                        );
                    }
                }
            })
        })
    }

    /// Combines the list into a table of a narrow dtype, widening each slice that it touches once.
    fn combine_sorted(&self, op: ReduceOp) -> Result<()> {
        // The offset of each update in the table, its turn, and its offset in the list.
        let mut updates = Scratch::<[isize; 3]>::new(self.positions.count_from(0))?;
        let (mut turn, list_start) = (0usize, self.list.data::<u8>().addr());
        self.visit(0..updates.len(), &mut |offsets, list| {
            for (i, &offset) in offsets.iter().enumerate() {
                let from = list.at(0, i).start.addr().wrapping_sub(list_start);
                updates[turn] = [offset, turn as isize, from as isize];
                turn += 1;
            }
        })?;
        updates.sort_unstable();

        let (narrow, wide) = (self.table.dtype(), compute_dtype(self.table.dtype()));
        let (widen, round) = (Conversion::new(narrow, wide), Conversion::new(wide, narrow));
        let (loops, len, updates) = (Loops::new(op, wide), self.slice.count_from(0), &updates[..]);
        let group_start = |turn: usize| match updates.get(turn) {
            Some(update) => updates.partition_point(|other| other[0] < update[0]),
            None => turn,
        };
        parallel::try_ranges(updates.len(), parallel::grain(3 * len + SORT_COST), &|range| {
            let (mut reader, mut totals) =
                (Reader::new(&widen), Scratch::<u8>::new(len * wide.size())?);
            let totals = totals.as_mut_ptr();
            let part = &updates[group_start(range.start)..group_start(range.end)];
            for group in part.chunk_by(|a, b| a[0] == b[0]) {
                // SAFETY: the offsets were checked, a slice of the row-major table is dense, and
                // each group is in one task.
                unsafe {
                    let slice = self.table.data::<u8>().offset(group[0][0]);
                    widen.apply(slice, totals, len);
                    for update in group {
                        self.combine_slice(
                            &loops,
                            &mut reader,
                            totals,
                            self.list.data::<u8>().offset(update[2]),
                        );
                    }
                    round.apply(totals, slice, len);
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// `totals` is a dense slice in the compute dtype, ours to write; `updates` is one of the list.
    unsafe fn combine_slice(
        &self,
        loops: &Loops,
        reader: &mut Reader,
        totals: *mut u8,
        updates: *mut u8,
    ) {
        let nest = &self.slice;
        let totals = Block::dense(totals, compute_dtype(self.list.dtype()).size(), nest.size(0));
        for row in 0..nest.count_from(1) {
            let updates =
                Block::line(updates, nest.stride(0, LIST)).shifted(nest.offset(1, row, LIST));
            for first in (0..nest.size(0)).step_by(Reader::CAPACITY) {
                let len = Reader::CAPACITY.min(nest.size(0) - first);
                // SAFETY: the caller's promise; the part fits the reader.
                unsafe {
                    let values = reader.read(updates.at(0, first), len);
                    (loops.accumulate)(totals.at(row, first).start, values, len);
                }
            }
        }
    }
}
