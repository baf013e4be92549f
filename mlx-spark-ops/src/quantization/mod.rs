//! Quantized matrices. `docs/quantization.md` gives the formats to the bit.

mod affine;
mod matmul;
mod minifloat;
mod pack;

pub use matmul::*;
use minifloat::{E2M1, E4M3, Minifloat, decode_power_of_two, encode_power_of_two};
pub use minifloat::{from_fp8, to_fp8};
use mlx_spark_array::{Primitive, QuantFormat, QuantMode};

use crate::prelude::*;

/// The format called `mode`: `"affine"`, `"mxfp4"`, `"mxfp8"` or `"nvfp4"`. The group size and
/// the bits default to the mode's usual ones, which for affine are 64 and 4.
pub fn quant_format(
    mode: &str,
    group_size: Option<usize>,
    bits: Option<usize>,
) -> Result<QuantFormat> {
    let (mode, usual_group, usual_bits) = match mode {
        "affine" => (QuantMode::Affine, 64, 4),
        "mxfp4" => (QuantMode::Mxfp4, 32, 4),
        "mxfp8" => (QuantMode::Mxfp8, 32, 8),
        "nvfp4" => (QuantMode::Nvfp4, 16, 4),
        _ => bail!(Value, "quantize", "the modes are affine, mxfp4, mxfp8 and nvfp4, not {mode:?}"),
    };
    let format = QuantFormat {
        mode,
        group_size: group_size.unwrap_or(usual_group),
        bits: bits.unwrap_or(usual_bits),
    };
    format.validate("quantize").map(|()| format)
}

/// An array whose last axis is quantized in groups.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// How the other fields hold the values.
    pub format: QuantFormat,
    /// The codes, packed into `uint32` words along the last axis.
    pub codes: Array,
    /// One scale for each group: floats if affine, or else `uint8` codes.
    pub scales: Array,
    /// One bias for each group, if affine.
    pub biases: Option<Array>,
    /// For nvfp4 only, a `float32` magnitude that the scales are relative to: one number, or one
    /// for each matrix.
    pub global_scale: Option<Array>,
}

/// Quantizes the last axis of `w` in groups. It needs at least two axes, and the group size must
/// divide the last.
///
/// `global_scale` is for nvfp4, and is usually the largest magnitude in `w`.
pub fn quantize(w: &Array, format: QuantFormat, global_scale: Option<&Array>) -> Result<Quantized> {
    check::trailing::<2>("quantize", "the input", w)?;
    let (op, inputs) = (FastOp::Quantize(format), std::slice::from_ref(w));
    if global_scale.is_none() {
        return Ok(Quantized::from_parts(format, &fast::dispatch(op, inputs)?));
    }
    Primitive::from(op).infer(inputs)?;
    Quantized::compose(w, format, global_scale)
}

/// The values that `w` holds. The dtype defaults to that of affine scales, or else `bfloat16`.
pub fn dequantize(w: &Quantized, dtype: impl Into<Option<Dtype>>) -> Result<Array> {
    const OP: &str = "dequantize";
    let dtype = check::floating(OP, dtype.into().or(w.scale_dtype(OP)?).unwrap_or(Dtype::BF16))?;
    let wide = w.scale_dtype(OP)?.map_or(dtype, |own| own.promote(dtype));
    let w = w.with_scale_dtype(wide)?;
    if w.global_scale.is_some() {
        w.check(OP)?;
        return w.compose_values(dtype);
    }
    fast::dispatch_one(FastOp::Dequantize(w.format, wide), &w.parts())?.astype(dtype)
}

impl Quantized {
    /// The codes, the scales and any biases, as primitives take them.
    pub fn parts(&self) -> Vec<Array> {
        [&self.codes, &self.scales].into_iter().chain(&self.biases).cloned().collect()
    }

    pub(crate) fn from_parts(format: QuantFormat, parts: &[Array]) -> Self {
        let (codes, scales, biases) = (parts[0].clone(), parts[1].clone(), parts.get(2).cloned());
        Self { format, codes, scales, biases, global_scale: None }
    }

