//! The fused operations that work on one row at a time, in `float32`.

mod norm;
mod rope;
mod softmax;

use mlx_spark_array::{Array, Dtype, FastOp, Result, Tensor, bail};

use crate::elementwise::{Conversion, Reader};
use crate::layout::{Batch, Block, Lanes, byte_stride};
use crate::memory::Scratch;
use crate::number::fold;

/// Sums are taken in vectors over this many elements, and those sums are added in `f64`.
const SUM_BLOCK: usize = 2048;

/// `float64` is left to the composed definitions, which keep its precision.
pub(crate) fn supports(op: &FastOp, inputs: &[Array]) -> bool {
    use FastOp::{CrossEntropy, LayerNorm, LogSumExp, RmsNorm, Rope, Softmax};
    matches!(op, RmsNorm { .. } | LayerNorm { .. } | Softmax | LogSumExp | CrossEntropy | Rope(_))
        && inputs[0].dtype().accumulator() == Dtype::F32
}

pub(crate) fn run(op: &FastOp, inputs: &[Tensor], output: &Tensor) -> Result<()> {
    let (x, rest) = (&inputs[0], &inputs[1..]);
    match *op {
        FastOp::RmsNorm { eps, weight_offset } => {
            norm::rms(x, rest.first(), weight_offset, eps, output)
        }
        FastOp::LayerNorm { eps, weight, bias } => norm::layer(
            x,
            rest.first().filter(|_| weight),
            rest.last().filter(|_| bias),
            eps,
            output,
        ),
        FastOp::Softmax => softmax::softmax(x, output),
        FastOp::LogSumExp => softmax::logsumexp(x, output),
        FastOp::CrossEntropy => softmax::cross_entropy(x, &rest[0], output),
        FastOp::Rope(ref rope) => rope::rope(rope, x, &rest[0], rest.get(1), output),
        _ => bail!(Unsupported, op.name(), "the CPU has no kernel for it"),
    }
}

/// Runs `kernel` on the rows of `input` and `output`, as `f32`.
fn rows(
    input: &Tensor,
    output: &Tensor,
    cost: usize,
    kernel: &(dyn Fn(&mut Batch) -> Result<()> + Sync),
) -> Result<()> {
    Lanes { input, output, axis: input.ndim() - 1, dtypes: (Dtype::F32, Dtype::F32), cost }
        .run(kernel)
}

/// The elements of a tensor with one axis, as `f32`.
fn vector(tensor: &Tensor) -> Result<Scratch<f32>> {
    let mut values = Scratch::new(tensor.size())?;
    let conversion = Conversion::new(tensor.dtype(), Dtype::F32);
    let mut reader = Reader::new(&conversion);
    let line = Block::line(tensor.data(), byte_stride(tensor, 0));
    for (index, chunk) in values.chunks_mut(Reader::CAPACITY).enumerate() {
        // SAFETY: the chunk's elements lie in the tensor and fit the reader, which gives `f32`.
        chunk.copy_from_slice(unsafe {
            let start = reader.read(line.at(0, index * Reader::CAPACITY), chunk.len());
            std::slice::from_raw_parts(start.cast(), chunk.len())
        });
    }
    Ok(values)
}

/// The sum of `term` of each element.
#[inline(always)]
fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut total = 0.0;
    for block in values.chunks(SUM_BLOCK) {
        total += f64::from(fold(block, 0.0, &term, |a, b| a + b));
    }
    total
}
