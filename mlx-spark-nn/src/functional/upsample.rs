//! Resampling. Every filter here is separable, so each axis is resampled in turn.

use std::str::FromStr;

use mlx_spark_array::{Array, Error, Result, bail, ensure};
use mlx_spark_ops as ops;

use crate::precision::widened;

const OP: &str = "upsample";
/// The longest axis, before or after. It bounds the tables that are built on the host.
const MAX_LENGTH: usize = 1 << 26;

/// How values between samples are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// The nearest sample.
    Nearest,
    /// The line through two samples.
    Linear,
    /// Keys' cubic through four.
    Cubic,
}

impl FromStr for Interpolation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "nearest" => Ok(Self::Nearest),
            "linear" => Ok(Self::Linear),
            "cubic" => Ok(Self::Cubic),
            _ => bail!(Value, OP, "mode must be 'nearest', 'linear' or 'cubic', not {name:?}"),
        }
    }
}

/// Multiplies the size of each spatial axis of `[batch, spatial.., channels]` by its scale, rounding
/// down.
///
/// `align_corners` makes the first and last samples of the input and output coincide. `antialias`
/// widens the filter when shrinking, and gives the cubic Pillow's coefficient, -0.5, not -0.75.
pub fn upsample(
    x: &Array,
    scales: &[f64],
    mode: Interpolation,
    align_corners: bool,
    antialias: bool,
) -> Result<Array> {
    ensure!(
        x.ndim() >= 3 && scales.len() == x.ndim() - 2,
        OP,
        "needs [batch, spatial.., channels] and a scale for each spatial axis, not {x:?} and {scales:?}"
    );
    ensure!(
        !antialias || (!align_corners && mode != Interpolation::Nearest),
        OP,
        "antialias needs linear or cubic mode, without align_corners"
    );
    let resample = |x: &Array| {
        (1..).zip(scales).try_fold(x.clone(), |x, (axis, &scale)| {
            let from = x.shape()[axis];
            let to = (from as f64 * scale) as usize;
            ensure!(
                to > 0 && from.max(to) <= MAX_LENGTH,
                OP,
                "scaling a size of {from} by {scale} must give a size from 1 to {MAX_LENGTH}"
            );
            let resize = Resize { from, to, scale, mode, align_corners, antialias };
            if mode == Interpolation::Nearest {
                resize.pick(&x, axis)
            } else {
                resize.blend(&x, axis)
            }
        })
    };
    if mode == Interpolation::Nearest { resample(x) } else { widened(x, resample) }
}

/// The resampling of one axis.
struct Resize {
    from: usize,
    to: usize,
    scale: f64,
    mode: Interpolation,
    align_corners: bool,
    antialias: bool,
}

impl Resize {
    fn pick(&self, x: &Array, axis: usize) -> Result<Array> {
        let ratio = self.from as f64 / self.to as f64;
        let source = |i: usize| match self.to < self.from {
            true => (i * self.from / self.to) as u32,
            false => ((i as f64 + 0.5) * ratio - 0.5).round_ties_even() as u32,
        };
        let sources = Vec::from_iter((0..self.to).map(source));
        ops::take(x, &Array::from_slice(&sources, &[self.to])?, axis as isize)
    }

    /// Where output `i` lies among the input's samples.
    fn position(&self, i: usize) -> f64 {
        let (last_in, last_out) = ((self.from - 1) as f64, (self.to - 1) as f64);
        if self.align_corners {
            i as f64 * last_in / last_out.max(1.0)
        } else {
            last_in / 2.0 + (i as f64 - last_out / 2.0) / self.scale
        }
    }

    fn filter(&self, distance: f64) -> f64 {
        let a = if self.antialias { -0.5 } else { -0.75 };
        match (self.mode, distance.abs()) {
            (Interpolation::Cubic, d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Interpolation::Cubic, d @ ..2.0) => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
            (_, d) => (1.0 - d).max(0.0),
        }
    }

    fn blend(&self, x: &Array, axis: usize) -> Result<Array> {
        let width = if self.antialias { self.scale.recip().max(1.0) } else { 1.0 };
        let reach = (width * if self.mode == Interpolation::Cubic { 2.0 } else { 1.0 }).ceil();
        let taps = 2 * reach as usize;
        let (mut sources, mut weights) = (Vec::new(), Vec::new());
        for i in 0..self.to {
            let position = self.position(i);
            for tap in 0..taps {
                let sample = position.floor() - reach + 1.0 + tap as f64;
                let clamped = sample.clamp(0.0, (self.from - 1) as f64);
                // Past an edge, an antialiasing filter is cut off; the others repeat the last sample.
                let cut_off = self.antialias && clamped != sample;
                sources.push(clamped as u32);
                weights.push(if cut_off { 0.0 } else { self.filter((sample - position) / width) });
            }
            let total: f64 = weights[i * taps..].iter().sum();
            weights[i * taps..].iter_mut().for_each(|weight| *weight /= total);
        }
        let mut shape = vec![1; x.ndim() + 1 - axis];
        shape[..2].copy_from_slice(&[self.to, taps]);
        let weights = Array::from_slice(&weights, &shape)?.astype(x.dtype())?;
        let samples = ops::take(x, &Array::from_slice(&sources, &[self.to, taps])?, axis as isize)?;
        ops::sum(&ops::multiply(samples, weights)?, axis as isize + 1, false)
    }
}
