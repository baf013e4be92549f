//! Convolution, as a product whose matrix of input patches is gathered a slab at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use mlx_spark_array::{Conv, ConvAxis, Dtype, Result, Tensor};

use super::matrix::{Blocks, Matrix, piece};
use super::panels::{self, Factor, TASK_WORK};
use super::scratch::Scratch;
use super::vector::{Float, LANES, with_float, with_simd};
use crate::parallel;

/// Sets `out` to the cross-correlation of `input` with `weight`.
pub fn run(conv: &Conv, input: &Tensor, weight: &Tensor, out: &Tensor) -> Result<()> {
    if input.size() == 0 {
        super::clear(out);
        return Ok(());
    }
    let geometry = Geometry::new(conv, input, weight, out);
    let (input, out) = (super::as_rows(&super::row_major(input)?)?, super::as_rows(out)?);
    let filters = weight.shape()[0];
    let weight = super::reshaped(weight, &[filters, weight.size() / filters])?;
    let [input, weight, out] = [&input, &weight, &out].map(|tensor| Matrix::in_batch(tensor, 0));
    if conv.groups == input.cols()
        && conv.groups == filters
        && filters >= 4
        && out.dtype() != Dtype::F64
    {
        // SAFETY: the output is ours.
        unsafe { depthwise(&geometry, input, weight, out) };
        return Ok(());
    }
    let group = |group: usize| {
        let share = |len: usize| piece(&(0..len), len / conv.groups, group);
        let patches = Patches { geometry: &geometry, input: input.with_cols(share(input.cols())) };
        // SAFETY: each group has its own channels of the output.
        unsafe {
            patches.multiply(weight.with_rows(share(filters)), out.with_cols(share(filters)))
        };
    };
    if conv.groups < 4 * parallel::threads() {
        (0..conv.groups).for_each(group);
    } else {
        parallel::for_each(conv.groups, &group);
    }
    Ok(())
}

/// One spatial axis with its sizes.
#[derive(Clone, Copy)]
struct Axis {
    settings: ConvAxis,
    size: usize,
    taps: usize,
    positions: usize,
}

impl Axis {
    /// What stands in for the axes that a convolution lacks.
    const ABSENT: Self = Self {
        settings: ConvAxis { stride: 1, padding: (0, 0), kernel_dilation: 1, input_dilation: 1 },
        size: 1,
        taps: 1,
        positions: 1,
    };

    /// The place in the input that `tap` reads at `position`, unless it reads a zero.
    #[inline]
    fn source(&self, position: usize, tap: usize) -> Option<usize> {
        let ConvAxis { stride, padding, kernel_dilation, input_dilation } = self.settings;
        let dilated = (position * stride + tap * kernel_dilation).checked_add_signed(-padding.0)?;
        let place = match input_dilation {
            1 => dilated,
            _ => dilated.is_multiple_of(input_dilation).then(|| dilated / input_dilation)?,
        };
        (place < self.size).then_some(place)
    }
}

/// Which pixel each tap reads. Pixels, positions and taps are all numbered in row-major order, the
/// first two across the batch.
struct Geometry {
    axes: [Axis; 3],
    positions: usize,
}

/// A place along the batch and each spatial axis.
type Place = [usize; 4];

impl Geometry {
    fn new(conv: &Conv, input: &Tensor, weight: &Tensor, out: &Tensor) -> Self {
        let mut axes = [Axis::ABSENT; 3];
        for (index, &settings) in conv.axes.iter().enumerate() {
            let [size, taps, positions] =
                [input, weight, out].map(|tensor| tensor.shape()[index + 1]);
            axes[3 - conv.axes.len() + index] = Axis { settings, size, taps, positions };
        }
        Self { axes, positions: out.size() / weight.shape()[0] }
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps).product()
    }

    fn each_position(&self, range: Range<usize>) -> Places {
        Places::new(range, self.axes.map(|axis| axis.positions))
    }

    fn each_tap(&self, range: Range<usize>) -> Places {
        Places::new(range, self.axes.map(|axis| axis.taps))
    }

    #[inline(always)]
    fn pixel(&self, position: Place, tap: Place) -> Option<usize> {
        let mut pixel = position[0];
        for (index, axis) in self.axes.iter().enumerate() {
            pixel = pixel * axis.size + axis.source(position[index + 1], tap[index + 1])?;
        }
        Some(pixel)
    }
}

/// Consecutive places, counted without dividing.
#[derive(Clone)]
struct Places {
    next: Place,
    sizes: [usize; 3],
    left: usize,
}

impl Places {
    fn new(range: Range<usize>, sizes: [usize; 3]) -> Self {
        let mut next = [range.start, 0, 0, 0];
        for axis in (0..3).rev() {
            (next[0], next[axis + 1]) = (next[0] / sizes[axis], next[0] % sizes[axis]);
        }
        Self { next, sizes, left: range.len() }
    }
}

impl Iterator for Places {
    type Item = Place;

    #[inline(always)]
    fn next(&mut self) -> Option<Place> {
        self.left = self.left.checked_sub(1)?;
        let place = self.next;
        self.next[3] += 1;
        for axis in (0..3).rev() {
            if self.next[axis + 1] == self.sizes[axis] {
                self.next[axis + 1] = 0;
                self.next[axis] += 1;
            }
        }
        Some(place)
    }
}

/// The matrix with a row for each position, holding the channels under each of its taps.
struct Patches<'a> {
    geometry: &'a Geometry,
    /// A dense row of channels for each pixel.
    input: Matrix<'a>,
}

