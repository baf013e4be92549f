//! RMS and layer normalisation.

use mlx_spark_array::{Result, Tensor};

use super::{rows, sum, vector};
use crate::memory::Scratch;
use crate::simd::vectorized;

pub(super) fn rms(
    x: &Tensor,
    weight: Option<&Tensor>,
    offset: f32,
    eps: f32,
    output: &Tensor,
) -> Result<()> {
    let mut gains = vector_or(weight, 1.0, x)?;
    if weight.is_some() && offset != 0.0 {
        gains.iter_mut().for_each(|gain| *gain += offset);
    }
    let gains = &gains[..];
    rows(x, output, 2, &|batch| {
        vectorized(
            #[inline(always)]
            || {
                for (_, row, results) in batch.lanes::<f32, f32>() {
                    let scale = inverse_deviation(row, 0.0, eps);
                    for ((result, x), gain) in results.iter_mut().zip(row).zip(gains) {
                        *result = x * scale * gain;
                    }
                }
            },
        );
        Ok(())
    })
}

pub(super) fn layer(
    x: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f32,
    output: &Tensor,
) -> Result<()> {
    let (gains, shifts) = (vector_or(weight, 1.0, x)?, vector_or(bias, 0.0, x)?);
    let (gains, shifts) = (&gains[..], &shifts[..]);
    rows(x, output, 3, &|batch| {
        vectorized(
            #[inline(always)]
            || {
                for (_, row, results) in batch.lanes::<f32, f32>() {
                    let mean = (sum(row, |x| x) / row.len() as f64) as f32;
                    let scale = inverse_deviation(row, mean, eps);
                    for (((result, x), gain), shift) in
                        results.iter_mut().zip(row).zip(gains).zip(shifts)
                    {
                        *result = ((x - mean) * scale).mul_add(*gain, *shift);
                    }
                }
            },
        );
        Ok(())
    })
}

/// `1 / sqrt(mean((row - centre)^2) + eps)`.
#[inline(always)]
fn inverse_deviation(row: &[f32], centre: f32, eps: f32) -> f32 {
    let mut squares = sum(row, |x| (x - centre) * (x - centre));
    if squares == f64::INFINITY {
        squares = wide_squares(row, centre);
    }
    (squares / row.len() as f64 + f64::from(eps)).sqrt().recip() as f32
}

/// Values above 2^64 have squares beyond `f32`, but normalise to ordinary numbers.
#[cold]
fn wide_squares(row: &[f32], centre: f32) -> f64 {
    row.iter().map(|&x| f64::from(x - centre).powi(2)).sum()
}

/// The given vector, or else one as long as a row of `x` that holds `neutral`.
fn vector_or(given: Option<&Tensor>, neutral: f32, x: &Tensor) -> Result<Scratch<f32>> {
    given.map(vector).unwrap_or_else(|| {
        let mut values = Scratch::new(x.shape()[x.ndim() - 1])?;
        values.fill(neutral);
        Ok(values)
    })
}
