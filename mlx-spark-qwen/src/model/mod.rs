//! The model: one set of blocks, configured as any of the supported families.

mod attention;
mod block;
mod cache;
mod delta;
mod mtp;
mod parts;
mod pass;
mod prompt;
mod vision;

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_nn::{Module, Projection, Table, module};

pub(crate) use block::Keep;
use block::{Block, Norm, run_blocks};
pub use cache::Cache;
pub(crate) use cache::Mark;
pub(crate) use mtp::Mtp;
pub use parts::Parts;
use pass::Pass;
pub(crate) use pass::Position;
pub use prompt::Prompt;
use vision::Tower;

use crate::axes::{dims, narrow, token_row};
use crate::config::{Config, Family};
use crate::error::invalid;

/// The path of the multi-token prediction layer.
pub(crate) const MTP: &str = "mtp";
/// The path of the vision tower.
pub(crate) const TOWER: &str = "vision_tower";

struct Decoder {
    embed_tokens: Table,
    layers: Vec<Block>,
    norm: Norm,
    lm_head: Option<Projection>,
}

module!(Decoder {
    embed_tokens as "model.embed_tokens", layers as "model.layers", norm as "model.norm", lm_head
});

impl Decoder {
    fn assemble(parts: &mut dyn Parts, config: &Config) -> Result<Self> {
        let at = |name: &str| {
            format!("{}.{name}", config.family.decoder_path()).trim_start_matches('.').to_owned()
        };
        let (vocabulary, width) = (config.vocab_size, config.hidden_size);
        Ok(Self {
            embed_tokens: parts.table(&at("model.embed_tokens"), vocabulary, width)?,
            layers: (config.layers.iter().enumerate())
                .map(|(index, &kind)| {
                    Block::assemble(parts, &at(&format!("model.layers.{index}")), kind, config)
                })
                .collect::<Result<_>>()?,
            norm: Norm::assemble(parts, &at("model.norm"), width, config)?,
            lm_head: (!config.tied_embedding)
                .then(|| parts.projection(&at("lm_head"), width, vocabulary, false))
                .transpose()?,
        })
    }
}

impl Family {
    /// The path of the module that holds `model` and `lm_head`.
    fn decoder_path(self) -> &'static str {
        if self == Self::Qwen35 { "language_model" } else { "" }
    }
}

/// A language model. It is an ordinary `Module`, whose parameters have mlx-lm's paths, so it can be
/// differentiated, frozen, quantized and given adapters like any other.
pub struct Model {
    pub(crate) config: Config,
    decoder: Decoder,
    pub(crate) mtp: Option<Mtp>,
    pub(crate) tower: Option<Tower>,
    offset_norms: bool,
}

impl Module for Model {
    fn children<'a>(&'a self, visit: &mut dyn FnMut(&str, &'a dyn Module)) {
        visit(self.config.family.decoder_path(), &self.decoder);
        visit(MTP, &self.mtp);
        visit(TOWER, &self.tower);
    }

    fn children_mut<'a>(&'a mut self, visit: &mut dyn FnMut(&str, &'a mut dyn Module)) {
        visit(self.config.family.decoder_path(), &mut self.decoder);
        visit(MTP, &mut self.mtp);
        visit(TOWER, &mut self.tower);
    }
}

impl Model {
    /// Builds the architecture of `config` out of `parts`.
    pub fn assemble(config: Config, parts: &mut dyn Parts) -> Result<Self> {
        let decoder = Decoder::assemble(parts, &config)?;
        let mtp =
            (config.mtp && parts.has(MTP)).then(|| Mtp::assemble(parts, &config)).transpose()?;
        let vision = config.vision.filter(|_| parts.has(TOWER));
        let tower =
            vision.map(|shape| Tower::assemble(parts, shape, config.hidden_size)).transpose()?;
        Ok(Self { config, decoder, mtp, tower, offset_norms: parts.has_offset_norms() })
    }