impl Patches<'_> {
    /// Sets `out[i][j]` to the product of patch `i` and row `j` of `weight`.
    ///
    /// # Safety
    /// As for [`Matrix::write`] on `out`.
    unsafe fn multiply(&self, weight: Matrix, out: Matrix) {
        if out.dtype() == Dtype::F64 {
            // SAFETY: the caller's promise.
            return unsafe { self.multiply_doubles(weight, out) };
        }
        let turned = weight.transposed();
        let (patches, filters) = (Factor::rows_of(self), Factor::cheapest(&weight, &turned));
        // SAFETY: the caller's promise, which `split_depth` repeats for each part.
        unsafe {
            panels::split_depth(weight.cols(), out, &|depth, out| {
                panels::multiply_either_way(patches, filters, depth, out);
            });
        }
    }

    /// # Safety
    /// As for [`Patches::multiply`].
    unsafe fn multiply_doubles(&self, weight: Matrix, out: Matrix) {
        let ([positions, depth], channels) = (self.shape(), self.input.cols());
        let step = (TASK_WORK / depth).clamp(1, 128);
        parallel::for_each(positions.div_ceil(step), &|task| {
            let rows = piece(&(0..positions), step, task);
            let mut patches = Scratch::filled(rows.len() * depth, 0f64);
            let mut slots = patches.chunks_exact_mut(channels);
            for position in self.geometry.each_position(rows.clone()) {
                for (tap, slot) in self.geometry.each_tap(0..self.geometry.taps()).zip(&mut slots) {
                    if let Some(pixel) = self.geometry.pixel(position, tap) {
                        slot.copy_from_slice(self.input.dense_rows()(pixel));
                    }
                }
            }
            let patches = Matrix::from_slice(&mut patches, [rows.len(), depth]);
            // SAFETY: each task has its own rows.
            unsafe { super::matmul::multiply(patches, weight.transposed(), out.with_rows(rows)) };
        });
    }

    #[inline(always)]
    fn gather<T: Float, S: Simd>(
        &self,
        simd: S,
        rows: Range<usize>,
        cols: Range<usize>,
        out: &mut [f32],
        stride: usize,
    ) {
        let (channels, pixel_at) = (self.input.cols(), self.input.dense_rows::<T>());
        let positions = self.geometry.each_position(rows);
        let taps = cols.start / channels..cols.end.div_ceil(channels);
        for (index, tap) in taps.clone().zip(self.geometry.each_tap(taps)) {
            let first = index * channels;
            let (start, end) = (cols.start.max(first), cols.end.min(first + channels));
            for (row, position) in positions.clone().enumerate() {
                let out = &mut out[row * stride + start - cols.start..][..end - start];
                match self.geometry.pixel(position, tap) {
                    Some(pixel) => {
                        T::widen_all(simd, &pixel_at(pixel)[start - first..end - first], out)
                    }
                    None => out.fill(0.0),
                }
            }
        }
    }
}

impl Blocks for Patches<'_> {
    fn shape(&self) -> [usize; 2] {
        [self.geometry.positions, self.geometry.taps() * self.input.cols()]
    }

    fn read(&self, rows: Range<usize>, cols: Range<usize>, out: &mut [f32], stride: usize) {
        with_float!(self.input.dtype(), T => with_simd!(simd => self.gather::<T, _>(simd, rows, cols, out, stride)));
    }
}

/// A convolution in which each channel has one filter of its own, so vectors run along the channels.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
unsafe fn depthwise(geometry: &Geometry, input: Matrix, weight: Matrix, out: Matrix) {
    const CHANNELS: usize = 512;
    const POSITIONS: usize = 128;
    let (blocks, taps) = (out.cols().div_ceil(CHANNELS), geometry.taps());
    let work = out.cols().min(CHANNELS) * (out.rows().min(POSITIONS) + 4) * taps;
    parallel::for_ranges(
        blocks * out.rows().div_ceil(POSITIONS),
        TASK_WORK.div_ceil(4 * work),
        &|tasks| {
            for task in tasks {
                let channels = piece(&(0..out.cols()), CHANNELS, task % blocks);
                let positions = piece(&(0..out.rows()), POSITIONS, task / blocks);
                let (input, width) = (input.with_cols(channels.clone()), channels.len());
                let mut buffer = Scratch::new((taps + 1) * width);
                let (sums, filters) = buffer.split_at_mut(width);
                weight.with_rows(channels.clone()).transposed().read_all(filters, width);
                for (row, position) in positions.clone().zip(geometry.each_position(positions)) {
                    sums.fill(0.0);
                    with_float!(input.dtype(), T => with_simd!(simd => {
                        for (tap, filter) in geometry.each_tap(0..taps).zip(filters.chunks_exact(width)) {
                            if let Some(pixel) = geometry.pixel(position, tap) {
                                add_products::<T, _>(simd, input.dense_rows()(pixel), filter, sums);
                            }
                        }
                    }));
                    // SAFETY: each task has its own channels of its own positions.
                    unsafe { out.block(row..row + 1, channels.clone()).write(sums, width) };
                }
            }
        },
    );
}

#[inline(always)]
fn add_products<T: Float, S: Simd>(simd: S, values: &[T], factors: &[f32], sums: &mut [f32]) {
    let ((values, last_values), (factors, last_factors)) =
        (values.as_chunks::<LANES>(), factors.as_chunks());
    let (sums, last_sums) = sums.as_chunks_mut();
    for ((sums, values), factors) in sums.iter_mut().zip(values).zip(factors) {
        T::load(simd, values)
            .mul_add(f32::load(simd, factors), f32::load(simd, sums))
            .store_array(sums);
    }
    for ((sum, value), factor) in last_sums.iter_mut().zip(last_values).zip(last_factors) {
        *sum += value.widen() * factor;
    }
}
