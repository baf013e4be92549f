//! Symmetric window functions for signal processing, in `float32`.

use std::f64::consts::PI;

use crate::prelude::*;

/// `m` points from -1 to 1, or a single 0.
fn positions(m: usize) -> Result<Array> {
    if m == 1 { zeros(&[1], None) } else { linspace(-1.0, 1.0, m, true, None) }
}

fn cosine_sum(m: usize, weights: &[f64]) -> Result<Array> {
    if m == 1 {
        // The weights sum to 1 only before rounding.
        return ones(&[1], None);
    }
    let x = positions(m)?;
    weights.iter().enumerate().try_fold(zeros(&[], None)?, |total, (k, &weight)| {
        add(total, multiply(cos(&multiply(&x, PI * k as f64)?)?, weight)?)
    })
}

/// The Hann window of `m` points: one period of a raised cosine that ends at zero.
pub fn hanning(m: usize) -> Result<Array> {
    cosine_sum(m, &[0.5, 0.5])
}

/// The Hamming window of `m` points: one period of a raised cosine that ends at 0.08.
pub fn hamming(m: usize) -> Result<Array> {
    cosine_sum(m, &[0.54, 0.46])
}

/// The Blackman window of `m` points, a sum of three cosines with weights 0.42, 0.5 and 0.08.
pub fn blackman(m: usize) -> Result<Array> {
    cosine_sum(m, &[0.42, 0.5, 0.08])
}

/// The Bartlett window of `m` points: a triangle that ends at zero.
pub fn bartlett(m: usize) -> Result<Array> {
    subtract(1.0, abs(&positions(m)?)?)
}
