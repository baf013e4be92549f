//! One decoder layer: a mixer of tokens and an MLP, each behind a norm.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_nn::activations::silu;
use mlx_spark_nn::{Param, Projection, module};
use mlx_spark_ops::{add, fast, multiply};

use super::Parts;
use super::attention::Attention;
use super::cache::{Cache, LayerState};
use super::delta::Delta;
use super::pass::Pass;
use crate::axes::last_steps;
use crate::config::{Config, LayerKind};

/// `rms(x) * weight`, or with an offset `rms(x) * (1 + weight)`, rounded once.
pub(super) struct Norm {
    weight: Param,
    offset: bool,
    eps: f32,
}

module!(Norm { weight });

impl Norm {
    pub fn assemble(
        parts: &mut dyn Parts,
        path: &str,
        width: usize,
        config: &Config,
    ) -> Result<Self> {
        let weight = parts.tensor(&format!("{path}.weight"), &[width])?;
        Ok(Self { weight, offset: parts.has_offset_norms(), eps: config.norm_eps as f32 })
    }

    /// This norm with a plain gain, whatever the convention of the others.
    pub fn without_offset(self) -> Self {
        Self { offset: false, ..self }
    }

    pub fn forward(&self, x: &Array) -> Result<Array> {
        let weight = self.weight.get().astype(x.dtype())?;
        if self.offset {
            fast::offset_rms_norm(x, &weight, self.eps)
        } else {
            fast::rms_norm(x, Some(&weight), self.eps)
        }
    }
}

/// `x * silu(gate)`, computed in `float32` and rounded once.
pub(super) fn silu_gated(x: &Array, gate: &Array) -> Result<Array> {
    multiply(x.astype(Dtype::F32)?, silu(&gate.astype(Dtype::F32)?)?)?.astype(x.dtype())
}

struct Mlp {
    gate_proj: Projection,
    up_proj: Projection,
    down_proj: Projection,
}

module!(Mlp { gate_proj, up_proj, down_proj });

impl Mlp {
    fn assemble(parts: &mut dyn Parts, path: &str, config: &Config) -> Result<Self> {
        let (outer, inner) = (config.hidden_size, config.intermediate_size);
        let mut projection = |name: &str, inputs, outputs| {
            parts.projection(&format!("{path}.{name}"), inputs, outputs, config.mlp_bias)
        };
        Ok(Self {
            gate_proj: projection("gate_proj", outer, inner)?,
            up_proj: projection("up_proj", outer, inner)?,
            down_proj: projection("down_proj", inner, outer)?,
        })
    }

    fn forward(&self, x: &Array) -> Result<Array> {
        self.down_proj.forward(&silu_gated(&self.up_proj.forward(x)?, &self.gate_proj.forward(x)?)?)
    }
}

/// Exactly one of the two mixers is present.
pub(super) struct Block {
    input_layernorm: Norm,
    self_attn: Option<Attention>,
    linear_attn: Option<Delta>,
    post_attention_layernorm: Norm,
    mlp: Mlp,
}

module!(Block { input_layernorm, self_attn, linear_attn, post_attention_layernorm, mlp });

impl Block {
    pub fn assemble(
        parts: &mut dyn Parts,
        path: &str,
        kind: LayerKind,
        config: &Config,
    ) -> Result<Self> {
        let at = |name: &str| format!("{path}.{name}");
        let width = config.hidden_size;
        Ok(Self {
            input_layernorm: Norm::assemble(parts, &at("input_layernorm"), width, config)?,
            self_attn: (kind == LayerKind::Attention)
                .then(|| Attention::assemble(parts, &at("self_attn"), config))
                .transpose()?,
            linear_attn: (kind == LayerKind::Delta)
                .then(|| Delta::assemble(parts, &at("linear_attn"), config))
                .transpose()?,
            post_attention_layernorm: Norm::assemble(
                parts,
                &at("post_attention_layernorm"),
                width,
                config,
            )?,
            mlp: Mlp::assemble(parts, &at("mlp"), config)?,
        })
    }

    /// The layer's output for the last `wanted` steps of `x`. All steps reach the state.
    fn forward(
        &self,
        x: &Array,
        wanted: usize,
        pass: &Pass,
        state: Option<&mut LayerState>,
    ) -> Result<Array> {
        let normed = self.input_layernorm.forward(x)?;
        let mixed = match (&self.self_attn, &self.linear_attn) {
            (Some(attention), _) => attention.forward(
                &normed,
                wanted,
                pass,
                state.map(LayerState::attention).transpose()?,
            ),
            (_, Some(delta)) => {
                delta.forward(&normed, wanted, pass, state.map(LayerState::delta).transpose()?)
            }
            (None, None) => unreachable!("a block is assembled with one mixer"),
        };
        let x = add(last_steps(x, wanted)?, mixed?)?;
        add(&x, self.mlp.forward(&self.post_attention_layernorm.forward(&x)?)?)
    }
}

/// Which steps' hidden states a pass returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    All,
    /// The last layer then works on the other steps only as far as its state needs.
    Last,
}

/// Runs `blocks` in turn on `x`. The cache advances only if the whole graph was built.
pub(super) fn run_blocks(
    blocks: &[Block],
    mut x: Array,
    keep: Keep,
    pass: &Pass,
    cache: Option<&mut Cache>,
) -> Result<Array> {
    let steps = x.shape()[1];
    let mut states = cache.as_ref().map(|cache| cache.states_for(blocks.len())).transpose()?;
    for (index, block) in blocks.iter().enumerate() {
        let wanted = if keep == Keep::Last && index + 1 == blocks.len() { 1 } else { steps };
        x = block.forward(&x, wanted, pass, states.as_mut().map(|states| &mut states[index]))?;
    }
    if let (Some(cache), Some(states)) = (cache, states) {
        cache.advance(states, x.shape()[0], steps);
    }
    Ok(x)
}
