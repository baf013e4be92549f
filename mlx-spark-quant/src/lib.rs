//! Quantized layers, and the conversion of a model's folder to quantized weights.

mod convert;
mod layers;

pub use convert::{Conversion, Progress, Report, Target, Transform};
pub use layers::{
    QuantizedEmbedding, QuantizedLinear, quantize_module, quantized_embedding, quantized_linear,
};
