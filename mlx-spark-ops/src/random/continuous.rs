//! Continuous distributions, each an inverse transform of uniform values.

use std::f64::consts::SQRT_2;

use super::{sample_shape, unit_interval};
use crate::linalg::eigh;
use crate::prelude::*;

/// Draws uniformly from `[low, high)`. The bounds must broadcast to `shape`.
///
/// The dtype is `float32` unless another real floating type is given.
pub fn uniform(
    low: impl Into<ArrayLike>,
    high: impl Into<ArrayLike>,
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.uniform";
    let dtype = real_dtype(OP, dtype.into())?;
    let (low, high) = (cast(low, dtype)?, cast(high, dtype)?);
    sample_shape(OP, Some(shape), &[&low, &high])?;
    let range = subtract(high, &low)?;
    add(multiply(range, unit_interval(shape, dtype, key)?)?, low)
}

/// Draws from the normal distribution with mean `loc` (0 by default) and standard deviation
/// `scale` (1 by default), both of which must broadcast to `shape`.
///
/// With `complex64`, the real and imaginary parts are independent and each has half the variance.
pub fn normal(
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    loc: Option<ArrayLike>,
    scale: Option<ArrayLike>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.normal";
    let dtype = dtype.into().unwrap_or(Dtype::F32);
    // The inverse error function of a uniform value has variance 1/2.
    let (sample, spread) = if dtype == Dtype::C64 {
        let parts = erfinv(&open_interval(&[shape, &[2]].concat(), Dtype::F32, key)?)?;
        (view(&parts, dtype)?.reshape(shape)?, 1.0)
    } else {
        let wide = accumulator(real_dtype(OP, Some(dtype))?);
        let sample = erfinv(&open_interval(shape, wide, key)?)?;
        (sample.astype(dtype)?, SQRT_2)
    };
    let parameter = |value: ArrayLike| {
        let value = cast(value, dtype)?;
        sample_shape(OP, Some(shape), &[&value]).map(|_| value)
    };
    let sample = match scale {
        Some(scale) => multiply(sample, multiply(parameter(scale)?, spread)?)?,
        None => multiply(sample, spread)?,
    };
    match loc {
        Some(loc) => add(sample, parameter(loc)?),
        None => Ok(sample),
    }
}

/// Draws jointly normal vectors with the given `mean` (`[..., n]`) and covariance
/// (`[..., n, n]`, positive semi-definite). The result has shape `shape + [n]`, broadcast with
/// the leading axes of both parameters. Only `float32` is supported.
pub fn multivariate_normal(
    mean: &Array,
    cov: &Array,
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.multivariate_normal";
    let dtype = dtype.into().unwrap_or(Dtype::F32);
    ensure!(dtype == Dtype::F32, OP, "only float32 is supported, but got {dtype}");
    let (mean_batch, [n]) = check::trailing(OP, "the mean", mean)?;
    let (cov_batch, square) = check::trailing(OP, "the covariance", cov)?;
    ensure!(
        square == [n, n],
        OP,
        "a mean of length {n} needs a {n} x {n} covariance, but got shape {:?}",
        cov.shape()
    );
    let batch = common_shape(OP, [shape, mean_batch, cov_batch])?;

    // The symmetric square root exists for singular covariances too, unlike a Cholesky factor.
    let (values, vectors) = eigh(&cov.astype(dtype)?, Default::default())?;
    let roots = expand_dims(&sqrt(&abs(&values)?)?, -2)?;
    let root = matmul(&multiply(&vectors, roots)?, &matrix_transpose(&vectors)?)?;
    let standard = normal(&[&batch[..], &[1, n]].concat(), dtype, None, None, key)?;
    add(mean.astype(dtype)?, squeeze(&matmul(&standard, &root)?, -2)?)
}

/// Draws from the standard normal distribution restricted to `[lower, upper]`.
///
/// Without `shape`, the result has the bounds' common shape.
pub fn truncated_normal(
    lower: impl Into<ArrayLike>,
    upper: impl Into<ArrayLike>,
    shape: Option<&[usize]>,
    dtype: impl Into<Option<Dtype>>,
    key: Option<&Array>,
) -> Result<Array> {
    const OP: &str = "random.truncated_normal";
    let dtype = real_dtype(OP, dtype.into())?;
    let wide = accumulator(dtype);
    let (lower, upper) = (cast(lower, wide)?, cast(upper, wide)?);
    let shape = sample_shape(OP, shape, &[&lower, &upper])?;
    let mass = |bound: &Array| erf(&divide(bound, SQRT_2)?);
    let mass = uniform(mass(&lower)?, mass(&upper)?, &shape, wide, key)?;
    let sample = multiply(erfinv(&mass)?, SQRT_2)?;
    maximum(minimum(sample, upper)?, lower)?.astype(dtype)
}

/// Draws from the standard Gumbel distribution, whose cumulative function is `exp(-exp(-x))`.
pub fn gumbel(
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    key: Option<&Array>,
) -> Result<Array> {
    let dtype = real_dtype("random.gumbel", dtype.into())?;
    let exponential = negative(&log(&unit_interval(shape, dtype, key)?)?)?;
    negative(&log(&exponential)?)
}

/// Draws from the Laplace distribution centred on `loc`, whose density falls by a factor of `e`
/// over each distance `scale`.
pub fn laplace(
    shape: &[usize],
    dtype: impl Into<Option<Dtype>>,
    loc: f64,
    scale: f64,
    key: Option<&Array>,
) -> Result<Array> {
    let dtype = real_dtype("random.laplace", dtype.into())?;
    let unit = open_interval(shape, accumulator(dtype), key)?;
    let sample = multiply(sign(&unit)?, log1p(&negative(&abs(&unit)?)?)?)?;
    add(multiply(sample.astype(dtype)?, scale)?, loc)
}

/// Uniform values in `(-1, 1)`, where the inverse transforms above are finite.
fn open_interval(shape: &[usize], dtype: Dtype, key: Option<&Array>) -> Result<Array> {
    let above_minus_one = f64::from(f32::EPSILON) / 2.0 - 1.0;
    uniform(above_minus_one, 1.0, shape, dtype, key)
}

fn real_dtype(op: &'static str, dtype: Option<Dtype>) -> Result<Dtype> {
    check::floating(op, dtype.unwrap_or(Dtype::F32))
}
