//! The quantized functions, which in Python take a matrix's parts and format as separate arguments.

use mlx_spark_array::{Array, Dtype, QuantFormat, Result, ensure};
use mlx_spark_ops::{self as ops, Quantized};

/// The arguments that name a format.
pub struct Layout<'a> {
    pub group_size: Option<usize>,
    pub bits: Option<usize>,
    pub mode: &'a str,
}

impl Layout<'_> {
    fn format(&self) -> Result<QuantFormat> {
        ops::quant_format(self.mode, self.group_size, self.bits)
    }
}

/// The arguments that hold a quantized matrix.
pub struct Parts<'a> {
    pub w: &'a Array,
    pub scales: &'a Array,
    pub biases: Option<&'a Array>,
}

impl Parts<'_> {
    fn join(self, layout: Layout, global_scale: Option<&Array>) -> Result<Quantized> {
        let (codes, scales, biases) = (self.w.clone(), self.scales.clone(), self.biases.cloned());
        Ok(Quantized {
            format: layout.format()?,
            codes,
            scales,
            biases,
            global_scale: global_scale.cloned(),
        })
    }
}

/// The arguments that choose matrices. Products are always grouped, so the hint is not needed.
pub struct Choice<'a> {
    pub lhs_indices: Option<&'a Array>,
    pub rhs_indices: Option<&'a Array>,
    pub _sorted_indices: bool,
}

/// The operands of a product in which both sides are quantized.
pub struct Operands<'a> {
    pub x: &'a Array,
    pub w: &'a Array,
    pub scales: Option<&'a Array>,
    pub global_scale_x: Option<&'a Array>,
    pub global_scale_w: Option<&'a Array>,
}

impl Operands<'_> {
    /// The weights, if they come quantized.
    fn quantized(&self, layout: Layout) -> Result<Option<Quantized>> {
        ensure!(
            layout.mode != "affine",
            "qqmm",
            "the modes are mxfp4, mxfp8 and nvfp4, not affine"
        );
        let is_packed = self.w.dtype() == Dtype::U32;
        ensure!(
            is_packed == self.scales.is_some(),
            "qqmm",
            "give scales if and only if w is packed"
        );
        let parts = self.scales.map(|scales| Parts { w: self.w, scales, biases: None });
        parts.map(|parts| parts.join(layout, self.global_scale_w)).transpose()
    }

    /// Both operands rounded to `format`, the weights transposed.
    fn rounded(&self, format: QuantFormat) -> Result<(Array, Array)> {
        let w = ops::fake_quantize(self.w, format, self.global_scale_w)?;
        Ok((ops::fake_quantize(self.x, format, self.global_scale_x)?, ops::matrix_transpose(&w)?))
    }
}

/// Quantizes the last axis of `w` in groups, giving the packed codes, the scales and, if affine,
/// the biases.
///
/// `"affine"` takes groups of 32, 64 (the default) or 128, and 1 to 6 or 8 bits (4 by default).
/// `"mxfp4"` and `"mxfp8"` have groups of 32, and `"nvfp4"` has groups of 16 and an optional
/// `float32` `global_scale`, usually the largest magnitude in `w`.
pub fn quantize(w: &Array, layout: Layout, global_scale: Option<&Array>) -> Result<Vec<Array>> {
    Ok(ops::quantize(w, layout.format()?, global_scale)?.parts())
}

/// The values that the results of `quantize` hold. The dtype defaults to that of affine scales, or
/// else `bfloat16`.
pub fn dequantize(
    parts: Parts,
    layout: Layout,
    global_scale: Option<&Array>,
    dtype: Option<Dtype>,
) -> Result<Array> {
    ops::dequantize(&parts.join(layout, global_scale)?, dtype)
}

/// `x @ w.T` for a matrix from `quantize`, or without `transpose` `x @ w`.
///
/// Derivatives reach `x` and affine scales and biases, never the packed codes.
pub fn quantized_matmul(x: &Array, parts: Parts, layout: Layout, transpose: bool) -> Result<Array> {
    ops::quantized_matmul(x, &parts.join(layout, None)?, transpose)
}

/// `quantized_matmul` of the matrices of `x` at `lhs_indices` with those of `w` at `rhs_indices`.
/// The indices work as in `gather_mm`.
pub fn gather_qmm(
    x: &Array,
    parts: Parts,
    layout: Layout,
    choice: Choice,
    transpose: bool,
    global_scale: Option<&Array>,
) -> Result<Array> {
    let w = parts.join(layout, global_scale)?;
    ops::gather_qmm(x, &w, choice.lhs_indices, choice.rhs_indices, transpose)
}

/// `x @ w.T` with both rounded to a floating-point quantization mode.
///
/// `w` is packed and comes with its `scales`, or holds floats, which can then be trained: rounding
/// passes derivatives through unchanged.
pub fn qqmm(operands: Operands, layout: Layout) -> Result<Array> {
    let format = layout.format()?;
    match operands.quantized(layout)? {
        Some(w) => ops::qqmm(operands.x, &w, operands.global_scale_x),
        None => operands.rounded(format).and_then(|(x, w)| ops::matmul(&x, &w)),
    }
}

/// `qqmm` of the matrices of `x` at `lhs_indices` with those of `w` at `rhs_indices`. The indices
/// work as in `gather_mm`.
pub fn gather_qqmm(operands: Operands, layout: Layout, choice: Choice) -> Result<Array> {
    let (format, lhs, rhs) = (layout.format()?, choice.lhs_indices, choice.rhs_indices);
    match operands.quantized(layout)? {
        Some(w) => ops::gather_qqmm(operands.x, &w, lhs, rhs, operands.global_scale_x),
        None => operands.rounded(format).and_then(|(x, w)| ops::gather_mm(&x, &w, lhs, rhs)),
    }
}
