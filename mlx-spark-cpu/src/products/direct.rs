//! Products of a few rows with a matrix that is read once, as it is stored.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

use super::matrix::{Matrix, piece, pieces};
use super::scratch::Scratch;
use super::vector::{Float, LANES, prefetch, sum_each, with_float, with_simd};
use crate::parallel;

/// The most rows for which this is faster than panels.
pub const FEW_ROWS: usize = 12;
/// How far ahead of a stream of weights to prefetch, in bytes.
pub const AHEAD: usize = 1024;

/// Sets `out[i][j]` to the product of row `i` of `x` and row `j` of `matrix`, whose rows or columns
/// must be dense.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply(x: Matrix, matrix: Matrix, out: Matrix) {
    let (count, depth) = (x.rows(), x.cols());
    let mut rows = Scratch::new(count * depth);
    x.read_all(&mut rows, depth);
    let by_columns = matrix.is_column_major();
    let step = task_rows(matrix.rows(), depth * matrix.dtype().size());
    let step = if by_columns { column_run(step, matrix.rows(), count) } else { step };
    let product = |chosen: Range<usize>, sums: &mut [f32]| {
        if by_columns {
            sums.fill(0.0);
            add_multiples(&rows, matrix.with_rows(chosen).transposed(), sums);
        } else {
            dots(&rows, matrix.with_rows(chosen), sums);
        }
    };
    // SAFETY: the caller's promise.
    unsafe { for_each_run(out, step, &product) };
}

/// How many of `rows` weight rows a task takes: enough to stream, and few enough that the threads
/// finish together.
pub fn task_rows(rows: usize, row_bytes: usize) -> usize {
    let bytes = (rows * row_bytes / (16 * parallel::threads())).clamp(32 << 10, 512 << 10);
    (bytes / row_bytes).max(1).next_multiple_of(12)
}

/// Widens a task over columns to runs that are long enough to stream, while its sums stay cached.
fn column_run(least: usize, columns: usize, count: usize) -> usize {
    let share = columns.div_ceil(parallel::threads());
    let run = share.div_ceil(share.div_ceil(4096 / count));
    run.max(least.min(4096)).max(64).next_multiple_of(LANES)
}

/// Fills `out` from `product`, which gives all the rows of a run of `step` columns.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn for_each_run(
    out: Matrix,
    step: usize,
    product: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) {
    parallel::share(out.cols().div_ceil(step), &|tasks| {
        let mut sums = Scratch::new(out.rows() * step.min(out.cols()));
        for task in tasks {
            let chosen = piece(&(0..out.cols()), step, task);
            let sums = &mut sums[..out.rows() * chosen.len()];
            product(chosen.clone(), sums);
            // SAFETY: each task has its own columns.
            unsafe { out.with_cols(chosen.clone()).write(sums, chosen.len()) };
        }
    });
}

/// Sets `out[i][j]` to the product of row `i` of `x` and the dense row `j` of `matrix`. Both `x`
/// and `out` are row-major.
pub fn dots(x: &[f32], matrix: Matrix, out: &mut [f32]) {
    let (depth, len) = (matrix.cols(), matrix.rows());
    for (x, out) in x.chunks(4 * depth).zip(out.chunks_mut(4 * len)) {
        with_float!(matrix.dtype(), T => match x.len() / depth {
            1 => with_simd!(simd => dots_of::<T, _, 1, 4>(simd, x, matrix, out)),
            2 => with_simd!(simd => dots_of::<T, _, 2, 4>(simd, x, matrix, out)),
            3 => with_simd!(simd => dots_of::<T, _, 3, 3>(simd, x, matrix, out)),
            _ => with_simd!(simd => dots_of::<T, _, 4, 3>(simd, x, matrix, out)),
        });
    }
}

