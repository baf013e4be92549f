//! Normalisation over groups, instances and batches. Layer and RMS norms are in `ops::fast`.

use mlx_spark_array::{Array, Result, ensure};
use mlx_spark_ops::{self as ops, Axes};

use super::add_bias;
use crate::precision::{widen, widened};

fn moments(x: &Array, axes: &[usize], keepdims: bool) -> Result<(Array, Array)> {
    let mean = ops::mean(x, Axes::resolved(axes), keepdims)?;
    Ok((mean, ops::var(x, Axes::resolved(axes), keepdims, 0)?))
}

fn standardize(x: &Array, (mean, variance): (Array, Array), eps: f64) -> Result<Array> {
    ops::multiply(ops::subtract(x, mean)?, ops::rsqrt(&(variance + eps))?)
}

fn affine(x: Array, weight: Option<&Array>, bias: Option<&Array>) -> Result<Array> {
    match weight {
        Some(weight) => add_bias(ops::multiply(x, weight)?, bias),
        None => add_bias(x, bias),
    }
}

/// Standardises each channel of each example of `[batch, spatial.., channels]`.
pub fn instance_norm(
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f64,
) -> Result<Array> {
    ensure!(x.ndim() >= 3, "instance_norm", "needs [batch, spatial.., channels], not {x:?}");
    let spatial = Vec::from_iter(1..x.ndim() - 1);
    affine(widened(x, |x| standardize(x, moments(x, &spatial, true)?, eps))?, weight, bias)
}

/// Standardises each group of channels of each example of `[batch, .., channels]`.
///
/// A group is a run of neighbouring channels if `pytorch_compatible`, and otherwise every
/// `num_groups`-th channel.
pub fn group_norm(
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    num_groups: usize,
    eps: f64,
    pytorch_compatible: bool,
) -> Result<Array> {
    const OP: &str = "group_norm";
    let shape = x.shape();
    ensure!(shape.len() >= 2, OP, "needs [batch, .., channels], not {x:?}");
    let (batch, channels) = (shape[0], shape[shape.len() - 1]);
    let divides = num_groups > 0 && channels.is_multiple_of(num_groups);
    ensure!(divides, OP, "cannot split {channels} channels into {num_groups} groups");
    let positions: usize = shape[1..shape.len() - 1].iter().product();
    let (grouped, within) = if pytorch_compatible {
        ([batch, positions, num_groups, channels / num_groups], [1, 3])
    } else {
        ([batch, positions, channels / num_groups, num_groups], [1, 2])
    };
    let y = widened(&x.reshape(&grouped)?, |x| standardize(x, moments(x, &within, true)?, eps))?;
    affine(y.reshape(shape)?, weight, bias)
}

/// The axes that a batch norm reduces.
fn batch_axes(x: &Array) -> Result<Vec<usize>> {
    ensure!((2..=4).contains(&x.ndim()), "batch_norm", "needs 2 to 4 dimensions, not {x:?}");
    Ok(Vec::from_iter(0..x.ndim() - 1))
}

/// The mean and variance of each channel over the batch, in `float32` or better.
pub fn batch_statistics(x: &Array) -> Result<(Array, Array)> {
    let ([wide], _) = widen("batch_norm", [x])?;
    moments(&wide, &batch_axes(x)?, false)
}

/// Moves the running mean and variance towards the [`batch_statistics`] of `x` by `momentum`. The
/// running variance is the unbiased estimate.
pub fn running_statistics(
    x: &Array,
    mean: &Array,
    variance: &Array,
    running_mean: &Array,
    running_variance: &Array,
    momentum: f64,
) -> Result<(Array, Array)> {
    let count: usize = batch_axes(x)?.iter().map(|&axis| x.shape()[axis]).product();
    ensure!(count > 1, "batch_norm", "training needs more than one value a channel, not {x:?}");
    let blend = |old: &Array, new: &Array, correction: f64| {
        let ([old, new], dtype) = widen("batch_norm", [old, &new.stop_gradient()?])?;
        (old * (1.0 - momentum) + new * (momentum * correction)).astype(dtype)
    };
    let unbiased = count as f64 / (count - 1) as f64;
    Ok((blend(running_mean, mean, 1.0)?, blend(running_variance, variance, unbiased)?))
}

/// Standardises each channel with a given mean and variance.
pub fn batch_norm(
    x: &Array,
    mean: &Array,
    variance: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f64,
) -> Result<Array> {
    batch_axes(x)?;
    let ([mean, variance], _) = widen("batch_norm", [mean, variance])?;
    affine(widened(x, |x| standardize(x, (mean, variance), eps))?, weight, bias)
}
