//! Convolution, as a product with a matrix of input patches that is never stored.
//!
//! Padding and input dilation are laid out first, in one copy of the input. After that, a tap reads
//! at a fixed offset from the start of each position's window.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use mlx_spark_array::{Conv, ConvAxis, Dtype, Result, Spec, Tensor, shape};

use super::in_place::{self, Addressed};
use super::matrix::{Blocks, Matrix, piece, pieces};
use super::panels::{self, Factor, TASK_WORK};
use super::scratch::Scratch;
use super::vector::{Float, LANES, with_float, with_simd};
use super::{as_rows, clear, reshaped, row_major};
use crate::{layout, memory, parallel};

/// Sets `out` to the cross-correlation of `input` with `weight`.
pub fn run(conv: &Conv, input: &Tensor, weight: &Tensor, out: &Tensor) -> Result<()> {
    if input.size() == 0 {
        clear(out);
        return Ok(());
    }
    let windows = Windows::new(conv, input, weight, out)?;
    let (filters, channels) = (weight.shape()[0], weight.shape()[weight.ndim() - 1]);
    let (weight, out) = (reshaped(weight, &[filters, weight.size() / filters])?, as_rows(out)?);
    let (weight, out) = (Matrix::in_batch(&weight, 0), Matrix::in_batch(&out, 0));
    if channels == 1 && conv.groups == filters && filters >= 4 && out.dtype() != Dtype::F64 {
        // SAFETY: the output is ours.
        unsafe { depthwise(&windows, weight, out) };
        return Ok(());
    }
    let offsets =
        windows.taps.iter().flat_map(|&tap| tap..tap + channels as isize).collect::<Vec<_>>();
    let group = |group: usize| {
        let own = piece(&(0..filters), filters / conv.groups, group);
        let patches =
            Patches { windows: &windows, offsets: &offsets, first_channel: group * channels };
        // SAFETY: each group has its own channels of the output.
        unsafe { patches.multiply(weight.with_rows(own.clone()), out.with_cols(own)) };
    };
    if conv.groups < 4 * parallel::threads() {
        (0..conv.groups).for_each(group);
    } else {
        parallel::for_each(conv.groups, &group);
    }
    Ok(())
}

/// The part of the padded and dilated input that `extents` covers, row-major.
fn padded(conv: &Conv, input: &Tensor, extents: &[usize]) -> Result<Tensor> {
    let sizes = &input.shape()[1..];
    let is_plain = |(index, axis): (usize, &ConvAxis)| {
        axis.padding.0 == 0 && axis.input_dilation == 1 && extents[index] <= sizes[index]
    };
    if conv.axes.iter().enumerate().all(is_plain) {
        return row_major(input);
    }
    let shape = [&input.shape()[..1], extents, &sizes[extents.len()..]].concat();
    Spec::new(&shape, input.dtype()).validate("conv")?;
    let copy = memory::uninitialised(&shape, input.dtype())?;
    clear(&copy);
    let (mut kept, mut strides) = (input.shape().to_vec(), copy.strides().to_vec());
    let (mut source_shift, mut target_shift) = (0, 0);
    for (index, axis) in conv.axes.iter().enumerate() {
        // Element `i` lands at `before + i * dilation`, if that is inside the extent.
        let (before, dilation) = (axis.padding.0, axis.input_dilation);
        let reaching =
            |place: isize| ((place - before).max(0) as usize).div_ceil(dilation).min(sizes[index]);
        let (first, end) = (reaching(0), reaching(extents[index] as isize));
        if first == end {
            return Ok(copy);
        }
        kept[index + 1] = end - first;
        source_shift += first as isize * input.strides()[index + 1];
        target_shift += (before + (first * dilation) as isize) * strides[index + 1];
        strides[index + 1] *= dilation.min(extents[index]) as isize;
    }
    let source = input.restride(&kept, input.strides(), source_shift)?;
    layout::copy(&source, &copy.restride(&kept, &strides, target_shift)?);
    Ok(copy)
}

/// Where each position's window lies in the padded input. Distances are in elements.
struct Windows {
    input: Tensor,
    /// The positions along the batch and each spatial axis, and the distance between them.
    axes: [(usize, isize); 4],
    /// The distance from a window's start to each tap, in row-major order.
    taps: Vec<isize>,
}

