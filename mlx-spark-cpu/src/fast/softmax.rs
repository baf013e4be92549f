//! Softmax, and the logarithm of its denominator.

use mlx_spark_array::{Result, Tensor, shape};

use super::{SUM_BLOCK, rows, sum};
use crate::index::out_of_range;
use crate::layout::{Nest, byte_stride};
use crate::math::exp;
use crate::number::fold;
use crate::simd::vectorized_wide;

/// The work for each element, in additions.
const COST: usize = 6;

pub(super) fn softmax(x: &Tensor, output: &Tensor) -> Result<()> {
    rows(x, output, COST, &|batch| {
        vectorized_wide(
            #[inline(always)]
            || {
                for (_, row, results) in batch.lanes::<f32, f32>() {
                    let scale = exponentiate(row, peak(row), results).recip() as f32;
                    for result in results {
                        *result *= scale;
                    }
                }
            },
        );
        Ok(())
    })
}

pub(super) fn logsumexp(x: &Tensor, output: &Tensor) -> Result<()> {
    rows(x, output, COST, &|batch| {
        let mut terms = [0.0; SUM_BLOCK];
        for (_, row, result) in batch.lanes::<f32, f32>() {
            let (shift, rest) = log_denominator(row, &mut terms);
            result[0] = (shift + rest) as f32;
        }
        Ok(())
    })
}

pub(super) fn cross_entropy(logits: &Tensor, targets: &Tensor, output: &Tensor) -> Result<()> {
    let mut nest = Nest::new(1);
    for axis in (0..targets.ndim()).rev() {
        nest.push(targets.shape()[axis], [byte_stride(targets, axis)]);
    }
    let column = [output.shape(), &[1]].concat();
    rows(logits, &output.restride(&column, &shape::row_major(&column), 0)?, COST, &|batch| {
        let mut terms = [0.0; SUM_BLOCK];
        for (index, row, loss) in batch.lanes::<f32, f32>() {
            // SAFETY: there is one `int32` target for each row.
            let target = unsafe { *targets.data::<i32>().byte_offset(nest.offset(0, index, 0)) };
            let place = if target < 0 {
                row.len().wrapping_add_signed(target as isize)
            } else {
                target as usize
            };
            let Some(&logit) = row.get(place) else {
                return Err(out_of_range(
                    "cross_entropy",
                    target.into(),
                    targets.ndim(),
                    row.len(),
                ));
            };
            let (shift, rest) = log_denominator(row, &mut terms);
            loss[0] = (shift - f64::from(logit) + rest) as f32;
        }
        Ok(())
    })
}

/// The largest element. NaN is passed over here, and then spoils the sum.
#[inline(always)]
fn peak(row: &[f32]) -> f32 {
    fold(row, f32::NEG_INFINITY, |x| x, |a, b| if b > a { b } else { a })
}

/// Writes `exp(x - shift)` for each element and gives their sum.
#[inline(always)]
fn exponentiate(row: &[f32], shift: f32, terms: &mut [f32]) -> f64 {
    const LANES: usize = 8;
    let terms = &mut terms[..row.len()];
    // A scalar tail costs as much as eight vectors, so the last vector overlaps its neighbour.
    let whole = if row.len() < LANES { row.len() } else { row.len() - row.len() % LANES };
    for (term, x) in terms[..whole].iter_mut().zip(row) {
        *term = exp(x - shift);
    }
    if whole < row.len()
        && let (Some(terms), Some(&last)) =
            (terms.last_chunk_mut::<LANES>(), row.last_chunk::<LANES>())
    {
        for i in 0..LANES {
            terms[i] = exp(last[i] - shift);
        }
    }
    sum(terms, |term| term)
}

/// Two numbers whose sum is `ln(sum(exp(row)))`. The first is the peak, if that is finite.
fn log_denominator(row: &[f32], terms: &mut [f32; SUM_BLOCK]) -> (f64, f64) {
    vectorized_wide(
        #[inline(always)]
        || {
            let shift = Some(peak(row)).filter(|peak| peak.is_finite()).unwrap_or(0.0);
            let mut total = 0.0;
            for block in row.chunks(SUM_BLOCK) {
                total += exponentiate(block, shift, terms);
            }
            (shift.into(), total.ln())
        },
    )
}
