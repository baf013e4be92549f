//! Layers that hold parameters or a mode. Those with neither are plain functions.

mod convolution;
mod dense;
mod lora;
mod normalization;
mod recurrent;
mod sequential;
mod transformer;

pub use convolution::{Conv, Conv1d, Conv2d, Conv3d, ConvTranspose};
pub use dense::{Bilinear, Dropout, Embedding, Linear, PRelu};
pub use lora::{Lora, LoraLinear};
pub use normalization::{BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RmsNorm};
pub use recurrent::{Gru, Lstm, Rnn};
pub use sequential::Sequential;
pub use transformer::{MultiHeadAttention, Transformer, TransformerConfig, TransformerStack};

use mlx_spark_array::{Array, Dtype, Result};

use crate::Param;

/// A `float32` vector of `value`.
fn filled(value: f64, size: usize) -> Result<Array> {
    Array::constant(value, &[size], Dtype::F32)
}

/// The parameter that `make` gives, if it is `wanted`.
fn optional(wanted: bool, make: impl FnOnce() -> Result<Array>) -> Result<Option<Param>> {
    wanted.then(|| make().map(Param::new)).transpose()
}
