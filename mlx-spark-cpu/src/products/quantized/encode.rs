//! Affine quantization, to the bit as its definition in `mlx-spark-ops` gives it.

use mlx_spark_array::{QuantFormat, Result, Tensor};

use crate::parallel::{self, Shared};
use crate::products::matrix::{Matrix, pieces};
use crate::products::reshaped;
use crate::products::scratch::Scratch;
use crate::simd::vectorized;

/// The groups that are widened together.
const BATCH: usize = 32;
/// Keeps the scale of a constant group away from zero.
const SMALLEST_SCALE: f32 = 1e-7;

/// Sets `parts` to the codes, scales and biases of `values`.
pub fn quantize(format: QuantFormat, values: &Tensor, parts: &[Tensor]) -> Result<()> {
    let (size, groups) = (format.group_size, parts[1].size());
    let values = reshaped(values, &[groups, size])?;
    let (scales, biases) = (reshaped(&parts[1], &[1, groups])?, reshaped(&parts[2], &[1, groups])?);
    let [values, scales, biases] =
        [&values, &scales, &biases].map(|part| Matrix::in_batch(part, 0));
    let (codes, group_bytes) = (Shared::new(parts[0].data::<u8>()), size * format.bits / 8);
    parallel::for_ranges(groups, 4 * BATCH, &|groups| {
        let mut widened = Scratch::new(BATCH * size);
        for batch in pieces(groups, BATCH) {
            values.with_rows(batch.clone()).read_all(&mut widened, size);
            // SAFETY: each task has its own groups of the outputs.
            let codes =
                unsafe { codes.slice(batch.start * group_bytes, batch.len() * group_bytes) };
            let mut grids = [[0.0; BATCH]; 2];
            for (index, (group, codes)) in
                widened.chunks_exact(size).zip(codes.chunks_exact_mut(group_bytes)).enumerate()
            {
                (grids[0][index], grids[1][index]) = vectorized(
                    #[inline(always)]
                    || encode(group, format.bits, codes),
                );
            }
            for (part, grid) in [scales, biases].into_iter().zip(&grids) {
                // SAFETY: as above.
                unsafe { part.with_cols(batch.clone()).write(grid, BATCH) };
            }
        }
    });
    Ok(())
}

/// Packs the codes of one group into `out`, and returns its scale and bias.
#[inline(always)]
fn encode(group: &[f32], bits: usize, out: &mut [u8]) -> (f32, f32) {
    let top = ((1 << bits) - 1) as f32;
    let (scale, bias) = grid(group, top);
    for (values, out) in group.as_chunks::<8>().0.iter().zip(out.chunks_exact_mut(bits)) {
        let mut word = 0;
        for (index, value) in values.iter().enumerate() {
            let code = ((value - bias) / scale).round_ties_even().max(0.0).min(top);
            // SAFETY: the code is between 0 and 255, since `max` turns a NaN into 0.
            word |= (unsafe { code.to_int_unchecked::<i32>() } as u64) << (index * bits);
        }
        out.iter_mut().zip(word.to_le_bytes()).for_each(|(out, byte)| *out = byte);
    }
    (scale, bias)
}

/// The scale and bias that put code 0 at the end of larger magnitude, and zero on the grid.
#[inline(always)]
fn grid(group: &[f32], top: f32) -> (f32, f32) {
    // Integers that are ordered as the floats are, with NaNs at the ends, and so vectorise.
    let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for value in group {
        let rank = ordered(value.to_bits() as i32);
        (low, high) = (low.min(rank), high.max(rank));
    }
    let [low, high] = [low, high].map(|rank| f32::from_bits(ordered(rank) as u32));
    if low.is_nan() || high.is_nan() {
        return (f32::NAN, f32::NAN);
    }
    let step = ((high - low) / top).max(SMALLEST_SCALE);
    let (anchor, step) = if low.abs() > high.abs() { (low, step) } else { (high, -step) };
    let steps_to_zero = (anchor / step).round_ties_even();
    if steps_to_zero == 0.0 { (step, 0.0) } else { (anchor / steps_to_zero, anchor) }
}
