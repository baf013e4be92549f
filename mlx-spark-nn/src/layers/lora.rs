//! Low-rank adaptation.

use mlx_spark_array::{Array, Dtype, Result, ensure};

use crate::init::fan_uniform;
use crate::{Dropout, Layer, Linear, LinearMap, Param, Projection, functional, module};

/// The settings of an adapter. The defaults are mlx-lm's: rank 8, scale 20 and no dropout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lora {
    /// The inner size of the two factors.
    pub rank: usize,
    /// Multiplies the adapter's output. PEFT's `alpha / rank` is the same number.
    pub scale: f64,
    /// The probability of dropping each of the adapter's inputs while training.
    pub dropout: f64,
}

impl Default for Lora {
    fn default() -> Self {
        Self { rank: 8, scale: 20.0, dropout: 0.0 }
    }
}

impl Lora {
    /// Puts a [`LoraLinear`] around the layer in `slot`, which changes no output at first.
    /// Freeze the model beforehand, and only the adapters train.
    pub fn attach(self, slot: &mut Projection) -> Result<()> {
        let Self { rank, scale, dropout } = self;
        ensure!(rank > 0, "lora", "the rank must be positive");
        ensure!(scale.is_finite(), "lora", "the scale must be finite, not {scale}");
        let dropout = Dropout::new(dropout)?;
        let lora_a = fan_uniform(&[slot.input_dims(), rank], slot.input_dims())?.into();
        let lora_b = Array::constant(0, &[rank, slot.output_dims()], Dtype::F32)?.into();
        slot.wrap(|linear| LoraLinear { linear, dropout, lora_a, lora_b, scale });
        Ok(())
    }
}

/// `linear(x) + scale * dropout(x) @ lora_a @ lora_b`, with mlx-lm's names and shapes.
pub struct LoraLinear {
    /// The layer that is adapted: dense, quantized or a user's.
    pub linear: Projection,
    /// Applied to the adapter's input.
    pub dropout: Dropout,
    /// `[input_dims, rank]`.
    pub lora_a: Param,
    /// `[rank, output_dims]`.
    pub lora_b: Param,
    /// Multiplies the adapter's output.
    pub scale: f64,
}

module!(LoraLinear { linear, dropout, lora_a, lora_b });

impl Layer for LoraLinear {
    fn forward(&self, x: &Array) -> Result<Array> {
        let (base, x) = (self.linear.forward(x)?, self.dropout.forward(x)?);
        functional::lora(&base, &x, &self.lora_a.get(), &self.lora_b.get(), self.scale)
    }
}

impl LinearMap for LoraLinear {
    fn input_dims(&self) -> usize {
        self.linear.input_dims()
    }

    fn output_dims(&self) -> usize {
        self.linear.output_dims()
    }

    fn to_dense(&self) -> Result<Linear> {
        let Linear { weight, bias } = self.linear.to_dense()?;
        let (a, b) = (self.lora_a.get(), self.lora_b.get());
        Ok(Linear {
            weight: functional::lora_weight(&weight.get(), &a, &b, self.scale)?.into(),
            bias,
        })
    }
}
