//! Products with quantized matrices.

use mlx_spark_array::QuantFormat;

use crate::prelude::*;

/// A stack of matrices with at least this many weights each goes through the fused kernel one
/// matrix at a time. For smaller ones, the extra nodes cost more than dequantizing them all.
const FUSED_MATRIX_SIZE: usize = 1 << 14;
/// The most matrices that are multiplied one at a time, which bounds the size of the graph.
const FUSED_MATRIX_COUNT: usize = 1 << 11;

/// `x` times the quantized matrix `w`, or with `transpose` times its transpose, as a linear layer
/// needs. Leading axes broadcast, as in [`matmul`].
///
/// Derivatives reach `x` and affine scales and biases, never the packed codes.
pub fn quantized_matmul(x: &Array, w: &Quantized, transpose: bool) -> Result<Array> {
    const OP: &str = "quantized_matmul";
    let dtype =
        check::floating(OP, w.scale_dtype(OP)?.map_or(x.dtype(), |own| own.promote(x.dtype())))?;
    let (x, w) = (x.astype(dtype)?, w.with_scale_dtype(dtype)?);
    if w.scales.ndim() == 2 && w.global_scale.is_none() {
        return fused(x, &w, transpose);
    }
    let (batch, [rows, groups]) = check::trailing(OP, "the scales", &w.scales)?;
    w.check(OP)?;
    let large = rows * groups * w.format.group_size >= FUSED_MATRIX_SIZE;
    let few = (1..=FUSED_MATRIX_COUNT).contains(&batch.iter().product());
    if !(large && few) || w.global_scale.is_some() || x.ndim() < 2 {
        return w.compose_matmul(&x, transpose).map_err(|error| error.in_op(OP));
    }
    common_shape(OP, [&x.shape()[..x.ndim() - 2], batch])?;
    let rank = x.ndim().max(w.scales.ndim());
    one_at_a_time(&with_rank(&x, rank)?, &w.map(|part| with_rank(part, rank))?, transpose)
}

fn fused(x: Array, w: &Quantized, transpose: bool) -> Result<Array> {
    let mut inputs = w.parts();
    inputs.insert(0, x);
    fast::dispatch_one(FastOp::QuantizedMatmul { format: w.format, transpose }, &inputs)
}

/// Splits `w`, which has the rank of `x`, along its leading axes down to single matrices.
fn one_at_a_time(x: &Array, w: &Quantized, transpose: bool) -> Result<Array> {
    let batch = &w.scales.shape()[..x.ndim() - 2];
    let Some(axis) = batch.iter().position(|&length| length > 1) else {
        let leading: AxisList = (0..batch.len()).collect();
        return fused(x.clone(), &w.map(|part| part.squeeze(&leading))?, transpose);
    };
    let product = |i| {
        let own = |part: &Array| narrow(part, axis, i, 1);
        one_at_a_time(&own(x)?, &w.map(own)?, transpose)
    };
    concatenate(&(0..batch[axis]).map(product).collect::<Result<Vec<_>>>()?, axis as isize)
}

impl Quantized {
    pub(crate) fn compose_matmul(&self, x: &Array, transpose: bool) -> Result<Array> {
        let matrix = dequantize(self, x.dtype().accumulator())?;
        matmul(x, &if transpose { matrix_transpose(&matrix)? } else { matrix })?.astype(x.dtype())
    }
}

/// [`quantized_matmul`] of the matrices of `x` at `lhs_indices` with those of `w` at
/// `rhs_indices`. The indices work as in [`gather_mm`].
pub fn gather_qmm(
    x: &Array,
    w: &Quantized,
    lhs_indices: Option<&Array>,
    rhs_indices: Option<&Array>,
    transpose: bool,
) -> Result<Array> {
    const OP: &str = "gather_qmm";
    w.check(OP)?;
    let (batch, [_, _]) = check::trailing(OP, "the scales", &w.scales)?;
    gathered_product(OP, x, lhs_indices, batch, rhs_indices, |x, chosen| {
        let choose = |part: &Array| take(&merge_axes(part, 0, batch.len())?, chosen, 0);
        let mut matrices = w.map(choose)?;
        if let Some(global) = w.global_scale.as_ref().filter(|global| global.size() > 1) {
            matrices.global_scale = Some(choose(&global.broadcast_to(batch)?)?);
        }
        quantized_matmul(x, &matrices, transpose)
    })
}

/// `x` rounded to the values that `format` can hold. Its derivative is that of the identity, so
/// that training can pass through it.
pub fn fake_quantize(
    x: &Array,
    format: QuantFormat,
    global_scale: Option<&Array>,
) -> Result<Array> {
    let constant = x.stop_gradient()?;
    let rounded =
        dequantize(&quantize(&with_rank(&constant, 2)?, format, global_scale)?, x.dtype())?;
    add(rounded.reshape(x.shape())?, subtract(x, constant)?)
}

/// `x` times the transpose of `w`, with `x` first rounded to the format of `w`.
pub fn qqmm(x: &Array, w: &Quantized, global_scale_x: Option<&Array>) -> Result<Array> {
    quantized_matmul(&fake_quantize(x, w.format, global_scale_x)?, w, true)
}

/// [`qqmm`] of the matrices of `x` at `lhs_indices` with those of `w` at `rhs_indices`. The
/// indices work as in [`gather_mm`].
pub fn gather_qqmm(
    x: &Array,
    w: &Quantized,
    lhs_indices: Option<&Array>,
    rhs_indices: Option<&Array>,
    global_scale_x: Option<&Array>,
) -> Result<Array> {
    gather_qmm(&fake_quantize(x, w.format, global_scale_x)?, w, lhs_indices, rhs_indices, true)
}
