//! Linear maps, their adapters, and dropout.

use mlx_spark_array::{Array, Result, bail, ensure, select};
use mlx_spark_ops::{self as ops, random};

use super::add_bias;
use crate::precision::widened;

/// `x @ weight.T + bias`, for a weight of shape `[outputs, inputs]`.
pub fn linear(x: &Array, weight: &Array, bias: Option<&Array>) -> Result<Array> {
    add_bias(ops::matmul(x, &ops::transpose(weight, ..)?)?, bias)
}

/// `x2 @ weight[i] @ x1 + bias[i]` for each output `i`.
pub fn bilinear(x1: &Array, x2: &Array, weight: &Array, bias: Option<&Array>) -> Result<Array> {
    let (&[outputs, second, first], [batch @ .., _]) = (weight.shape(), x1.shape()) else {
        bail!(Value, "bilinear", "cannot apply {weight:?}, which needs 3 axes, to {x1:?}");
    };
    ensure!(x2.ndim() > 0, "bilinear", "the second input must not be a scalar");
    let partial = linear(x1, &weight.reshape(&[outputs * second, first])?, None)?;
    let partial = partial.reshape(&[batch, &[outputs, second]].concat())?;
    let y = ops::matmul(&partial, &x2.expand_dims(&[x2.ndim()])?)?;
    add_bias(y.squeeze(&[y.ndim() - 1])?, bias)
}

/// Adds the low-rank term `scale * x @ a @ b` to `base`, a layer's output for `x`, in its dtype.
pub fn lora(base: &Array, x: &Array, a: &Array, b: &Array, scale: f64) -> Result<Array> {
    let change = ops::matmul(&(ops::matmul(x, a)? * scale), b)?;
    ops::add(base, change.astype(base.dtype())?)
}

/// The weight of the dense layer that equals `weight` with the adapter of [`lora`] on it.
pub fn lora_weight(weight: &Array, a: &Array, b: &Array, scale: f64) -> Result<Array> {
    let change = ops::matmul(&ops::transpose(b, ..)?, &ops::transpose(a, ..)?)?;
    widened(weight, |weight| ops::add(weight, change * scale))
}

/// Zeroes values with probability `p` and divides the rest by `1 - p`.
///
/// The `spatial_dims` axes before the last share their draws, so that whole channels are dropped.
pub fn dropout(x: &Array, p: f64, spatial_dims: usize) -> Result<Array> {
    const OP: &str = "dropout";
    ensure!((0.0..1.0).contains(&p), OP, "p is {p}, not in [0, 1)");
    let rank = x.ndim();
    ensure!(
        spatial_dims == 0 || matches!(rank.checked_sub(spatial_dims), Some(1 | 2)),
        OP,
        "needs an optional batch axis, {spatial_dims} spatial axes and channels, not {x:?}"
    );
    if p == 0.0 {
        return Ok(x.clone());
    }
    let mut shape = x.shape().to_vec();
    shape.iter_mut().rev().skip(1).take(spatial_dims).for_each(|size| *size = 1);
    let kept = random::bernoulli(1.0 - p, Some(&shape), None)?;
    widened(x, |x| select(&kept, x * (1.0 - p).recip(), 0))
}
