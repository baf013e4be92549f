//! Discrete distributions and shuffles.

use super::{bits, gumbel, next_key, sample_shape, unit_interval};
use crate::prelude::*;

/// Bounds up to this size are sampled through `float32`, which reproduces MLX's values. Beyond
/// it that route favours some integers by more than a percent, and soon skips others.
const FLOAT_ROUTE_LIMIT: i64 = 1 << 18;

/// Draws integers uniformly from `[low, high)`, as `int32` unless `dtype` says otherwise.
///
/// The bounds must broadcast to `shape`. Where `high <= low`, the result is `low`.
pub fn randint(
    low: impl Into<ArrayLike>,
    high: impl Into<ArrayLike>,
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.randint";
    let dtype = dtype.into().unwrap_or(Dtype::I32);
    ensure!(!dtype.is_inexact(), OP, "expected an integer dtype or bool, but got {dtype}");
    let wide = if dtype == Dtype::U64 { dtype } else { Dtype::I64 };
    let (low, high) = (low.into(), high.into());
    let is_small = |bound: &ArrayLike| matches!(bound, ArrayLike::Scalar(value) if value.to_f64().abs() <= FLOAT_ROUTE_LIMIT as f64);
    let known_small = is_small(&low) && is_small(&high);
    let low = cast(low, wide)?;
    let high = maximum(cast(high, wide)?, &low)?;
    sample_shape(OP, Some(shape), &[&low, &high])?;

    let key = key.cloned().map_or_else(next_key, Ok)?;
    let (start, stop) = (low.astype(Dtype::F32)?, high.astype(Dtype::F32)?);
    let real = super::uniform(&start, &stop, shape, None, Some(&key))?;
    let rounded = maximum(minimum(floor(&real)?, subtract(&stop, 1)?)?, &start)?;
    if known_small {
        return rounded.astype(dtype);
    }

    let words = view(&bits(&[shape, &[2]].concat(), Some(&key))?, Dtype::U64)?;
    let range = maximum(subtract(high, &low)?.astype(Dtype::U64)?, 1)?;
    let offset = remainder(words.reshape(shape)?, range)?;
    let exact = add(low, offset.astype(wide)?)?;
    let small = less_equal(maximum(abs(&start)?, abs(&stop)?)?, FLOAT_ROUTE_LIMIT)?;
    r#where(small, rounded.astype(wide)?, exact)?.astype(dtype)
}

/// Draws booleans that are true with probability `p`.
///
/// Without `shape`, the result has the shape of `p`.
pub fn bernoulli(
    p: impl Into<ArrayLike>,
    shape: Option<&[usize]>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.bernoulli";
    let p = to_array(p)?;
    let dtype = accumulator(check::floating(OP, p.dtype())?);
    let shape = sample_shape(OP, shape, &[&p])?;
    less(unit_interval(&shape, dtype, key)?, p)
}

/// Draws `uint32` indices along `axis`, with probabilities `softmax(logits)`.
///
/// The result has the shape of `logits` without `axis`, unless one of two things is given: a
/// `shape` to broadcast that to, or `num_samples`, which adds a last axis of independent draws.
pub fn categorical(
    logits: &Array,
    axis: isize,
    shape: Option<&[usize]>,
    num_samples: Option<usize>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.categorical";
    let axis = check::axis(OP, axis, logits.ndim())?;
    let classes = logits.shape()[axis];
    ensure!(classes > 0, OP, "axis {axis} of the logits is empty");
    let logits = logits.astype(accumulator(logits.dtype()))?;
    let mut batch = logits.shape().to_vec();
    batch.remove(axis);
    let (logits, shape) = match (shape, num_samples) {
        (Some(_), Some(_)) => bail!(Value, OP, "give at most one of shape and num_samples"),
        (Some(shape), None) => {
            check::broadcasts_to(OP, "the logits' batch", &batch, shape)?;
            (logits, shape.to_vec())
        }
        (None, Some(count)) => (expand_dims(&logits, -1)?, [&batch[..], &[count]].concat()),
        (None, None) => (logits, batch),
    };
    if logits.size() == classes && !shape.is_empty() {
        return invert_distribution(&logits.reshape(&[classes])?, &shape, key);
    }
    let axis = axis + shape.len() + 1 - logits.ndim();
    let mut noise_shape = shape;
    noise_shape.insert(axis, classes);
    let noisy = add(logits, gumbel(&noise_shape, None, key)?)?;
    argmax(&noisy, axis as isize, false)
}

/// Samples one distribution with a single uniform value a draw, rather than one for each class.
fn invert_distribution(logits: &Array, shape: &[usize], key: Option<&Array>) -> Result<Array> {
    let peak = max(logits, .., false)?;
    // Infinite logits share all the probability.
    let weights = r#where(equal(logits, &peak)?, 1.0, exp(&subtract(logits, &peak)?)?)?;
    let cumulative = cumsum(&weights, 0, false, true, None)?;
    let total = pick(&cumulative, 0, logits.size() - 1)?;
    let targets = multiply(unit_interval(shape, logits.dtype(), key)?, total)?;
    minimum(searchsorted(&cumulative, &targets, Side::Right)?, logits.size() as i64 - 1)
}

/// Shuffles the slices of `x` along `axis`.
pub fn permutation(x: &Array, axis: isize, key: Option<&Array>) -> Result<Array> {
    let length = x.shape()[check::axis("random.permutation", axis, x.ndim())?];
    take(x, &shuffled_indices(length, key)?, axis)
}

/// The `uint32` numbers below `count` in a random order.
pub fn shuffled_indices(count: usize, key: Option<&Array>) -> Result<Array> {
    argsort(&bits(&[count], key)?, 0)
}
