//! Products with a quantized matrix, which stays as it is stored.
//!
//! Where the codes are whole numbers and run along the depth, the activations become 16-bit
//! integers with a scale for each group, and a group's sum is exact. Otherwise slabs of the matrix
//! are widened to float32.

mod activations;
mod direct;
mod encode;
mod panels;
mod weights;

use mlx_spark_array::{Dtype, QuantFormat, Result, Tensor};

pub use self::encode::quantize;
use self::weights::Weights;
use super::matrix::{Matrix, pieces};
use super::panels::Factor;
use super::scratch::Scratch;
use super::vector::with_float;
use super::{as_rows, clear, row_major};
use crate::parallel;

/// Sets `out` to `x` times the matrix in `parts`, or times its transpose.
pub fn multiply(
    format: QuantFormat,
    transpose: bool,
    x: &Tensor,
    parts: &[Tensor],
    out: &Tensor,
) -> Result<()> {
    if x.size() == 0 {
        clear(out);
        return Ok(());
    }
    let (x, out, parts) = (as_rows(x)?, as_rows(out)?, as_matrices(parts)?);
    let weights = Weights::new(format, &parts);
    let (x, out) = (Matrix::in_batch(&x, 0), Matrix::in_batch(&out, 0));
    let whole = transpose && weights.has_whole_codes();
    // SAFETY: the output is ours.
    unsafe {
        if whole && x.rows() * direct::planes(x.dtype()) <= direct::FEW_ROWS {
            direct::multiply(x, &weights, out);
        } else if whole && x.dtype() != Dtype::F32 && cfg!(target_arch = "x86_64") {
            // NEON multiplies 16-bit integers no faster than floats.
            panels::multiply(x, &weights, out.transposed());
        } else {
            let weights =
                if transpose { Factor::rows_of(&weights) } else { Factor::columns_of(&weights) };
            let turned = x.transposed();
            super::panels::multiply(
                weights,
                Factor::cheapest(&x, &turned),
                0..x.cols(),
                out.transposed(),
            );
        }
    }
    Ok(())
}

/// Sets `out` to the values that `parts` hold. As in MLX, the product is rounded before the sum.
pub fn dequantize(format: QuantFormat, parts: &[Tensor], out: &Tensor) -> Result<()> {
    const BLOCK: usize = 4096;
    let (out, parts) = (as_rows(out)?, as_matrices(parts)?);
    let (weights, out) = (Weights::new(format, &parts), Matrix::in_batch(&out, 0));
    let width = out.cols().min(BLOCK);
    parallel::for_ranges(out.rows(), (8 * BLOCK).div_ceil(out.cols()), &|rows| {
        let mut values = Scratch::new(BLOCK);
        for rows in pieces(rows, BLOCK / width) {
            for cols in pieces(0..out.cols(), width) {
                with_float!(out.dtype(), T => weights.read_rounded::<T>(rows.clone(), cols.clone(), &mut values, width));
                // SAFETY: each task has its own rows of the output.
                unsafe { out.block(rows.clone(), cols).write(&values, width) };
            }
        }
    });
    Ok(())
}

/// The parts as row-major matrices, which is how models store them.
fn as_matrices(parts: &[Tensor]) -> Result<Vec<Tensor>> {
    parts.iter().map(|part| as_rows(&row_major(part)?)).collect()
}
