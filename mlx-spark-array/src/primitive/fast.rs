//! Fused operations. Each has a definition in `mlx-spark-ops`, composed of other primitives, that
//! serves where a backend has no kernel and gives the derivatives.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Signature, Specs};
use crate::shape::broadcasts_to;
use crate::{Array, Dtype, Result, Spec, ensure};

/// How the codes of a quantized matrix become numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum QuantMode {
    /// `scale * code + bias`, with an unsigned code and floating scales and biases.
    Affine,
    /// E2M1 codes times an E8M0 scale, held as `uint8`.
    Mxfp4,
    /// E4M3 codes times an E8M0 scale, held as `uint8`.
    Mxfp8,
    /// E2M1 codes times an E4M3 scale, held as `uint8`.
    Nvfp4,
}

/// The layout of a quantized matrix.
///
/// A row of `C` values is `C * bits / 32` words of `uint32`: one little-endian bit stream, with the
/// first code lowest. Each `group_size` neighbours share a scale and, if affine, a bias. Primitives
/// take the parts in the order codes, scales, biases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct QuantFormat {
    /// The meaning of the codes.
    pub mode: QuantMode,
    /// Bits in a code.
    pub bits: usize,
    /// Values that share a scale.
    pub group_size: usize,
}

impl QuantFormat {
    /// Checks that the mode has this width and group size.
    pub fn validate(&self, op: &'static str) -> Result<()> {
        let Self { mode, bits, group_size } = *self;
        let (widths, groups): (&[usize], &[usize]) = match mode {
            QuantMode::Affine => (&[1, 2, 3, 4, 5, 6, 8], &[32, 64, 128]),
            QuantMode::Mxfp4 => (&[4], &[32]),
            QuantMode::Mxfp8 => (&[8], &[32]),
            QuantMode::Nvfp4 => (&[4], &[16]),
        };
        ensure!(widths.contains(&bits), op, "{mode:?} takes {widths:?} bits, not {bits}");
        ensure!(
            groups.contains(&group_size),
            op,
            "{mode:?} takes groups of {groups:?}, not {group_size}"
        );
        Ok(())
    }

    /// How many arrays hold a matrix: codes, scales and, if affine, biases.
    pub fn parts(&self) -> usize {
        if self.mode == QuantMode::Affine { 3 } else { 2 }
    }

    /// The parts that hold `values`.
    fn packed(&self, values: &Spec, op: &'static str) -> Result<Specs> {
        self.validate(op)?;
        let Spec { shape, dtype } = values;
        let whole = shape.last().is_some_and(|last| last.is_multiple_of(self.group_size));
        ensure!(
            whole,
            op,
            "the last axis of shape {shape:?} is not a multiple of {}",
            self.group_size
        );
        ensure!(dtype.is_float(), op, "needs real floating values, got {dtype}");
        let (rows, columns) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
        let part = |last: usize, dtype| Spec::new(&[rows, &[last]].concat(), dtype);
        let scale_dtype = if self.mode == QuantMode::Affine { *dtype } else { Dtype::U8 };
        let mut parts = smallvec![part(columns / 8 * self.bits / 4, Dtype::U32)];
        Specs::resize(&mut parts, self.parts(), part(columns / self.group_size, scale_dtype));
        Ok(parts)
    }

    /// The values that `parts` hold, as `dtype`.
    fn unpacked(&self, parts: &[Array], dtype: Dtype, call: Signature) -> Result<Spec> {
        Signature { inputs: parts, ..call }.count(self.parts())?;
        let (rows, [groups]) = call.tail(&parts[1])?;
        let values = Spec::new(&[rows, &[groups.saturating_mul(self.group_size)]].concat(), dtype);
        values.validate(call.op)?;
        let expected = self.packed(&values, call.op)?;
        for ((name, part), spec) in
            ["the codes", "the scales", "the biases"].iter().zip(parts).zip(&expected)
        {
            call.expect(name, part, &spec.shape, spec.dtype)?;
        }
        Ok(values)
    }
}

/// Rotary positions for `x` of `[B, H, T, D]`.
///
/// The inputs are `x`; `int32` offsets, `[B]` or `[1]`; and, without a base, `float32` periods
/// `[dims / 2]`. Pair `i` of token `t` turns by `(offset + t) * scale * f`, where `f` is
/// `base^(-2i / dims)` or `1 / periods[i]`: `(a, b)` becomes `(a cos - b sin, b cos + a sin)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rope {
    /// How many leading features turn: an even number. The rest are copied.
    pub dims: usize,
    /// Whether pair `i` is `(2i, 2i + 1)` rather than `(i, i + dims / 2)`.
    pub traditional: bool,
    /// The base of the frequencies.
    pub base: Option<f32>,
    /// The factor on positions. Its negative gives the inverse rotation.
    pub scale: f32,
}

