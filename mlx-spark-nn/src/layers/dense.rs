//! Linear maps, embeddings and elementwise layers.

use mlx_spark_array::{Array, Result, ensure};
use mlx_spark_ops as ops;

use super::{filled, optional};
use crate::init::{fan_normal, fan_uniform};
use crate::param::value;
use crate::{Layer, LinearMap, Lookup, Mode, Param, activations, functional, module};

/// `x @ weight.T + bias`. A clone shares the parameters.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[output_dims, input_dims]`.
    pub weight: Param,
    /// `[output_dims]`.
    pub bias: Option<Param>,
}

module!(Linear { weight, bias });

impl Linear {
    /// A layer whose parameters start uniform within `1 / sqrt(input_dims)` of zero.
    pub fn new(input_dims: usize, output_dims: usize, bias: bool) -> Result<Self> {
        let weight = fan_uniform(&[output_dims, input_dims], input_dims)?.into();
        Ok(Self { weight, bias: optional(bias, || fan_uniform(&[output_dims], input_dims))? })
    }

    /// A layer with these values. Passing a clone of another layer's [`Param`] ties the two.
    pub fn from_weights(weight: impl Into<Param>, bias: Option<Array>) -> Self {
        Self { weight: weight.into(), bias: bias.map(Param::new) }
    }
}

impl Layer for Linear {
    fn forward(&self, x: &Array) -> Result<Array> {
        functional::linear(x, &self.weight.get(), value(&self.bias).as_ref())
    }
}

impl LinearMap for Linear {
    fn input_dims(&self) -> usize {
        self.weight.get().shape().last().copied().unwrap_or(0)
    }

    fn output_dims(&self) -> usize {
        self.weight.get().shape().first().copied().unwrap_or(0)
    }

    fn to_dense(&self) -> Result<Linear> {
        Ok(self.clone())
    }
}

/// `x2 @ weight[i] @ x1 + bias[i]` for each output `i`.
#[derive(Debug)]
pub struct Bilinear {
    /// `[output_dims, input2_dims, input1_dims]`.
    pub weight: Param,
    /// `[output_dims]`.
    pub bias: Option<Param>,
}

module!(Bilinear { weight, bias });

impl Bilinear {
    /// A layer for inputs of sizes `first` and `second`.
    pub fn new(first: usize, second: usize, output_dims: usize, bias: bool) -> Result<Self> {
        let weight = fan_uniform(&[output_dims, second, first], first)?.into();
        Ok(Self { weight, bias: optional(bias, || fan_uniform(&[output_dims], first))? })
    }

    /// Applies the layer.
    pub fn forward(&self, x1: &Array, x2: &Array) -> Result<Array> {
        functional::bilinear(x1, x2, &self.weight.get(), value(&self.bias).as_ref())
    }
}

/// A vector for each id. An id outside the table is an error.
#[derive(Clone, Debug)]
pub struct Embedding {
    /// `[count, dims]`.
    pub weight: Param,
}

module!(Embedding { weight });

impl Embedding {
    /// A table whose values start normal, with variance `1 / dims`.
    pub fn new(count: usize, dims: usize) -> Result<Self> {
        fan_normal(&[count, dims], dims).map(Self::from_weights)
    }

    /// A layer with this table.
    pub fn from_weights(weight: impl Into<Param>) -> Self {
        Self { weight: weight.into() }
    }
}

impl Layer for Embedding {
    fn forward(&self, ids: &Array) -> Result<Array> {
        ops::take(&self.weight.get(), ids, 0)
    }
}

impl Lookup for Embedding {
    fn as_linear(&self, x: &Array) -> Result<Array> {
        functional::linear(x, &self.weight.get(), None)
    }
}

/// [`activations::prelu`] with learned slopes.
#[derive(Debug)]
pub struct PRelu {
    /// One slope, or one for each channel.
    pub weight: Param,
}

module!(PRelu { weight });

impl PRelu {
    /// `count` slopes that start at `slope`.
    pub fn new(count: usize, slope: f64) -> Result<Self> {
        Ok(Self { weight: filled(slope, count)?.into() })
    }
}

impl Layer for PRelu {
    fn forward(&self, x: &Array) -> Result<Array> {
        activations::prelu(x, &self.weight.get())
    }
}

/// [`functional::dropout`] while training, and nothing otherwise.
#[derive(Debug)]
pub struct Dropout {
    p: f64,
    spatial_dims: usize,
    mode: Mode,
}

module!(Dropout { mode });

impl Dropout {
    /// Drops each value with probability `p`.
    pub fn new(p: f64) -> Result<Self> {
        Self::of_channels(p, 0)
    }

    /// Drops whole channels of inputs with `spatial_dims` spatial axes.
    pub fn of_channels(p: f64, spatial_dims: usize) -> Result<Self> {
        ensure!((0.0..1.0).contains(&p), "dropout", "p is {p}, not in [0, 1)");
        Ok(Self { p, spatial_dims, mode: Mode::default() })
    }
}

impl Layer for Dropout {
    fn forward(&self, x: &Array) -> Result<Array> {
        let p = if self.mode.is_training() { self.p } else { 0.0 };
        functional::dropout(x, p, self.spatial_dims)
    }
}
