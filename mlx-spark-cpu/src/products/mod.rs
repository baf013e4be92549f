//! The kernels made of products: matmul, quantized matmul, attention, gated delta and convolution.
//!
//! With few rows, as in decoding, a product is bound by memory, and [`direct`] kernels read the
//! weights once as they are stored. With many it is bound by arithmetic, and [`panels`] feed one
//! register [`tile`], which small float32 products use [`in_place`]. No result depends on the
//! number of threads.

// Loops over a few registers index several arrays at once, and must unroll without calling closures.
#![allow(clippy::needless_range_loop)]

mod attention;
mod conv;
mod direct;
mod gated_delta;
mod in_place;
mod matmul;
mod matrix;
mod panels;
mod quantized;
mod scratch;
mod tile;
mod vector;

use mlx_spark_array::{Array, Dtype, FastOp, Kernel, QuantMode, Result, Tensor};

use crate::memory::row_major;

/// Whether [`run`] has a kernel for `op`.
pub fn supports(op: &FastOp, inputs: &[Array]) -> bool {
    match op {
        FastOp::Dequantize(_, dtype) => *dtype != Dtype::F64,
        FastOp::Quantize(format) if format.mode != QuantMode::Affine || format.bits == 1 => false,
        FastOp::Quantize(_)
        | FastOp::Attention(_)
        | FastOp::GatedDelta
        | FastOp::QuantizedMatmul { .. } => inputs[0].dtype() != Dtype::F64,
        _ => false,
    }
}

/// Runs a matmul, a convolution, or a fast op that [`supports`] accepted.
pub fn run(kernel: &Kernel, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let (first, out) = (&inputs[0], &outputs[0]);
    match kernel {
        Kernel::Matmul => matmul::run(first, &inputs[1], out),
        Kernel::Conv(settings) => conv::run(settings, first, &inputs[1], out)?,
        Kernel::Fast(FastOp::Attention(settings)) => attention::run(settings, inputs, out)?,
        Kernel::Fast(FastOp::GatedDelta) => gated_delta::run(inputs, out, &outputs[1]),
        Kernel::Fast(FastOp::QuantizedMatmul { format, transpose }) => {
            quantized::multiply(*format, *transpose, first, &inputs[1..], out)?;
        }
        Kernel::Fast(FastOp::Quantize(format)) => quantized::quantize(*format, first, outputs)?,
        Kernel::Fast(FastOp::Dequantize(format, _)) => quantized::dequantize(*format, inputs, out)?,
        _ => unreachable!("{} is not a product", kernel.name()),
    }
    Ok(())
}

/// `tensor` under another shape, copied only if its strides require.
fn reshaped(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    match tensor.reshape(shape) {
        Some(view) => Ok(view),
        None => reshaped(&row_major(tensor)?, shape),
    }
}

/// `tensor` as a matrix that keeps its last axis, which is not empty.
fn as_rows(tensor: &Tensor) -> Result<Tensor> {
    let cols = tensor.shape()[tensor.ndim() - 1];
    reshaped(tensor, &[tensor.size() / cols, cols])
}

/// Sets an output to zeros: the sum of no terms.
fn clear(out: &Tensor) {
    // SAFETY: outputs are row-major, and the kernel's alone.
    unsafe { out.data::<u8>().write_bytes(0, out.nbytes()) };
}