/// [`dots`] for `ROWS` rows of `x`. The matrix is read as `STREAMS` distant runs of rows, so that
/// each is one long stream for the memory system.
#[inline(always)]
fn dots_of<T: Float, S: Simd, const ROWS: usize, const STREAMS: usize>(
    simd: S,
    x: &[f32],
    matrix: Matrix,
    out: &mut [f32],
) {
    let (depth, len, row_at) = (matrix.cols(), matrix.rows(), matrix.dense_rows::<T>());
    let (run, whole) = (len.div_ceil(STREAMS), depth - depth % LANES);
    let x: [&[f32]; ROWS] = std::array::from_fn(|row| &x[row * depth..][..depth]);
    for first in 0..run {
        // Streams that run off the end repeat the last row.
        let chosen: [usize; STREAMS] = std::array::from_fn(|i| (first + i * run).min(len - 1));
        let weights = chosen.map(row_at);
        let mut sums = [[f32x8::splat(simd, 0.0); 4]; ROWS];
        for k in (0..whole).step_by(LANES) {
            let mut halves = [[f32x8::splat(simd, 0.0); STREAMS]; 2];
            for (stream, weights) in weights.iter().enumerate() {
                prefetch(weights.as_ptr().wrapping_add(k).wrapping_byte_add(AHEAD));
                // SAFETY: `k + LANES` is at most `depth`, the length of every row.
                let values = unsafe { &*weights.as_ptr().add(k).cast() };
                (halves[0][stream], halves[1][stream]) = T::load(simd, values).split();
            }
            for (half, weights) in halves.into_iter().enumerate() {
                for (sums, x) in sums.iter_mut().zip(x) {
                    // SAFETY: as above.
                    let x = f32x8::load_array_ref(simd, unsafe {
                        &*x.as_ptr().add(k + 8 * half).cast()
                    });
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = weights.mul_add(x, *sum);
                    }
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            let sums = sum_each(sums);
            for stream in 0..STREAMS {
                out[row * len + chosen[stream]] =
                    sums[stream] + short_dot(&x[row][whole..], &weights[stream][whole..]);
            }
        }
    }
}

#[inline(always)]
fn short_dot<T: Float>(x: &[f32], weights: &[T]) -> f32 {
    x.iter().zip(weights).fold(0.0, |sum, (x, weight)| sum + x * weight.widen())
}

/// Adds `x[i][k]` times the dense row `k` of `matrix` to row `i` of `out`, for every `i` and `k`.
/// Both `x` and `out` are row-major.
pub fn add_multiples(x: &[f32], matrix: Matrix, out: &mut [f32]) {
    with_float!(matrix.dtype(), T => with_simd!(simd => for rows in pieces(0..matrix.rows(), 4) {
        if rows.len() == 4 {
            add_rows::<T, _, 4>(simd, x, matrix, rows.start, out);
        } else {
            for row in rows {
                add_rows::<T, _, 1>(simd, x, matrix, row, out);
            }
        }
    }));
}

/// [`add_multiples`] for `ROWS` rows of the matrix from `first`.
#[inline(always)]
fn add_rows<T: Float, S: Simd, const ROWS: usize>(
    simd: S,
    x: &[f32],
    matrix: Matrix,
    first: usize,
    out: &mut [f32],
) {
    let (depth, len, row_at) = (matrix.rows(), matrix.cols(), matrix.dense_rows::<T>());
    let rows: [&[T]; ROWS] = std::array::from_fn(|row| row_at(first + row));
    let ahead = matrix.strides()[0] * ROWS as isize;
    for (x, out) in x.chunks_exact(depth).zip(out.chunks_exact_mut(len)) {
        let factors: [f32; ROWS] = std::array::from_fn(|row| x[first + row]);
        let (whole, rest) = out.as_chunks_mut::<LANES>();
        for (index, out) in whole.iter_mut().enumerate() {
            let mut sum = f32x16::splat(simd, 0.0);
            for (row, factor) in rows.iter().zip(factors) {
                let at = row.as_ptr().wrapping_add(index * LANES);
                prefetch(at.wrapping_offset(ahead));
                // SAFETY: each row is as long as `out`.
                sum = T::load(simd, unsafe { &*at.cast() }).mul_add(factor, sum);
            }
            (sum + f32::load(simd, out)).store_array(out);
        }
        for (col, out) in (len - rest.len()..).zip(rest) {
            *out += short_dot(&factors, &rows.map(|row| row[col]));
        }
    }
}
