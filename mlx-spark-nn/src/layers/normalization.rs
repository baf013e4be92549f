//! Normalisation layers. Scales start at one and shifts at zero.

use mlx_spark_array::{Array, Result};
use mlx_spark_ops::fast;

use super::{filled, optional};
use crate::param::value;
use crate::{Layer, Mode, Param, functional, module};

/// Divides the last axis by its root mean square and applies a learned scale.
#[derive(Debug)]
pub struct RmsNorm {
    /// The scale of each feature.
    pub weight: Param,
    /// Added to the mean square.
    pub eps: f64,
}

module!(RmsNorm { weight });

impl RmsNorm {
    /// A norm over `dims` features.
    pub fn new(dims: usize, eps: f64) -> Result<Self> {
        Ok(Self::from_weights(filled(1.0, dims)?, eps))
    }

    /// A norm with this scale.
    pub fn from_weights(weight: impl Into<Param>, eps: f64) -> Self {
        Self { weight: weight.into(), eps }
    }
}

impl Layer for RmsNorm {
    fn forward(&self, x: &Array) -> Result<Array> {
        fast::rms_norm(x, Some(&self.weight.get()), self.eps as f32)
    }
}

/// What follows a standardisation: an optional scale and shift for each channel.
#[derive(Debug)]
struct Affine {
    weight: Option<Param>,
    bias: Option<Param>,
}

module!(Affine { weight, bias });

impl Affine {
    fn new(dims: usize, learned: bool) -> Result<Self> {
        let vector = |value| optional(learned, || filled(value, dims));
        Ok(Self { weight: vector(1.0)?, bias: vector(0.0)? })
    }

    fn pass_to(
        &self,
        norm: impl FnOnce(Option<&Array>, Option<&Array>) -> Result<Array>,
    ) -> Result<Array> {
        norm(value(&self.weight).as_ref(), value(&self.bias).as_ref())
    }
}

/// Standardises the last axis and applies a learned scale and shift.
#[derive(Debug)]
pub struct LayerNorm {
    affine: Affine,
    eps: f64,
}

module!(LayerNorm { affine as "" });

impl LayerNorm {
    /// A norm over `dims` features.
    pub fn new(dims: usize, eps: f64) -> Result<Self> {
        Ok(Self { affine: Affine::new(dims, true)?, eps })
    }

    /// A norm with this scale and shift.
    pub fn from_weights(weight: Option<Array>, bias: Option<Array>, eps: f64) -> Self {
        Self { affine: Affine { weight: weight.map(Param::new), bias: bias.map(Param::new) }, eps }
    }
}

impl Layer for LayerNorm {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.affine.pass_to(|weight, bias| fast::layer_norm(x, weight, bias, self.eps as f32))
    }
}

/// [`functional::instance_norm`] with its parameters.
#[derive(Debug)]
pub struct InstanceNorm {
    affine: Affine,
    eps: f64,
}

module!(InstanceNorm { affine as "" });

impl InstanceNorm {
    /// A norm of `dims` channels, with a learned scale and shift if `affine`.
    pub fn new(dims: usize, eps: f64, affine: bool) -> Result<Self> {
        Ok(Self { affine: Affine::new(dims, affine)?, eps })
    }
}

impl Layer for InstanceNorm {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.affine.pass_to(|weight, bias| functional::instance_norm(x, weight, bias, self.eps))
    }
}

/// [`functional::group_norm`] with its parameters.
#[derive(Debug)]
pub struct GroupNorm {
    /// Whether a group is a run of neighbouring channels. As in MLX, it starts false.
    pub pytorch_compatible: bool,
    groups: usize,
    affine: Affine,
    eps: f64,
}

module!(GroupNorm { affine as "" });

impl GroupNorm {
    /// A norm of `dims` channels in `groups` groups, with a learned scale and shift if `affine`.
    pub fn new(groups: usize, dims: usize, eps: f64, affine: bool) -> Result<Self> {
        Ok(Self { pytorch_compatible: false, groups, affine: Affine::new(dims, affine)?, eps })
    }
}

impl Layer for GroupNorm {
    fn forward(&self, x: &Array) -> Result<Array> {
        self.affine.pass_to(|weight, bias| {
            functional::group_norm(x, weight, bias, self.groups, self.eps, self.pytorch_compatible)
        })
    }
}

/// Standardises each channel over the batch while training, and with running statistics otherwise.
#[derive(Debug)]
pub struct BatchNorm {
    affine: Affine,
    running_mean: Param,
    running_var: Param,
    mode: Mode,
    eps: f64,
    momentum: f64,
}

module!(BatchNorm { affine as "", running_mean, running_var, mode });

impl BatchNorm {
    /// A norm of `dims` channels. Each batch moves the running statistics by `momentum`.
    pub fn new(dims: usize, eps: f64, momentum: f64, affine: bool) -> Result<Self> {
        Ok(Self {
            affine: Affine::new(dims, affine)?,
            running_mean: Param::statistic(filled(0.0, dims)?),
            running_var: Param::statistic(filled(1.0, dims)?),
            mode: Mode::default(),
            eps,
            momentum,
        })
    }
}

impl Layer for BatchNorm {
    fn forward(&self, x: &Array) -> Result<Array> {
        let (mut mean, mut var) = (self.running_mean.get(), self.running_var.get());
        if self.mode.is_training() {
            let batch = functional::batch_statistics(x)?;
            let running =
                functional::running_statistics(x, &batch.0, &batch.1, &mean, &var, self.momentum)?;
            self.running_mean.set(running.0);
            self.running_var.set(running.1);
            (mean, var) = batch;
        }
        self.affine.pass_to(|w, b| functional::batch_norm(x, &mean, &var, w, b, self.eps))
    }
}
