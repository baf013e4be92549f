//! Activation functions. Half-precision inputs are computed in `float32` and rounded once.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use mlx_spark_array::{Array, Dtype, Result, ensure, select};
use mlx_spark_ops as ops;

use crate::precision::{widen, widened};

/// The logistic function, `1 / (1 + exp(-x))`.
pub fn sigmoid(x: &Array) -> Result<Array> {
    ops::sigmoid(x)
}

/// The hyperbolic tangent.
pub fn tanh(x: &Array) -> Result<Array> {
    ops::tanh(x)
}

/// `max(x, 0)`.
pub fn relu(x: &Array) -> Result<Array> {
    // Unlike a maximum, this has a gradient of exactly zero at zero, and it still passes NaN on.
    select(&ops::less_equal(x, 0)?, 0, x)
}

/// `max(x, 0)` squared.
pub fn relu2(x: &Array) -> Result<Array> {
    ops::square(&relu(x)?)
}

/// `x` limited to `[0, 6]`.
pub fn relu6(x: &Array) -> Result<Array> {
    ops::minimum(relu(x)?, 6.0)
}

/// `x` where it is positive, and `negative_slope * x` elsewhere.
pub fn leaky_relu(x: &Array, negative_slope: f64) -> Result<Array> {
    widened(x, |x| select(&ops::less(x, 0)?, x * negative_slope, x))
}

/// `x` where it is positive, and `alpha * x` elsewhere, for slopes `alpha` that broadcast to it.
pub fn prelu(x: &Array, alpha: &Array) -> Result<Array> {
    let ([x, alpha], dtype) = widen("prelu", [x, alpha])?;
    select(&ops::greater(&x, 0)?, &x, &x * alpha)?.astype(dtype)
}

/// `x` where it is positive, and `alpha * (exp(x / width) - 1)` elsewhere.
fn exponential_unit(x: &Array, alpha: f64, width: f64) -> Result<Array> {
    let positive = ops::greater(x, 0)?;
    // The branch not taken must not overflow, or its gradient would be NaN.
    let tail = ops::expm1(&(select(&positive, 0, x)? / width))?;
    select(&positive, x, tail * alpha)
}

/// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
pub fn elu(x: &Array, alpha: f64) -> Result<Array> {
    widened(x, |x| exponential_unit(x, alpha, 1.0))
}

/// `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
pub fn celu(x: &Array, alpha: f64) -> Result<Array> {
    ensure!(alpha != 0.0, "celu", "alpha must not be zero");
    widened(x, |x| exponential_unit(x, alpha, alpha))
}

/// The self-normalising unit, about `1.0507 * elu(x, 1.67326)`.
pub fn selu(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(exponential_unit(x, 1.673_263_242_354_377, 1.0)? * 1.050_700_987_355_480_5))
}

/// `x * sigmoid(x)`, also called swish.
pub fn silu(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x * ops::sigmoid(x)?))
}

/// `x` times the standard normal distribution function at `x`.
pub fn gelu(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x * 0.5 * (ops::erf(&(x * FRAC_1_SQRT_2))? + 1.0)))
}

/// The approximation of `gelu` by a hyperbolic tangent, within 0.0005.
pub fn gelu_approx(x: &Array) -> Result<Array> {
    // `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which loses no digits in the negative tail.
    widened(x, |x| Ok(x * ops::sigmoid(&((x + x * x * x * 0.044715) * (2.0 * FRAC_2_PI.sqrt())))?))
}

/// The approximation `x * sigmoid(1.702 x)` of `gelu`, within 0.021.
pub fn gelu_fast_approx(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x * ops::sigmoid(&(x * 1.702))?))
}

/// `log(1 + exp(x))`, without overflow.
pub fn softplus(x: &Array) -> Result<Array> {
    ops::logaddexp(x, 0.0)
}

/// `log(sigmoid(x))`, without underflow.
pub fn log_sigmoid(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(-softplus(&-x)?))
}

/// `x * tanh(softplus(x))`.
pub fn mish(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x * ops::tanh(&softplus(x)?)?))
}

/// `x / (1 + |x|)`.
pub fn softsign(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x / (ops::abs(x)? + 1.0)))
}

/// `x` moved towards zero by `lambd`, and zero where it is nearer than that.
pub fn softshrink(x: &Array, lambd: f64) -> Result<Array> {
    widened(x, |x| select(&ops::less_equal(ops::abs(x)?, lambd)?, 0, x - ops::sign(x)? * lambd))
}

/// Zero where `|x|` is at most `lambd`, and `x` elsewhere.
pub fn hard_shrink(x: &Array, lambd: f64) -> Result<Array> {
    select(&ops::less_equal(ops::abs(x)?, lambd)?, 0, x)
}

/// `x` limited to `[min_val, max_val]`.
pub fn hard_tanh(x: &Array, min_val: f64, max_val: f64) -> Result<Array> {
    ops::minimum(ops::maximum(x, min_val)?, max_val)
}

/// `x * relu6(x + 3) / 6`.
pub fn hardswish(x: &Array) -> Result<Array> {
    widened(x, |x| Ok(x * relu6(&(x + 3.0))? / 6.0))
}

/// One where `x` is at least `threshold` and zero elsewhere, as `int32`.
pub fn step(x: &Array, threshold: f64) -> Result<Array> {
    ops::greater_equal(x, threshold)?.astype(Dtype::I32)
}

/// Cuts `axis` into halves `a` and `b`, and gives `a * sigmoid(b)`.
pub fn glu(x: &Array, axis: isize) -> Result<Array> {
    widened(x, |x| {
        let [value, gate] = crate::functional::equal_parts("glu", x, axis)?;
        Ok(value * ops::sigmoid(&gate)?)
    })
}

/// `exp(x)`, scaled to sum to one along `axis`.
pub fn softmax(x: &Array, axis: isize) -> Result<Array> {
    ops::softmax(x, axis)
}

/// The softmax of `-x`.
pub fn softmin(x: &Array, axis: isize) -> Result<Array> {
    widened(x, |x| softmax(&-x, axis))
}

/// The logarithm of the softmax along `axis`, accurate however large the inputs are.
pub fn log_softmax(x: &Array, axis: isize) -> Result<Array> {
    widened(x, |x| {
        let shifted = x - ops::max(x, axis, true)?.stop_gradient()?;
        Ok(&shifted - ops::logsumexp(&shifted, axis, true)?)
    })
}