/// `softmax(scale * q k^T + mask) v` for q `[B, H, T, D]`, k `[B, G, S, D]` and v `[B, G, S, E]`,
/// giving `[B, H, T, E]`. Query head `h` reads key head `h / (H / G)`. Query `t` stands at position
/// `S - T + t`. A query that may see no key gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    /// The factor on the scores.
    pub scale: f32,
    /// Whether keys after the query's position are hidden.
    pub causal: bool,
    /// If set, keys this far from the query's position or further, on either side, are hidden.
    pub window: Option<usize>,
    /// Whether a mask follows v: `bool`, true where a key is seen, or additive in q's dtype.
    /// It broadcasts to `[B, H, T, S]`, and a backend receives it broadcast.
    pub mask: bool,
    /// Whether sinks `[H]`, in q's dtype, come last: one more score a head, with no value.
    pub sinks: bool,
}

/// A fused operation on real floats. Work is done in `float32` or better, and rounded once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FastOp {
    /// `x / sqrt(mean(x^2) + eps)` over the last axis, times `weight_offset + weight` if a second
    /// input `[D]` of x's dtype gives the weight.
    RmsNorm {
        /// Added to the mean square.
        eps: f32,
        /// Added to the weight: 1 for checkpoints that store the gain less one.
        weight_offset: f32,
    },
    /// `(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis.
    LayerNorm {
        /// Added to the variance.
        eps: f32,
        /// Whether a weight `[D]` of x's dtype follows x.
        weight: bool,
        /// Whether a bias `[D]` of x's dtype comes last.
        bias: bool,
    },
    /// The softmax over the last axis.
    Softmax,
    /// `log(sum(exp(x)))` over the last axis, which stays with size 1.
    LogSumExp,
    /// `logsumexp(logits) - logits[target]` as `float32`, for logits `[.., V]` and `int32` targets
    /// `[..]`. Targets are checked as [`Kernel::Gather`](crate::Kernel::Gather) checks indices.
    CrossEntropy,
    /// Rotary positions.
    Rope(Rope),
    /// Scaled dot-product attention.
    Attention(Attention),
    /// The gated delta rule: `P = g S; S' = P + beta (v - P k) k^T; y = S' q` at each step.
    ///
    /// The inputs are q and k `[B, T, Hk, Dk]` and v `[B, T, Hv, Dv]`, of one dtype; g and beta
    /// `[B, T, Hv]` and the state `[B, Hv, Dv, Dk]`, in that dtype's accumulator; and optionally a
    /// `bool` mask `[B, T]`, where a false step gives zero and keeps the state. Value head `h` reads
    /// key head `h / (Hv / Hk)`. The outputs are y, like v, and the last state, which may be the
    /// very same tensor as the first.
    GatedDelta,
    /// `x [.., K]` times a quantized matrix, whose parts follow x. Affine scales have x's dtype.
    QuantizedMatmul {
        /// The matrix's layout.
        format: QuantFormat,
        /// Whether the matrix is `[N, K]` and applied transposed, rather than `[K, N]`.
        transpose: bool,
    },
    /// The parts that hold the input, quantized along its last axis.
    Quantize(QuantFormat),
    /// The values that the parts hold, in this dtype. Affine scales have it too.
    Dequantize(QuantFormat, Dtype),
}

impl FastOp {
    /// The name of the function that users know it as.
    pub fn name(&self) -> &'static str {
        match self {
            Self::RmsNorm { .. } => "rms_norm",
            Self::LayerNorm { .. } => "layer_norm",
            Self::Softmax => "softmax",
            Self::LogSumExp => "logsumexp",
            Self::CrossEntropy => "cross_entropy",
            Self::Rope(_) => "rope",
            Self::Attention(_) => "scaled_dot_product_attention",
            Self::GatedDelta => "gated_delta_update",
            Self::QuantizedMatmul { .. } => "quantized_matmul",
            Self::Quantize(_) => "quantize",
            Self::Dequantize(..) => "dequantize",
        }
    }

    pub(super) fn infer(&self, call: Signature) -> Result<Specs> {
        let ([x], rest) = call.at_least()?;
        if let Self::Dequantize(format, dtype) = self {
            return Ok(smallvec![format.unpacked(call.inputs, *dtype, call)?]);
        }
        let dtype = call.dtype(x, Dtype::is_float)?;
        let (rows, [width]) = call.tail(x)?;
        let with_width = |width: usize| Spec::new(&[rows, &[width]].concat(), dtype);
        let with_vectors = |count: usize| {
            call.count(1 + count)?;
            rest.iter()
                .try_for_each(|vector| call.expect("a weight or bias", vector, &[width], dtype))?;
            Ok(x.spec().clone())
        };
        let spec = match self {
            Self::RmsNorm { .. } => with_vectors(rest.len().min(1))?,
            Self::LayerNorm { weight, bias, .. } => {
                with_vectors(usize::from(*weight) + usize::from(*bias))?
            }
            Self::Softmax => with_vectors(0)?,
            Self::LogSumExp => call.count(1).map(|()| with_width(1))?,
            Self::CrossEntropy => {
                let [_, targets] = call.exactly()?;
                call.expect("the targets", targets, rows, Dtype::I32)?;
                ensure!(width > 0, call.op, "there are no classes in shape {:?}", x.shape());
                Spec::new(rows, Dtype::F32)
            }
            Self::Rope(rope) => rope.infer(call)?,
            Self::Attention(attention) => attention.infer(call)?,
            Self::GatedDelta => return gated_delta(call),
            Self::QuantizedMatmul { format, transpose } => {
                let matrix = format.unpacked(rest, dtype, call)?.shape;
                ensure!(
                    matrix.len() == 2 && matrix[usize::from(*transpose)] == width,
                    call.op,
                    "cannot multiply shape {:?} by a quantized matrix of shape {matrix:?} (transpose: {transpose})",
                    x.shape()
                );
                with_width(matrix[usize::from(!*transpose)])
            }
            Self::Quantize(format) => {
                return call.count(1).and_then(|()| format.packed(x.spec(), call.op));
            }
            Self::Dequantize(..) => {
                unreachable!("handled above, as its first input is not floating")
            }
        };
        Ok(smallvec![spec])
    }
}

