//! Gated DeltaNet: a short causal convolution, then a recurrent state updated by the delta rule.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_nn::activations::{silu, softplus};
use mlx_spark_nn::{Param, Projection, module};
use mlx_spark_ops::{add, concatenate, exp, fast, multiply, negative, sigmoid, r#where};

use super::Parts;
use super::block::{Norm, silu_gated};
use super::pass::Pass;
use crate::axes::{dims, last_steps, narrow};
use crate::config::{Config, DeltaConfig};

/// Added to the sum of squares when queries and keys are normalised. No config field sets it.
const L2_EPS: f32 = 1e-6;

/// What a layer remembers of a sequence. Unlike keys and values, it cannot be cut back.
#[derive(Clone)]
pub(crate) struct Memory {
    /// The convolution's last inputs, `[B, taps - 1, channels]`.
    pub history: Array,
    /// `[B, value heads, value size, key size]`, in `float32`.
    pub state: Array,
}

impl Memory {
    pub fn empty(shape: &DeltaConfig, batch: usize, dtype: Dtype) -> Result<Self> {
        let state = [batch, shape.value_heads, shape.value_dim, shape.key_dim];
        Ok(Self {
            history: Array::constant(0.0, &[batch, shape.conv_taps - 1, shape.channels()], dtype)?,
            state: Array::constant(0.0, &state, dtype.accumulator())?,
        })
    }
}

/// A layer's place in a cache.
#[derive(Clone, Default)]
pub(crate) struct Recurrent {
    pub memory: Option<Memory>,
    /// The last pass, if it was tentative.
    pub tentative: Option<Steps>,
}

/// The inputs of the rule for a run of steps. Keeping them lets any prefix of the run be replayed
/// without reading a weight.
#[derive(Clone)]
pub(crate) struct Steps {
    /// The earlier history, followed by the run's inputs to the convolution.
    window: Array,
    /// Queries, keys, values, decay and write strength, each with time on axis 1.
    operands: [Array; 5],
    state_before: Array,
}

impl Steps {
    /// The output of the first `count` steps, and the memory after them.
    pub fn run(&self, count: usize) -> Result<(Array, Memory)> {
        let [q, k, v, decay, beta] = self.operands.each_ref().map(|x| narrow(x, 1, 0..count));
        let (output, state) = fast::gated_delta_update(
            &q?,
            &k?,
            &v?,
            &decay?,
            &beta?,
            Some(&self.state_before),
            None,
        )?;
        let remembered = self.window.shape()[1] - self.operands[0].shape()[1];
        let history = narrow(&self.window, 1, count..count + remembered)?.contiguous()?;
        Ok((output, Memory { history, state }))
    }
}

pub(super) struct Delta {
    in_proj_qkv: Projection,
    in_proj_z: Projection,
    in_proj_a: Projection,
    in_proj_b: Projection,
    out_proj: Projection,
    /// `[channels, taps, 1]`; the last tap meets the newest token.
    conv: Param,
    a_log: Param,
    dt_bias: Param,
    norm: Norm,
    shape: DeltaConfig,
}

module!(Delta {
    in_proj_qkv, in_proj_z, in_proj_a, in_proj_b, out_proj,
    conv as "conv1d.weight", a_log as "A_log", dt_bias, norm
});

impl Delta {
    pub fn assemble(parts: &mut dyn Parts, path: &str, config: &Config) -> Result<Self> {
        let at = |name: &str| format!("{path}.{name}");
        let (shape, width) = (config.delta, config.hidden_size);
        let (heads, values) = (shape.value_heads, shape.value_heads * shape.value_dim);
        Ok(Self {
            in_proj_qkv: parts.projection(&at("in_proj_qkv"), width, shape.channels(), false)?,
            in_proj_z: parts.projection(&at("in_proj_z"), width, values, false)?,
            in_proj_a: parts.projection(&at("in_proj_a"), width, heads, false)?,
            in_proj_b: parts.projection(&at("in_proj_b"), width, heads, false)?,
            out_proj: parts.projection(&at("out_proj"), values, width, false)?,
            conv: parts.tensor(&at("conv1d.weight"), &[shape.channels(), shape.conv_taps, 1])?,
            a_log: parts.tensor(&at("A_log"), &[heads])?,
            dt_bias: parts.tensor(&at("dt_bias"), &[heads])?,
            norm: Norm::assemble(parts, &at("norm"), shape.value_dim, config)?.without_offset(),
            shape,
        })
    }

    /// The output for the last `wanted` steps of `x`.
    pub fn forward(
        &self,
        x: &Array,
        wanted: usize,
        pass: &Pass,
        cache: Option<&mut Recurrent>,
    ) -> Result<Array> {
        let DeltaConfig { value_heads, value_dim, .. } = self.shape;
        let [batch, count, _] = dims(x)?;
        let remembered = cache.as_ref().and_then(|cache| cache.memory.clone());
        let before = remembered.map_or_else(|| Memory::empty(&self.shape, batch, x.dtype()), Ok)?;
        let steps = self.steps(x, before, pass)?;
        let (output, memory) = steps.run(count)?;
        if let Some(cache) = cache {
            *cache = Recurrent { memory: Some(memory), tentative: pass.tentative.then_some(steps) };
        }

        let gate = self.in_proj_z.forward(&last_steps(x, wanted)?)?;
        let gate = gate.reshape(&[batch, wanted, value_heads, value_dim])?;
        let gated = silu_gated(&self.norm.forward(&last_steps(&output, wanted)?)?, &gate)?;
        self.out_proj.forward(&gated.reshape(&[batch, wanted, value_heads * value_dim])?)
    }

    fn steps(&self, x: &Array, before: Memory, pass: &Pass) -> Result<Steps> {
        let DeltaConfig { key_heads, key_dim, value_heads, value_dim, .. } = self.shape;
        let [batch, count, _] = dims(x)?;
        let mut inputs = self.in_proj_qkv.forward(x)?;
        if let Some(real) = &pass.real_steps {
            // Padding comes first. Zero inputs give zero keys, which leave a zero state as it is.
            inputs = r#where(real, inputs, 0.0)?;
        }
        let window = concatenate(&[before.history, inputs], 1)?;
        let mixed = self.convolve(&window, count)?;
        let heads = |start: usize, heads: usize, size: usize| {
            narrow(&mixed, 2, start..start + heads * size)?.reshape(&[batch, count, heads, size])
        };
        let keys = key_heads * key_dim;
        let q = with_length(&heads(0, key_heads, key_dim)?, (key_dim as f64).powf(-0.5))?;
        let k = with_length(&heads(keys, key_heads, key_dim)?, 1.0)?;
        let v = heads(2 * keys, value_heads, value_dim)?;

        let wide = |x: Array| x.astype(Dtype::F32);
        let step = softplus(&add(wide(self.in_proj_a.forward(x)?)?, wide(self.dt_bias.get())?)?)?;
        let decay = exp(&negative(&multiply(exp(&wide(self.a_log.get())?)?, step)?)?)?;
        let beta = sigmoid(&wide(self.in_proj_b.forward(x)?)?)?;
        Ok(Steps { window, operands: [q, k, v, decay, beta], state_before: before.state })
    }

    /// The activated convolution, as shifted products that fuse into one elementwise kernel.
    fn convolve(&self, window: &Array, count: usize) -> Result<Array> {
        let mut taps = self.conv.get().transpose(&[1, 2, 0])?;
        if count > 1 {
            taps = taps.contiguous()?;
        }
        let product = |tap: usize| {
            let inputs = narrow(window, 1, tap..tap + count)?.astype(Dtype::F32)?;
            multiply(inputs, narrow(&taps, 0, tap..tap + 1)?.astype(Dtype::F32)?)
        };
        let sum =
            (1..self.shape.conv_taps).try_fold(product(0)?, |sum, tap| add(sum, product(tap)?))?;
        silu(&sum)?.astype(window.dtype())
    }
}

/// `length * x / sqrt(sum(x^2) + eps)` over the last axis: an RMS norm with a constant gain.
fn with_length(x: &Array, length: f64) -> Result<Array> {
    let size = x.shape()[x.ndim() - 1];
    let gain = Array::constant(length / (size as f64).sqrt(), &[size], x.dtype())?;
    fast::rms_norm(x, Some(&gain), L2_EPS / size as f32)
}
