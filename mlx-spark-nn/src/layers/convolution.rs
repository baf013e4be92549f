//! Convolutions over `N` spatial axes, with the channels last.

use mlx_spark_array::{Array, Result};

use super::{filled, optional};
use crate::init::conv_weight;
use crate::param::value;
use crate::{Layer, Param, functional, module};

/// A convolution of `[batch, spatial.., channels]`. Its sizes can be set after it is made.
#[derive(Debug)]
pub struct Conv<const N: usize> {
    /// `[out_channels, kernel.., in_channels / groups]`.
    pub weight: Param,
    /// `[out_channels]`.
    pub bias: Option<Param>,
    /// The distance between windows; 1 at first.
    pub stride: [usize; N],
    /// Zeros at both ends of each axis; none at first.
    pub padding: [usize; N],
    /// The distance between a window's taps; 1 at first.
    pub dilation: [usize; N],
    /// How many separate groups the channels form.
    pub groups: usize,
}

/// A convolution of sequences.
pub type Conv1d = Conv<1>;
/// A convolution of images.
pub type Conv2d = Conv<2>;
/// A convolution of volumes.
pub type Conv3d = Conv<3>;

module!(Conv<1> { weight, bias });
module!(Conv<2> { weight, bias });
module!(Conv<3> { weight, bias });

impl<const N: usize> Conv<N> {
    /// A layer with a random weight and, if `bias`, a bias of zeros.
    pub fn new(
        in_channels: usize,
        out_channels: usize,
        kernel: [usize; N],
        groups: usize,
        bias: bool,
    ) -> Result<Self> {
        let weight = conv_weight(in_channels, out_channels, &kernel, groups)?.into();
        let bias = optional(bias, || filled(0.0, out_channels))?;
        Ok(Self { weight, bias, stride: [1; N], padding: [0; N], dilation: [1; N], groups })
    }
}

impl<const N: usize> Layer for Conv<N>
where
    Self: crate::Module,
{
    fn forward(&self, x: &Array) -> Result<Array> {
        let Self { stride, padding, dilation, groups, .. } = self;
        let (weight, bias) = (self.weight.get(), value(&self.bias));
        functional::conv(x, &weight, bias.as_ref(), stride, padding, dilation, *groups)
    }
}

/// The transpose of a [`Conv`], which enlarges where that shrinks.
#[derive(Debug)]
pub struct ConvTranspose<const N: usize> {
    /// The parameters and sizes. Its weight still has this layer's output channels first.
    pub conv: Conv<N>,
    /// Added to the end of each axis of the output.
    pub output_padding: [usize; N],
}

module!(ConvTranspose<1> { conv as "" });
module!(ConvTranspose<2> { conv as "" });
module!(ConvTranspose<3> { conv as "" });

impl<const N: usize> ConvTranspose<N> {
    /// A layer with a random weight and, if `bias`, a bias of zeros.
    pub fn new(inputs: usize, outputs: usize, kernel: [usize; N], bias: bool) -> Result<Self> {
        Ok(Self { conv: Conv::new(inputs, outputs, kernel, 1, bias)?, output_padding: [0; N] })
    }
}

impl<const N: usize> Layer for ConvTranspose<N>
where
    Self: crate::Module,
{
    fn forward(&self, x: &Array) -> Result<Array> {
        let Conv { weight, bias, stride, padding, dilation, .. } = &self.conv;
        let (weight, bias, extra) = (weight.get(), value(bias), &self.output_padding);
        functional::conv_transpose(x, &weight, bias.as_ref(), stride, padding, dilation, extra)
    }
}