    /// The architecture.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The dtype of activations and logits.
    pub fn dtype(&self) -> Result<Dtype> {
        Ok(self.embed(&token_row(&[0])?)?.dtype())
    }

    /// Whether the decoder's norms add 1 to their weights; see [`Parts::has_offset_norms`].
    pub fn has_offset_norms(&self) -> bool {
        self.offset_norms
    }

    /// Whether the multi-token prediction layer is loaded.
    pub fn has_mtp(&self) -> bool {
        self.mtp.is_some()
    }

    /// An empty cache for [`Self::forward`].
    pub fn make_cache(&self) -> Cache {
        Cache::new(&self.config.layers)
    }

    /// The logits `[B, T, V]` for token ids `[B, T]` that follow those in `cache`.
    pub fn forward(&self, ids: &Array, cache: Option<&mut Cache>) -> Result<Array> {
        self.head(&self.hidden(ids, cache)?)
    }

    /// As [`Self::forward`], but stops after the final norm: `[B, T, hidden size]`.
    pub fn hidden(&self, ids: &Array, cache: Option<&mut Cache>) -> Result<Array> {
        self.run(self.embed(ids)?, None, Keep::All, cache)
    }

    /// The logits of hidden states.
    pub fn head(&self, hidden: &Array) -> Result<Array> {
        match &self.decoder.lm_head {
            Some(head) => head.forward(hidden),
            None => self.decoder.embed_tokens.as_linear(hidden),
        }
    }

    /// As [`Self::hidden`], for one sequence that may hold images and video.
    pub fn prompt_hidden(&self, prompt: &Prompt, mut cache: Option<&mut Cache>) -> Result<Array> {
        let origin = cache.as_deref().map_or(0, Cache::next_position);
        let all = 0..prompt.len();
        let positions = prompt.positions(all.clone(), origin);
        let hidden = self.run(
            prompt.embed(self, all)?,
            positions.as_deref(),
            Keep::All,
            cache.as_deref_mut(),
        )?;
        if let Some(cache) = cache {
            cache.shift += prompt.shift();
        }
        Ok(hidden)
    }

    /// The multi-token prediction layer's logits `[1, T - 1, V]`, given the `hidden` states of
    /// `prompt`. Row `t` predicts token `t + 2`.
    pub fn mtp_logits(&self, prompt: &Prompt, hidden: &Array) -> Result<Array> {
        let mtp = self.mtp.as_ref().ok_or_else(|| invalid("the MTP layer is not loaded"))?;
        let [_, steps, _] = dims(hidden)?;
        if steps != prompt.len() || steps < 2 {
            return Err(invalid("the MTP layer needs the hidden states of two or more tokens"));
        }
        let (hidden, following) = (narrow(hidden, 1, 0..steps - 1)?, prompt.embed(self, 1..steps)?);
        let positions = prompt.positions(0..steps - 1, 0);
        self.head(&mtp.forward(&self.config, &hidden, &following, positions.as_deref(), None)?)
    }

    pub(crate) fn embed(&self, ids: &Array) -> Result<Array> {
        if ids.ndim() != 2 || !ids.dtype().is_integer() {
            let (shape, dtype) = (ids.shape(), ids.dtype());
            return Err(invalid(format!(
                "token ids must be integers of shape [B, T], not {dtype} {shape:?}"
            )));
        }
        self.decoder.embed_tokens.forward(ids)
    }

    /// The final hidden states of embedded tokens.
    pub(crate) fn run(
        &self,
        x: Array,
        positions: Option<&[Position]>,
        keep: Keep,
        cache: Option<&mut Cache>,
    ) -> Result<Array> {
        let [batch, steps, _] = dims(&x)?;
        let pass = Pass::new(&self.config, [batch, steps], positions, cache.as_deref())?;
        self.decoder.norm.forward(&run_blocks(&self.decoder.layers, x, keep, &pass, cache)?)
    }
}
