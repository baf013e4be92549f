//! The launches that carry out each primitive.

mod attention;
mod conv;
mod fft;
mod gated_delta;
mod index;
mod linalg;
mod map;
mod matmul;
mod reduce;
mod rope;
mod rows;
mod sort;
mod weights;

use std::sync::Arc;

use mlx_spark_array::{Array, Check, Dtype, FastOp, Kernel, QuantMode, Result, Tensor};

pub(crate) use map::map;

use crate::jit::c_type;
use crate::job::Job;

/// Handles and plans of the math libraries, made on first use.
#[derive(Default)]
pub(crate) struct Plans {
    products: matmul::Plans,
    transforms: fft::Plans,
    solver: linalg::SharedSolver,
}

pub(crate) fn supports(op: &FastOp, inputs: &[Array]) -> bool {
    let Some(first) = inputs.first() else { return false };
    match op {
        FastOp::RmsNorm { .. }
        | FastOp::LayerNorm { .. }
        | FastOp::Softmax
        | FastOp::LogSumExp
        | FastOp::CrossEntropy
        | FastOp::Rope(_) => true,
        FastOp::Attention(_) => attention::supports(inputs),
        FastOp::GatedDelta => gated_delta::supports(inputs),
        FastOp::QuantizedMatmul { .. } => first.dtype() != Dtype::F64 && weights::supports(inputs),
        FastOp::Dequantize(_, dtype) => *dtype != Dtype::F64 && weights::supports(inputs),
        FastOp::Quantize(format) => format.mode == QuantMode::Affine && first.dtype() != Dtype::F64,
    }
}

pub(crate) fn run(
    job: Job,
    kernel: &Kernel,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<Option<Arc<dyn Check>>> {
    let out = &outputs[0];
    match kernel {
        Kernel::Iota { len, dtype } => job
            .kernel("generate.cu", "iota", c_type(*dtype))
            .arg("out", out)
            .arg("length", *len)
            .cover(*len),
        Kernel::Reduce { op, axes, .. } => reduce::reduce(job, *op, axes, &inputs[0], out),
        Kernel::ArgReduce { max, axis } => reduce::arg_reduce(job, *max, *axis, &inputs[0], out),
        &Kernel::Scan { op, axis, reverse, inclusive } => {
            reduce::scan(job, op, axis, reverse, inclusive, &inputs[0], out)
        }
        Kernel::Sort { axis, indices, .. } => sort::sort(job, *axis, *indices, &inputs[0], out),
        Kernel::Gather { axis } => return index::gather(job, *axis, inputs, out).map(Some),
        Kernel::Scatter { op, axis } => {
            return index::scatter(job, *op, *axis, inputs, out).map(Some);
        }
        Kernel::Matmul => matmul::matmul(job, &inputs[0], &inputs[1], out),
        Kernel::Conv(conv) => conv::conv(job, conv, &inputs[0], &inputs[1], out),
        Kernel::Fft { kind, axis } => fft::fft(job, *kind, *axis, &inputs[0], out),
        Kernel::Linalg(op) => linalg::linalg(job, *op, inputs, outputs),
        Kernel::RandomBits(count) => random_bits(job, *count, &inputs[0], out),
        Kernel::Fast(op) => return run_fast(job, op, inputs, outputs),
    }
    .map(|()| None)
}

fn run_fast(
    job: Job,
    op: &FastOp,
    inputs: &[Tensor],
    outputs: &[Tensor],
) -> Result<Option<Arc<dyn Check>>> {
    let (x, out) = (&inputs[0], &outputs[0]);
    match op {
        &FastOp::RmsNorm { eps, weight_offset } => {
            rows::Norm { centred: false, eps, weight: inputs.get(1), weight_offset, bias: None }
                .run(job, x, out)
        }
        &FastOp::LayerNorm { eps, weight, bias } => {
            let (weight, bias) = (inputs.get(1).filter(|_| weight), inputs.last().filter(|_| bias));
            rows::Norm { centred: true, eps, weight, weight_offset: 0.0, bias }.run(job, x, out)
        }
        FastOp::Softmax => rows::softmax(job, x, out),
        FastOp::LogSumExp => rows::logsumexp(job, x, out),
        FastOp::CrossEntropy => return rows::cross_entropy(job, x, &inputs[1], out).map(Some),
        FastOp::Rope(rope) => rope::rope(job, rope, inputs, out),
        FastOp::Attention(attention) => attention::attention(job, attention, inputs, out),
        FastOp::GatedDelta => gated_delta::gated_delta(job, inputs, outputs),
        FastOp::QuantizedMatmul { format, transpose } => {
            weights::quantized_matmul(job, *format, *transpose, inputs, out)
        }
        FastOp::Dequantize(format, dtype) => {
            weights::Weights::quantized(job, *format, *dtype, inputs)?
                .dequantize(job, "STEPWISE", out)
        }
        FastOp::Quantize(format) => weights::quantize(job, *format, x, outputs),
    }
    .map(|()| None)
}

fn random_bits(job: Job, count: usize, keys: &Tensor, out: &Tensor) -> Result<()> {
    let keys = job.contiguous(keys)?;
    let key_count = keys.size() / 2;
    job.kernel("generate.cu", "random_bits", "")
        .arg("keys", &keys)
        .arg("out", out)
        .arg("count", count)
        .arg("key_count", key_count)
        .cover(key_count * count.div_ceil(2))
}

/// The shape of a tensor whose rank the primitive has checked.
fn dims<const RANK: usize>(tensor: &Tensor) -> [usize; RANK] {
    tensor.shape().try_into().expect("the primitive checked the rank")
}

/// The largest size for kernels that count along an axis in `i32`, with room to add two of them.
const AXIS_LIMIT: usize = 1 << 29;

fn axes_within_limit(inputs: &[Array]) -> bool {
    inputs.iter().flat_map(Array::shape).all(|&size| size <= AXIS_LIMIT)
}

/// Whether the tensor cores multiply this dtype without rounding it.
fn is_half(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F16 | Dtype::BF16)
}

/// The most scratch that one panel of a product's operand takes.
const PANEL_BYTES: usize = 64 << 20;
