//! Limiting the size of a whole set of gradients.

use mlx_spark_array::{Array, Dtype, Result, ensure};
use mlx_spark_nn::Parameters;
use mlx_spark_ops as ops;

fn wide(gradient: &Array) -> Result<Array> {
    gradient.astype(gradient.dtype().to_inexact().accumulator())
}

/// The Euclidean norm of all of `gradients` together, summed in `float32` or better.
pub fn global_norm(gradients: &[Array]) -> Result<Array> {
    let mut total = Array::constant(0, &[], Dtype::F32)?;
    for gradient in gradients {
        total += ops::sum(&ops::square(&ops::abs(&wide(gradient)?)?)?, .., false)?;
    }
    ops::sqrt(&total)
}

/// The factor, at most one, that brings gradients of this `norm` within `max_norm`.
pub fn clip_factor(norm: &Array, max_norm: f64) -> Result<Array> {
    ensure!(max_norm >= 0.0, "clip_grad_norm", "max_norm must not be negative, but is {max_norm}");
    ops::minimum(max_norm / (norm + 1e-6), 1.0)
}

/// `gradient * factor`, in the gradient's own floating-point dtype.
pub fn scale_gradient(gradient: &Array, factor: &Array) -> Result<Array> {
    ops::multiply(wide(gradient)?, factor)?.astype(gradient.dtype().to_inexact())
}

/// Scales `gradients` down, if need be, to a [`global_norm`] of `max_norm`. Returns the norm that
/// they had.
pub fn clip_grad_norm(gradients: &mut Parameters, max_norm: f64) -> Result<Array> {
    let norm = global_norm(&Vec::from_iter(gradients.values().cloned()))?;
    let factor = clip_factor(&norm, max_norm)?;
    for gradient in gradients.values_mut() {
        *gradient = scale_gradient(gradient, &factor)?;
    }
    Ok(norm)
}
