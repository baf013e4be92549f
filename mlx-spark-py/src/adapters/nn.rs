//! The layers whose formulas take a callback or a quantized matrix.

use mlx_spark_array::{Array, Result};
use mlx_spark_nn::functional;
use mlx_spark_ops::{Quantized, quant_format};
use pyo3::prelude::*;

use crate::call::{FromPython, ToPython};

/// The states of an Elman network whose nonlinearity is a Python function.
pub fn rnn(
    x: &Array,
    hidden: Option<&Array>,
    input_weight: &Array,
    hidden_weight: &Array,
    bias: Option<&Array>,
    nonlinearity: &Bound<'_, PyAny>,
) -> Result<Array> {
    let call = |x: &Array| {
        Array::from_python(&nonlinearity.call1((x.clone().to_python(nonlinearity.py())?,))?)
    };
    functional::rnn(x, hidden, input_weight, hidden_weight, bias, &|x| Ok(call(x)?))
}

/// The group size and the bits, with the mode's defaults filled in.
pub fn quantization_format(
    group_size: Option<usize>,
    bits: Option<usize>,
    mode: &str,
) -> Result<(usize, usize)> {
    quant_format(mode, group_size, bits).map(|format| (format.group_size, format.bits))
}

/// The members of a quantized layer.
pub struct Packed<'a> {
    pub w: &'a Array,
    pub scales: &'a Array,
    pub biases: Option<&'a Array>,
    pub group_size: usize,
    pub bits: usize,
    pub mode: &'a str,
}

impl Packed<'_> {
    fn matrix(self) -> Result<Quantized> {
        Ok(Quantized {
            format: quant_format(self.mode, Some(self.group_size), Some(self.bits))?,
            codes: self.w.clone(),
            scales: self.scales.clone(),
            biases: self.biases.cloned(),
            global_scale: None,
        })
    }
}

/// `x @ w.T + bias`, for a quantized `w`.
pub fn quantized_linear(x: &Array, packed: Packed, bias: Option<&Array>) -> Result<Array> {
    mlx_spark_quant::quantized_linear(x, &packed.matrix()?, bias)
}

/// The rows `ids` of a quantized `w`.
pub fn quantized_embedding(ids: &Array, packed: Packed) -> Result<Array> {
    mlx_spark_quant::quantized_embedding(ids, &packed.matrix()?)
}