impl Rope {
    fn infer(&self, call: Signature) -> Result<Spec> {
        call.count(if self.base.is_some() { 2 } else { 3 })?;
        let ([x, offsets], periods) = call.at_least()?;
        let [batch, _, _, width] = call.dims("x", x)?;
        let dims = self.dims;
        ensure!(
            dims > 0 && dims.is_multiple_of(2) && dims <= width,
            call.op,
            "dims must be positive, even and at most the {width} features, got {dims}"
        );
        call.expect(
            "the offsets",
            offsets,
            &[if offsets.size() == 1 { 1 } else { batch }],
            Dtype::I32,
        )?;
        periods
            .iter()
            .try_for_each(|periods| call.expect("freqs", periods, &[dims / 2], Dtype::F32))?;
        Ok(x.spec().clone())
    }
}

/// Checks that `heads` share `key_heads` evenly.
fn grouped(heads: usize, key_heads: usize, call: Signature) -> Result<()> {
    let even = key_heads > 0 && heads.is_multiple_of(key_heads);
    ensure!(even, call.op, "{heads} heads cannot share {key_heads} key heads evenly");
    Ok(())
}

impl Attention {
    fn infer(&self, call: Signature) -> Result<Spec> {
        call.count(3 + usize::from(self.mask) + usize::from(self.sinks))?;
        let ([q, k, v], rest) = call.at_least()?;
        let [batch, heads, queries, width] = call.dims("q", q)?;
        let [_, key_heads, keys, _] = call.dims("k", k)?;
        let [_, _, _, value_width] = call.dims("v", v)?;
        call.expect("k", k, &[batch, key_heads, keys, width], q.dtype())?;
        call.expect("v", v, &[batch, key_heads, keys, value_width], q.dtype())?;
        grouped(heads, key_heads, call)?;
        ensure!(self.window != Some(0), call.op, "the window must not be 0");
        if self.mask {
            let (mask, scores) = (&rest[0], [batch, heads, queries, keys]);
            call.dtype(mask, |dtype| dtype == Dtype::Bool || dtype == q.dtype())?;
            ensure!(
                broadcasts_to(mask.shape(), &scores),
                call.op,
                "a mask of shape {:?} cannot be broadcast to the scores' shape {scores:?}",
                mask.shape()
            );
        }
        if self.sinks {
            call.expect("the sinks", &rest[rest.len() - 1], &[heads], q.dtype())?;
        }
        Ok(Spec::new(&[batch, heads, queries, value_width], q.dtype()))
    }
}

fn gated_delta(call: Signature) -> Result<Specs> {
    let ([q, k, v, g, beta, state], mask) = call.at_least()?;
    call.count(6 + mask.len().min(1))?;
    let [batch, steps, key_heads, key_width] = call.dims("q", q)?;
    let [_, _, heads, value_width] = call.dims("v", v)?;
    let wide = q.dtype().accumulator();
    call.expect("k", k, q.shape(), q.dtype())?;
    call.expect("v", v, &[batch, steps, heads, value_width], q.dtype())?;
    call.expect("the decay", g, &[batch, steps, heads], wide)?;
    call.expect("beta", beta, &[batch, steps, heads], wide)?;
    call.expect("the state", state, &[batch, heads, value_width, key_width], wide)?;
    mask.iter().try_for_each(|mask| call.expect("the mask", mask, &[batch, steps], Dtype::Bool))?;
    grouped(heads, key_heads, call)?;
    Ok(smallvec![v.spec().clone(), state.spec().clone()])
}