impl Windows {
    fn new(conv: &Conv, input: &Tensor, weight: &Tensor, out: &Tensor) -> Result<Self> {
        let spatial = || {
            conv.axes
                .iter()
                .zip(1..)
                .map(|(axis, index)| (axis, out.shape()[index], weight.shape()[index]))
        };
        let extent = |(axis, positions, taps): (&ConvAxis, usize, usize)| {
            (positions - 1) * axis.stride + (taps - 1) * axis.kernel_dilation + 1
        };
        let input = padded(conv, input, &spatial().map(extent).collect::<Vec<_>>())?;
        let strides = shape::row_major(input.shape());
        let (mut axes, mut taps) = ([(1, 0); 4], vec![0]);
        axes[3 - conv.axes.len()] = (out.shape()[0], strides[0]);
        for (index, (axis, positions, count)) in spatial().enumerate() {
            let distance = |steps: usize| (steps as isize).wrapping_mul(strides[index + 1]);
            axes[4 - conv.axes.len() + index] = (positions, distance(axis.stride));
            let along = |outer: isize| {
                (0..count).map(move |tap| outer + distance(tap * axis.kernel_dilation))
            };
            taps = taps.into_iter().flat_map(along).collect();
        }
        Ok(Self { input, axes, taps })
    }

    fn positions(&self) -> usize {
        self.axes.iter().map(|&(positions, _)| positions).product()
    }

    /// The address of `channel` at the start of each window in `positions`. `T` is the element type.
    #[inline(always)]
    fn starts<T>(&self, positions: Range<usize>, channel: usize) -> impl Iterator<Item = *const T> {
        assert!(positions.end <= self.positions() && size_of::<T>() == self.input.dtype().size());
        let (mut start, mut left_in_line) = (std::ptr::null::<T>(), 0);
        let (line, step) = self.axes[3];
        positions.map(move |position| {
            if left_in_line == 0 {
                (start, left_in_line) =
                    (self.input.data::<T>().wrapping_add(channel), line - position % line);
                self.axes.iter().rev().fold(position, |index, &(positions, step)| {
                    start = start.wrapping_offset((index % positions) as isize * step);
                    index / positions
                });
            }
            left_in_line -= 1;
            let next = start.wrapping_offset(step);
            std::mem::replace(&mut start, next)
        })
    }
}

/// The matrix with a row for each position, holding one group's channels under each of its taps.
struct Patches<'a> {
    windows: &'a Windows,
    /// The distance from a row's first element to each of the others.
    offsets: &'a [isize],
    first_channel: usize,
}

impl Patches<'_> {
    /// Sets `out[i][j]` to the product of patch `i` and row `j` of `weight`.
    ///
    /// # Safety
    /// As for [`Matrix::write`] on `out`.
    unsafe fn multiply(&self, weight: Matrix, out: Matrix) {
        let (dtype, turned) = (out.dtype(), weight.transposed());
        let filters = Factor::cheapest(&weight, &turned);
        // SAFETY: the caller's promise, which `split_depth` repeats for each part.
        unsafe {
            if dtype == Dtype::F64 {
                return self.multiply_doubles(weight, out);
            }
            panels::split_depth(weight.cols(), out, &|depth, out| {
                if dtype == Dtype::F32 && in_place::suits(out.cols(), depth.len()) {
                    in_place::multiply(self, filters, depth, out);
                } else {
                    panels::multiply_either_way(Factor::rows_of(self), filters, depth, out);
                }
            });
        }
    }

    /// # Safety
    /// As for [`Patches::multiply`].
    unsafe fn multiply_doubles(&self, weight: Matrix, out: Matrix) {
        let [positions, depth] = self.shape();
        let step = (TASK_WORK / depth).clamp(1, 128);
        parallel::for_each(positions.div_ceil(step), &|task| {
            let rows = piece(&(0..positions), step, task);
            let mut patches = Scratch::<f64>::new(rows.len() * depth);
            for (start, patch) in self
                .windows
                .starts::<f64>(rows.clone(), self.first_channel)
                .zip(patches.chunks_exact_mut(depth))
            {
                for (value, &offset) in patch.iter_mut().zip(self.offsets) {
                    // SAFETY: each window lies inside the padded input.
                    *value = unsafe { *start.offset(offset) };
                }
            }
            let patches = Matrix::from_slice(&mut patches, [rows.len(), depth]);
            // SAFETY: each task has its own rows.
            unsafe { super::matmul::multiply(patches, weight.transposed(), out.with_rows(rows)) };
        });
    }
}

