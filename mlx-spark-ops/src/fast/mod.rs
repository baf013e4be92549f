//! Operations that backends fuse into single kernels.
//!
//! Each also has a [`definition`] in ordinary operations. It serves where the device has no kernel
//! for a shape or dtype, and transforms differentiate and map through it, so using a fast
//! operation never changes what can be done with a function.

mod attention;
mod gated_delta;
mod norms;
mod rope;

pub use attention::{AttentionOptions, scaled_dot_product_attention};
pub use gated_delta::gated_delta_update;
use mlx_spark_array::{Primitive, Stream};
pub use norms::{layer_norm, offset_rms_norm, rms_norm};
pub use rope::rope;

use crate::prelude::*;

/// Builds `op` as one kernel if the current device has one for these inputs, or else from its
/// [`definition`]. The inputs must be exactly as the [`FastOp`] describes.
pub fn dispatch(op: FastOp, inputs: &[Array]) -> Result<Vec<Array>> {
    if is_fused(&op, inputs)? { Array::apply_many(op, inputs) } else { definition(&op, inputs) }
}

pub(crate) fn dispatch_one(op: FastOp, inputs: &[Array]) -> Result<Array> {
    Ok(dispatch(op, inputs)?.remove(0))
}

fn is_fused(op: &FastOp, inputs: &[Array]) -> Result<bool> {
    // Backends may assume that the inputs they are asked about are valid.
    unobserved(|| {
        Primitive::from(op.clone()).infer(inputs)?;
        Ok(Stream::current().device().backend()?.supports(op, inputs))
    })
}

/// Builds `op` from ordinary operations, which have derivatives of every order. Each use is
/// recorded in the current stream's [counters](Stream::counters).
pub fn definition(op: &FastOp, inputs: &[Array]) -> Result<Vec<Array>> {
    Primitive::from(op.clone()).infer(inputs)?;
    Stream::current().count_composed_fast_op();
    let (x, rest) = (&inputs[0], &inputs[1..]);
    let last = [x.ndim() - 1];
    let output = match *op {
        FastOp::RmsNorm { eps, weight_offset } => {
            norms::compose_rms(x, rest.first(), weight_offset, eps)
        }
        FastOp::LayerNorm { eps, weight, bias } => norms::compose_layer(
            x,
            rest.first().filter(|_| weight),
            rest.last().filter(|_| bias),
            eps,
        ),
        FastOp::Softmax => composed_softmax(x, &last),
        FastOp::LogSumExp => wide_logsumexp(x, &last)?.astype(x.dtype()),
        FastOp::CrossEntropy => {
            let chosen = take_along_axis(x, &rest[0].expand_dims(&last)?, -1)?;
            // Shifting first keeps a small loss accurate beside large logits.
            let peak = shift(x, &last)?;
            let total = sum(&exp(&subtract(x, &peak)?)?, -1, true)?;
            add(log(&total)?, subtract(peak, chosen)?)?.squeeze(&last)?.astype(Dtype::F32)
        }
        FastOp::Rope(settings) => rope::compose(settings, x, &rest[0], rest.get(1)),
        FastOp::Attention(settings) => attention::compose(settings, inputs),
        FastOp::GatedDelta => return gated_delta::compose(inputs),
        FastOp::QuantizedMatmul { format, transpose } => {
            Quantized::from_parts(format, rest).compose_matmul(x, transpose)
        }
        FastOp::Quantize(format) => return Ok(Quantized::compose(x, format, None)?.parts()),
        FastOp::Dequantize(format, dtype) => {
            Quantized::from_parts(format, inputs).compose_values(dtype)
        }
    };
    Ok(vec![output?])
}

/// The loss `logsumexp(logits) - logits[target]` over the last axis, as `float32`.
///
/// `targets` holds a class index for each row of `logits`; one out of range is an error.
pub fn cross_entropy(logits: &Array, targets: &Array) -> Result<Array> {
    check::integers("cross_entropy", "the targets", targets)?;
    dispatch_one(FastOp::CrossEntropy, &[logits.clone(), saturate(targets, Dtype::I32)?])
}
