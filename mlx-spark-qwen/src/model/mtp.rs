//! The multi-token prediction layer, which guesses the token after the next.

use mlx_spark_array::{Array, Result};
use mlx_spark_nn::{Projection, module};
use mlx_spark_ops::concatenate;

use super::block::{Block, Keep, Norm, run_blocks};
use super::pass::{Pass, Position};
use super::{Cache, MTP, Parts};
use crate::axes::dims;
use crate::config::{Config, LayerKind};

pub(crate) struct Mtp {
    pre_fc_norm_embedding: Norm,
    pre_fc_norm_hidden: Norm,
    fc: Projection,
    layers: Vec<Block>,
    norm: Norm,
}

module!(Mtp { pre_fc_norm_embedding, pre_fc_norm_hidden, fc, layers, norm });

impl Mtp {
    pub fn assemble(parts: &mut dyn Parts, config: &Config) -> Result<Self> {
        let at = |name: &str| format!("{MTP}.{name}");
        let width = config.hidden_size;
        Ok(Self {
            pre_fc_norm_embedding: Norm::assemble(
                parts,
                &at("pre_fc_norm_embedding"),
                width,
                config,
            )?,
            pre_fc_norm_hidden: Norm::assemble(parts, &at("pre_fc_norm_hidden"), width, config)?,
            fc: parts.projection(&at("fc"), 2 * width, width, false)?,
            layers: vec![Block::assemble(parts, &at("layers.0"), LayerKind::Attention, config)?],
            norm: Norm::assemble(parts, &at("norm"), width, config)?,
        })
    }

    pub fn make_cache() -> Cache {
        Cache::new(&[LayerKind::Attention])
    }

    /// Slot `t` takes the model's final hidden state at token `t`, with that token's position, and
    /// the embedding of token `t + 1`. Under the model's head, its output predicts token `t + 2`.
    pub fn forward(
        &self,
        config: &Config,
        hidden: &Array,
        following: &Array,
        positions: Option<&[Position]>,
        cache: Option<&mut Cache>,
    ) -> Result<Array> {
        let [batch, steps, _] = dims(hidden)?;
        let pass = Pass::new(config, [batch, steps], positions, cache.as_deref())?;
        let halves = [
            self.pre_fc_norm_embedding.forward(following)?,
            self.pre_fc_norm_hidden.forward(hidden)?,
        ];
        let x = self.fc.forward(&concatenate(&halves, 2)?)?;
        self.norm.forward(&run_blocks(&self.layers, x, Keep::All, &pass, cache)?)
    }
}
