//! Batched matrix products.

use mlx_spark_array::{Complex32, Dtype, Tensor};

use super::direct::{self, FEW_ROWS};
use super::in_place::{self, Floats};
use super::matrix::{Matrix, piece};
use super::panels::{self, Factor, TASK_WORK};
use super::vector::LANES;
use crate::parallel;

/// Sets `out` to `a` times `b`, whose batch axes are broadcast.
pub fn run(a: &Tensor, b: &Tensor, out: &Tensor) {
    let batch_axes = out.ndim() - 2;
    let (depth, cols) = (b.shape()[batch_axes], b.shape()[batch_axes + 1]);
    let rows = out.size() / cols;
    if depth == 0 {
        return super::clear(out);
    }
    // A batch that shares its right factor, as a layer's inputs do, is one tall product.
    let shared = (0..batch_axes).all(|axis| b.shape()[axis] == 1 || b.strides()[axis] == 0);
    if shared && let Some((a, out)) = a.reshape(&[rows, depth]).zip(out.reshape(&[rows, cols])) {
        // SAFETY: the output is ours.
        return unsafe {
            multiply(Matrix::in_batch(&a, 0), Matrix::in_batch(b, 0), Matrix::in_batch(&out, 0))
        };
    }
    let count = rows / out.shape()[batch_axes];
    let each = |indices: std::ops::Range<usize>| {
        if out.dtype() == Dtype::F32 && in_place::is_tiny(rows / count, cols, depth) {
            // SAFETY: each task has its own matrices of the output.
            return unsafe { in_place::multiply_tiny([a, b, out], indices) };
        }
        for index in indices {
            let [a, b, out] = [a, b, out].map(|tensor| Matrix::in_batch(tensor, index));
            // SAFETY: each index has its own matrix of the output.
            unsafe { multiply(a, b, out) };
        }
    };
    let work = (out.size() / count).saturating_mul(depth);
    if work > 16 * TASK_WORK && count < 4 * parallel::threads() {
        each(0..count);
    } else {
        // Setting up a product costs about as much as this many multiply-adds.
        const SET_UP: usize = 4096;
        parallel::for_ranges(count, TASK_WORK.div_ceil(work.saturating_add(SET_UP)), &each);
    }
}

/// Sets `out` to `a` times `b`. No size is zero.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
pub unsafe fn multiply(a: Matrix, b: Matrix, out: Matrix) {
    // SAFETY: the caller's promise, which `split_depth` repeats for each part; `T` is the dtype.
    unsafe {
        match out.dtype() {
            Dtype::F64 => with_gemm::<f64>(a, b, out, 1.0),
            Dtype::C64 => with_gemm::<Complex32>(a, b, out, Complex32::ONE),
            _ => panels::split_depth(a.cols(), out, &|depth, out| {
                multiply_rows(a.with_cols(depth.clone()), b.transposed().with_cols(depth), out);
            }),
        }
    }
}

/// Sets `out[i][j]` to the product of row `i` of `a` and row `j` of `b`.
///
/// # Safety
/// As for [`Matrix::write`] on `out`.
unsafe fn multiply_rows(a: Matrix, b: Matrix, out: Matrix) {
    let (few, many, target) =
        if a.rows() <= b.rows() { (a, b, out) } else { (b, a, out.transposed()) };
    let (count, depth) = (few.rows(), few.cols());
    // The direct kernels gain only where they fill their vectors, or where panels would be empty.
    let streams = if many.is_column_major() {
        many.strides()[0] == 1 && (count == 1 || many.rows() >= LANES * count)
    } else {
        many.has_dense_rows() && depth >= LANES * count
    };
    let turned = [a.transposed(), b.transposed()];
    let (left, right) = (Factor::cheapest(&a, &turned[0]), Factor::cheapest(&b, &turned[1]));
    // SAFETY: the caller's promise. Outputs have dense rows, and are float32 if the factors are.
    unsafe {
        if streams && count <= FEW_ROWS {
            direct::multiply(few, many, target);
        } else if let Some(a) = Floats::new(a).filter(|_| in_place::suits(b.rows(), depth)) {
            in_place::multiply(&a, right, 0..depth, out);
        } else {
            panels::multiply_either_way(left, right, 0..depth, out);
        }
    }
}

/// [`multiply`] by the `gemm` crate, on our threads.
///
/// # Safety
/// As for [`multiply`], and `T` must be the element type.
unsafe fn with_gemm<T: Copy + Sync + 'static>(a: Matrix, b: Matrix, out: Matrix, one: T) {
    /// The side of a task's square of the result. It is fixed, so that the sums are too.
    const SIDE: usize = 192;
    let across = out.cols().div_ceil(SIDE);
    parallel::for_each(out.rows().div_ceil(SIDE) * across, &|task| {
        let rows = piece(&(0..out.rows()), SIDE, task / across);
        let cols = piece(&(0..out.cols()), SIDE, task % across);
        let (a, b, out) =
            (a.with_rows(rows.clone()), b.with_cols(cols.clone()), out.block(rows, cols));
        let [[a_down, a_across], [b_down, b_across], [down, across]] =
            [a, b, out].map(|m| m.strides());
        // SAFETY: the views have these shapes and strides, and each task has its own square.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                out.rows(), out.cols(), a.cols(),
                out.address(0, 0).cast(), across, down, false,
                a.address(0, 0).cast(), a_across, a_down,
                b.address(0, 0).cast(), b_across, b_down,
                one, one, false, false, false, gemm::Parallelism::None,
            );
        };
    });
}