// SAFETY: each window lies inside the padded input, whose dtype `starts` checks.
unsafe impl Addressed for Patches<'_> {
    #[inline(always)]
    fn starts(&self, rows: Range<usize>) -> impl Iterator<Item = *const f32> {
        self.windows.starts(rows, self.first_channel)
    }

    #[inline(always)]
    fn offsets(&self, cols: Range<usize>) -> impl Iterator<Item = isize> {
        self.offsets[cols].iter().copied()
    }
}

impl Blocks for Patches<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.windows.positions(), self.offsets.len()]
    }

    fn read(&self, rows: Range<usize>, cols: Range<usize>, out: &mut [f32], stride: usize) {
        let mut col = 0;
        for run in self.offsets[cols].chunk_by(|offset, next| offset + 1 == *next) {
            with_float!(self.windows.input.dtype(), T => with_simd!(simd => {
                for (row, start) in self.windows.starts::<T>(rows.clone(), self.first_channel).enumerate() {
                    // SAFETY: the run is adjacent elements of a window, which lies inside the input.
                    let values = unsafe { std::slice::from_raw_parts(start.offset(run[0]), run.len()) };
                    T::widen_all(simd, values, &mut out[row * stride + col..][..run.len()]);
                }
            }));
            col += run.len();
        }
    }
}

/// A convolution in which each channel has one filter of its own, so vectors run along the channels.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
unsafe fn depthwise(windows: &Windows, weight: Matrix, out: Matrix) {
    const CHANNELS: usize = 512;
    const POSITIONS: usize = 128;
    /// The sums that are rounded and written together.
    const SUMS: usize = 2048;
    let (blocks, taps) = (out.cols().div_ceil(CHANNELS), windows.taps.len());
    let work = out.cols().min(CHANNELS) * (out.rows().min(POSITIONS) + 4) * taps;
    parallel::for_ranges(
        blocks * out.rows().div_ceil(POSITIONS),
        TASK_WORK.div_ceil(4 * work),
        &|tasks| {
            for task in tasks {
                let channels = piece(&(0..out.cols()), CHANNELS, task % blocks);
                let width = channels.len();
                let (mut sums, mut filters) = (Scratch::new(SUMS), Scratch::new(taps * width));
                weight.read_transposed(channels.clone(), 0..taps, &mut filters, width);
                for positions in
                    pieces(piece(&(0..out.rows()), POSITIONS, task / blocks), SUMS / width)
                {
                    with_float!(out.dtype(), T => with_simd!(simd => {
                        let starts = windows.starts::<T>(positions.clone(), channels.start);
                        for (start, sums) in starts.zip(sums.chunks_exact_mut(width)) {
                            // SAFETY: the window lies inside the input, and these are its channels.
                            unsafe { filter_window(simd, start, &windows.taps, &filters, sums) };
                        }
                    }));
                    // SAFETY: each task has its own channels of its own positions.
                    unsafe { out.block(positions, channels.clone()).write(&sums, width) };
                }
            }
        },
    );
}

/// Sets each channel's sum from one window and `filters`, which has a row for each tap.
///
/// # Safety
/// As many elements as there are sums must be readable at each tap.
#[inline(always)]
unsafe fn filter_window<T: Float, S: Simd>(
    simd: S,
    start: *const T,
    taps: &[isize],
    filters: &[f32],
    sums: &mut [f32],
) {
    let width = sums.len();
    let (whole, rest) = sums.as_chunks_mut::<LANES>();
    assert_eq!(filters.len(), taps.len() * width);
    // SAFETY: the caller's promise, and the check above.
    unsafe {
        for (channel, sums) in (0..).step_by(LANES).zip(whole) {
            let mut sum = f32x16::splat(simd, 0.0);
            for (row, &tap) in taps.iter().enumerate() {
                let filter = f32::load(simd, &*filters.as_ptr().add(row * width + channel).cast());
                sum = T::load(simd, &*start.offset(tap).add(channel).cast()).mul_add(filter, sum);
            }
            sum.store_array(sums);
        }
        for (channel, sum) in (width - rest.len()..).zip(rest) {
            let term = |(row, &tap): (usize, &isize)| {
                (*start.offset(tap).add(channel)).widen() * filters[row * width + channel]
            };
            *sum = taps.iter().enumerate().map(term).sum();
        }
    }
}
