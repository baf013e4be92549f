//! Layers whose weights are 4- or 8-bit floats with `float32` factors, as NVIDIA's tools and
//! Qwen's own store them. The weights stay as they are stored, and activations are not quantized.

use mlx_spark_array::{Array, Dtype, QuantFormat, QuantMode, Result};
use mlx_spark_nn::functional::{add_bias, linear};
use mlx_spark_nn::{Layer, Linear, LinearMap, Param, module};
use mlx_spark_ops::{Quantized, dequantize, multiply, quantized_matmul, repeat};

use crate::axes::narrow;

pub(super) const NVFP4: QuantFormat =
    QuantFormat { mode: QuantMode::Nvfp4, bits: 4, group_size: 16 };
/// Plain E4M3 is this format with every scale at 1.
pub(super) const FP8: QuantFormat = QuantFormat { mode: QuantMode::Mxfp8, bits: 8, group_size: 32 };
/// The E8M0 code of 1.
pub(super) const UNIT_SCALE: u8 = 127;
/// The side of the blocks that share a factor in Qwen's FP8 checkpoints.
pub(super) const BLOCK: usize = 128;

/// `weight = factors * unpacked codes`.
pub(super) struct FloatLinear {
    codes: Param,
    scales: Param,
    /// `float32`: `[1, 1]`, `[rows, 1]`, or one for each block.
    factors: Param,
    bias: Option<Param>,
    format: QuantFormat,
    /// Rows and columns.
    shape: [usize; 2],
    blocks: bool,
    dtype: Dtype,
}

module!(FloatLinear { codes as "weight", scales, factors, bias });

/// The parts of a [`FloatLinear`]'s matrix.
pub(super) struct FloatMatrix {
    /// `uint8` `[rows, columns * bits / 8]`
    pub codes: Array,
    pub scales: Array,
    pub factors: Array,
    pub format: QuantFormat,
    pub blocks: bool,
}

impl FloatLinear {
    /// `dtype` is that of the layer's dense form.
    pub fn new(matrix: FloatMatrix, bias: Option<Array>, dtype: Dtype) -> Result<Self> {
        let FloatMatrix { codes, scales, factors, format, blocks } = matrix;
        Ok(Self {
            shape: [codes.shape()[0], codes.shape()[1] * 8 / format.bits],
            codes: Param::frozen(codes.bitcast(Dtype::U32)?),
            scales: Param::frozen(scales),
            factors: Param::frozen(factors),
            bias: bias.map(Param::frozen),
            format,
            blocks,
            dtype,
        })
    }

    fn packed(&self) -> Quantized {
        Quantized {
            format: self.format,
            codes: self.codes.get(),
            scales: self.scales.get(),
            biases: None,
            global_scale: None,
        }
    }

    fn weight(&self, dtype: Dtype) -> Result<Array> {
        // Codes times their scales are exact in bfloat16, so the weight is rounded once.
        let values = dequantize(&self.packed(), Dtype::BF16)?;
        let mut factors = self.factors.get();
        if self.blocks {
            for (axis, size) in self.shape.into_iter().enumerate().rev() {
                factors = narrow(&repeat(&factors, BLOCK, axis as isize)?, axis, 0..size)?;
            }
        }
        multiply(values, factors)?.astype(dtype)
    }
}

impl Layer for FloatLinear {
    fn forward(&self, x: &Array) -> Result<Array> {
        let bias = self.bias.as_ref().map(Param::get);
        if self.blocks {
            // No kernel has factors that vary along a row, so the matrix is expanded for this use.
            return linear(x, &self.weight(x.dtype())?, bias.as_ref());
        }
        // Before the factors, sums are far beyond the range of float16.
        let wide = x.astype(if x.dtype() == Dtype::F16 { Dtype::F32 } else { x.dtype() })?;
        let factors = self.factors.get().squeeze(&[1])?;
        add_bias(
            multiply(quantized_matmul(&wide, &self.packed(), true)?, factors)?.astype(x.dtype())?,
            bias.as_ref(),
        )
    }
}

impl LinearMap for FloatLinear {
    fn input_dims(&self) -> usize {
        self.shape[1]
    }

    fn output_dims(&self) -> usize {
        self.shape[0]
    }

    fn to_dense(&self) -> Result<Linear> {
        Ok(Linear::from_weights(self.weight(self.dtype)?, self.bias.as_ref().map(Param::get)))
    }
}