    /// Applies `change` to the codes, the scales and any biases, to select or rearrange rows.
    pub fn map(&self, change: impl Fn(&Array) -> Result<Array>) -> Result<Self> {
        let parts = self.parts().iter().map(change).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            global_scale: self.global_scale.clone(),
            ..Self::from_parts(self.format, &parts)
        })
    }

    /// The dtype of affine scales and biases.
    fn scale_dtype(&self, op: &'static str) -> Result<Option<Dtype>> {
        match (self.format.mode, &self.biases) {
            (QuantMode::Affine, Some(biases)) => {
                check::floating(op, self.scales.dtype().promote(biases.dtype())).map(Some)
            }
            (QuantMode::Affine, None) => bail!(Value, op, "affine quantization needs biases"),
            (mode, Some(_)) => bail!(Value, op, "{mode:?} has no biases, but some were given"),
            (_, None) => Ok(None),
        }
    }

    fn with_scale_dtype(&self, dtype: Dtype) -> Result<Self> {
        let Some(biases) = &self.biases else { return Ok(self.clone()) };
        Ok(Self {
            scales: self.scales.astype(dtype)?,
            biases: Some(biases.astype(dtype)?),
            ..self.clone()
        })
    }

    /// Checks that the parts agree with each other and with the format.
    fn check(&self, op: &'static str) -> Result<()> {
        let dtype = self.scale_dtype(op)?.unwrap_or(Dtype::F32);
        let primitive = Primitive::from(FastOp::Dequantize(self.format, dtype));
        primitive.infer(&self.with_scale_dtype(dtype)?.parts()).map_err(|error| error.in_op(op))?;
        Ok(())
    }

    pub(crate) fn compose(
        w: &Array,
        format: QuantFormat,
        global_scale: Option<&Array>,
    ) -> Result<Self> {
        let groups = in_groups(&w.astype(w.dtype().accumulator())?, format)?;
        let (codes, scales, biases) = if format.mode == QuantMode::Affine {
            let [codes, scales, biases] = affine::encode(&groups, format.bits)?;
            (codes.astype(Dtype::U8)?, scales.astype(w.dtype())?, Some(biases.astype(w.dtype())?))
        } else {
            let (element, groups) = (element_format(format), groups.astype(Dtype::F32)?);
            let gain = scale_gain(format, global_scale, &groups)?;
            let ideal = multiply(divide(max(&abs(&groups)?, -1, true)?, element.max)?, &gain)?;
            let scales = match format.mode {
                QuantMode::Nvfp4 => E4M3.encode(&ideal)?,
                _ => encode_power_of_two(&ideal)?,
            };
            let step = divide(decode_scales(format, &scales)?, gain)?;
            let scaled = r#where(equal(&step, 0.0)?, 0.0, divide(groups, &step)?)?;
            (element.encode(&scaled)?, scales, None)
        };
        Ok(Self {
            format,
            codes: pack::pack(&flatten(&codes, -2, -1)?, format.bits)?,
            scales: squeeze(&scales, -1)?,
            biases: biases.map(|biases| squeeze(&biases, -1)).transpose()?,
            global_scale: global_scale.cloned(),
        })
    }

    /// The values as `dtype`. An affine product and sum are each rounded to it, as MLX's are.
    pub(crate) fn compose_values(&self, dtype: Dtype) -> Result<Array> {
        let format = self.format;
        let codes = in_groups(&pack::unpack(&self.codes, format.bits)?, format)?;
        let scales = expand_dims(&self.scales, -1)?;
        let groups = match &self.biases {
            Some(biases) => add(multiply(codes.astype(dtype)?, scales)?, expand_dims(biases, -1)?)?,
            None => {
                let gain = scale_gain(format, self.global_scale.as_ref(), &codes)?;
                let step = divide(decode_scales(format, &scales)?, gain)?;
                multiply(element_format(format).decode(&codes)?, step)?
            }
        };
        flatten(&groups.astype(dtype)?, -2, -1)
    }
}

fn in_groups(a: &Array, format: QuantFormat) -> Result<Array> {
    unflatten(a, -1, &[-1, format.group_size as isize])
}

fn element_format(format: QuantFormat) -> Minifloat {
    if format.bits == 4 { E2M1 } else { E4M3 }
}

fn decode_scales(format: QuantFormat, scales: &Array) -> Result<Array> {
    if format.mode == QuantMode::Nvfp4 { E4M3.decode(scales) } else { decode_power_of_two(scales) }
}

/// The factor by which stored scales exceed the true ones, shaped to broadcast against `groups`.
/// It maps the global scale to the largest value that nvfp4 can hold.
fn scale_gain(format: QuantFormat, global_scale: Option<&Array>, groups: &Array) -> Result<Array> {
    const OP: &str = "quantize";
    let Some(global) = global_scale else { return ones(&[], None) };
    ensure!(format.mode == QuantMode::Nvfp4, OP, "only nvfp4 has a global scale");
    ensure!(global.dtype() == Dtype::F32, OP, "a global scale is float32, not {}", global.dtype());
    let matrices = &groups.shape()[..groups.ndim().saturating_sub(3)];
    let global = match global.size() {
        1 => global.reshape(&[])?,
        _ => {
            check::broadcasts_to(OP, "a global scale", global.shape(), matrices)?;
            expand_dims(global, [-3, -2, -1])?
        }
    };
    r#where(equal(&global, 0.0)?, 1.0, divide(E2M1.max * E4M3.max, &global)?)
}
