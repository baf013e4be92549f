//! What all layers of one forward pass share: positions, padding and room in the cache.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_ops::{add, concatenate, fast, multiply, subtract};

use super::Cache;
use crate::axes::narrow;
use crate::config::{Config, RopeConfig};
use crate::error::invalid;

/// A token's position in time, height and width. The three are equal in text.
pub(crate) type Position = [i32; 3];

/// The cosine and sine of one angle for each rotated pair.
pub(super) struct Angles {
    pub cos: Array,
    pub sin: Array,
}

impl Angles {
    /// From `[steps, pairs]` angles, which are reduced in `float64`.
    pub fn new(angles: &[f64], pairs: usize) -> Result<Self> {
        let table = |function: fn(f64) -> f64| {
            vector(angles.iter().copied().map(function))?.reshape(&[angles.len() / pairs, pairs])
        };
        Ok(Self { cos: table(f64::cos)?, sin: table(f64::sin)? })
    }

    /// Turns the pairs `(i, i + pairs)` of `x`, `[B, H, T, D]`, by the last `T` rows of angles.
    pub fn rotate(&self, x: &Array) -> Result<Array> {
        let (steps, pairs, width) = (self.cos.shape()[0], self.cos.shape()[1], x.shape()[3]);
        let rows = steps - x.shape()[2]..steps;
        let (cos, sin) = (narrow(&self.cos, 0, rows.clone())?, narrow(&self.sin, 0, rows)?);
        let half = |start: usize| narrow(x, 3, start..start + pairs)?.astype(Dtype::F32);
        let (a, b) = (half(0)?, half(pairs)?);
        let first = subtract(multiply(&a, &cos)?, multiply(&b, &sin)?)?.astype(x.dtype())?;
        let second = add(multiply(&b, &cos)?, multiply(&a, &sin)?)?.astype(x.dtype())?;
        concatenate(&[first, second, narrow(x, 3, 2 * pairs..width)?], 3)
    }
}

enum Rotation {
    /// Consecutive positions, from this one in each sequence.
    Text(Array),
    Spatial(Angles),
}

pub(super) struct Pass {
    /// The tokens already in the cache.
    pub start: usize,
    /// The tokens for which the cache's keys and values should have room.
    pub capacity: usize,
    /// Whether layers keep what they need to take these steps back.
    pub tentative: bool,
    /// `[B, 1, 1, start + T]`, false at padding; absent when there is none.
    pub visible_keys: Option<Array>,
    /// `[B, T, 1]`, false at padding; absent when these steps hold none.
    pub real_steps: Option<Array>,
    steps: usize,
    rope: RopeConfig,
    rotation: Rotation,
    /// With scaled positions: the reciprocal of each pair's frequency.
    periods: Option<Array>,
    /// With YaRN: the factor on each dimension of a head.
    gains: Option<Array>,
}

impl Pass {
    /// A pass over `[batch, steps]` tokens that follow those in `cache`. Without `positions`, they
    /// are text.
    pub fn new(
        config: &Config,
        [batch, steps]: [usize; 2],
        positions: Option<&[Position]>,
        cache: Option<&Cache>,
    ) -> Result<Self> {
        let start = cache.map_or(0, Cache::len);
        let end = start + steps;
        if batch == 0 || steps == 0 {
            return Err(invalid("there are no tokens to process"));
        }
        if end > config.context {
            let context = config.context;
            return Err(invalid(format!(
                "{end} tokens do not fit the model's context of {context}"
            )));
        }
        let padding = cache.map(|cache| cache.padding_for(batch)).transpose()?.unwrap_or_default();
        let real = |from: usize, shape: &[usize]| {
            let flags = padding.iter().flat_map(|&pad| (from..end).map(move |index| index >= pad));
            let padded = padding.iter().any(|&pad| pad > from);
            padded.then(|| Array::from_slice(&flags.collect::<Vec<_>>(), shape)).transpose()
        };
        let next = cache.map_or(0, Cache::next_position);
        let rope = config.rope;
        let gain = |dimension| if dimension < rope.dims { rope.gain() } else { 1.0 };
        let rotation = match positions {
            Some(positions) => Rotation::Spatial(spatial_angles(&rope, positions)?),
            None if padding.is_empty() => Rotation::Text(Array::from_slice(&[next], &[1])?),
            None => {
                let firsts: Vec<i32> = padding.iter().map(|&pad| next - pad as i32).collect();
                Rotation::Text(Array::from_slice(&firsts, &[batch])?)
            }
        };
        Ok(Self {
            start,
            capacity: cache.map_or(0, |cache| cache.capacity_for(end).min(config.context)),
            tentative: cache.is_some_and(Cache::is_tentative),
            visible_keys: real(0, &[batch, 1, 1, end])?,
            real_steps: real(start, &[batch, steps, 1])?,
            steps,
            rope,
            rotation,
            periods: rope
                .scaling
                .map(|_| vector(rope.frequencies().into_iter().map(f64::recip)))
                .transpose()?,
            gains: (rope.gain() != 1.0)
                .then(|| vector((0..config.attention.head_dim).map(gain)))
                .transpose()?,
        })
    }

    /// Rotates `x`, `[B, H, T, D]`, whose rows are the last `T` steps of this pass.
    pub fn rotate(&self, x: &Array) -> Result<Array> {
        let RopeConfig { dims, theta, .. } = self.rope;
        let rotated = match &self.rotation {
            Rotation::Spatial(angles) => angles.rotate(x)?,
            Rotation::Text(firsts) => {
                let skipped = (self.steps - x.shape()[2]) as i32;
                let offsets = if skipped == 0 { firsts.clone() } else { add(firsts, skipped)? };
                let base = self.periods.is_none().then_some(theta as f32);
                fast::rope(x, dims, false, base, 1.0, offsets, self.periods.as_ref())?
            }
        };
        match &self.gains {
            Some(gains) => multiply(rotated, gains)?.astype(x.dtype()),
            None => Ok(rotated),
        }
    }
}

fn vector(values: impl Iterator<Item = f64>) -> Result<Array> {
    let values: Vec<f32> = values.map(|value| value as f32).collect();
    Array::from_slice(&values, &[values.len()])
}

/// Pairs take time, height and width in turn, until height and width have had their share.
fn spatial_angles(rope: &RopeConfig, positions: &[Position]) -> Result<Angles> {
    let axis = |pair: usize| if pair < 3 * rope.sections[pair % 3] { pair % 3 } else { 0 };
    let rates = rope.frequencies();
    let angles = positions.iter().flat_map(|at| {
        rates.iter().enumerate().map(move |(pair, rate)| f64::from(at[axis(pair)]) * rate)
    });
    Angles::new(&angles.collect::<Vec<_>>(), rates.len())
}
