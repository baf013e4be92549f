//! Normalised exponentials, computed in `float32` or better and shifted so as not to overflow.

use crate::prelude::*;

/// `exp(a)` divided by its sum over `axis`.
pub fn softmax(a: &Array, axis: impl Into<Axes>) -> Result<Array> {
    let axes = axis.into().sorted("softmax", a.ndim())?;
    let a = a.astype(a.dtype().to_inexact())?;
    if is_last_axis(&a, &axes) {
        fast::dispatch_one(FastOp::Softmax, &[a])
    } else {
        composed_softmax(&a, &axes)
    }
}

/// `log(sum(exp(a)))` over `axis`. An empty sum gives minus infinity.
pub fn logsumexp(a: &Array, axis: impl Into<Axes>, keepdims: bool) -> Result<Array> {
    let axes = axis.into().sorted("logsumexp", a.ndim())?;
    let a = a.astype(a.dtype().to_inexact())?;
    let kept = match is_last_axis(&a, &axes) {
        true => fast::dispatch_one(FastOp::LogSumExp, &[a])?,
        false => wide_logsumexp(&a, &axes)?.astype(a.dtype())?,
    };
    drop_axes(kept, &axes, keepdims)
}

/// Whether the fused operations, which work on real rows, apply.
fn is_last_axis(a: &Array, axes: &[usize]) -> bool {
    a.dtype().is_float() && matches!(axes, [axis] if axis + 1 == a.ndim())
}

pub(crate) fn composed_softmax(a: &Array, axes: &[usize]) -> Result<Array> {
    let weights = exp(&subtract(a, shift(a, axes)?)?)?;
    divide(&weights, sum(&weights, Axes::resolved(axes), true)?)?.astype(a.dtype())
}

/// The log-sum-exp in the accumulator's dtype, with `axes` kept.
pub(crate) fn wide_logsumexp(a: &Array, axes: &[usize]) -> Result<Array> {
    let shift = shift(a, axes)?;
    add(log(&sum(&exp(&subtract(a, &shift)?)?, Axes::resolved(axes), true)?)?, shift)
}

/// What to subtract before exponentiating, in the accumulator's dtype: the largest element if it
/// is finite. It cancels from every result, so no derivative flows through it.
pub(crate) fn shift(a: &Array, axes: &[usize]) -> Result<Array> {
    let dtype = accumulator(a.dtype());
    if a.size() == 0 {
        return zeros(&[], dtype);
    }
    let peak = max(&real(&a.stop_gradient()?)?, Axes::resolved(axes), true)?.astype(dtype)?;
    r#where(isfinite(&peak)?, peak, 0.0)
}
