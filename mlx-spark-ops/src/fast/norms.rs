//! Normalisation over the last axis.

use super::dispatch_one;
use crate::prelude::*;

/// Divides each row of the last axis by `sqrt(mean(x^2) + eps)`, then multiplies it by `weight`.
pub fn rms_norm(x: &Array, weight: Option<&Array>, eps: f32) -> Result<Array> {
    normalize(FastOp::RmsNorm { eps, weight_offset: 0.0 }, x, [weight, None])
}

/// [`rms_norm`] with a gain of `1 + weight`. The sum is taken in `float32`, where a small 16-bit
/// weight is not lost.
pub fn offset_rms_norm(x: &Array, weight: &Array, eps: f32) -> Result<Array> {
    normalize(FastOp::RmsNorm { eps, weight_offset: 1.0 }, x, [Some(weight), None])
}

/// Centres each row of the last axis and divides it by `sqrt(variance + eps)`, then multiplies it
/// by `weight` and adds `bias`.
pub fn layer_norm(
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f32,
) -> Result<Array> {
    let op = FastOp::LayerNorm { eps, weight: weight.is_some(), bias: bias.is_some() };
    // As in MLX, a bias without a weight does not widen the result.
    let bias =
        bias.map(|bias| bias.astype(weight.map_or(x.dtype(), |_| bias.dtype()))).transpose()?;
    normalize(op, x, [weight, bias.as_ref()])
}

fn normalize(op: FastOp, x: &Array, vectors: [Option<&Array>; 2]) -> Result<Array> {
    let inputs = || std::iter::once(x).chain(vectors.into_iter().flatten());
    let dtype = inputs().fold(x.dtype(), |all, input| all.promote(input.dtype()));
    dispatch_one(op, &inputs().map(|input| input.astype(dtype)).collect::<Result<Vec<_>>>()?)
}

fn unit_rows(wide: &Array, eps: f32) -> Result<Array> {
    multiply(wide, rsqrt(&add(mean(&square(wide)?, -1, true)?, eps)?)?)
}

pub(super) fn compose_rms(
    x: &Array,
    weight: Option<&Array>,
    offset: f32,
    eps: f32,
) -> Result<Array> {
    let wide = x.dtype().accumulator();
    let mut rows = unit_rows(&x.astype(wide)?, eps)?;
    if let Some(weight) = weight {
        rows = multiply(rows, add(weight.astype(wide)?, offset)?)?;
    }
    rows.astype(x.dtype())
}

pub(super) fn compose_layer(
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    eps: f32,
) -> Result<Array> {
    let wide = x.astype(x.dtype().accumulator())?;
    let mut rows = unit_rows(&subtract(&wide, mean(&wide, -1, true)?)?, eps)?;
    if let Some(weight) = weight {
        rows = multiply(rows, weight)?;
    }
    if let Some(bias) = bias {
        rows = add(rows, bias)?;
    }
    rows.astype(x.dtype())
}
