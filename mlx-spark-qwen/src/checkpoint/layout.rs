//! The two ways in which checkpoints name and lay out tensors: as published, and as MLX has them.
//!
//! In memory a model has MLX's names and axis orders. Its norms keep whichever convention the file
//! had, because adding the 1 beforehand would round the gain.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_io::safetensors;
use mlx_spark_ops::add;

use crate::config::{Config, Family};
use crate::model::{MTP, TOWER};

/// The part of a model that a tensor belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The decoder, its embedding and its head.
    Language,
    /// The vision tower.
    Vision,
    /// The multi-token prediction layer.
    Mtp,
    /// A stored copy of what the model derives, such as a tied head or rotary frequencies; or a
    /// scale for activations or the cache, which are never quantized.
    Redundant,
}

impl Part {
    /// Every part.
    pub const ALL: [Self; 4] = [Self::Language, Self::Vision, Self::Mtp, Self::Redundant];

    /// The part's name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Language => "language",
            Self::Vision => "vision",
            Self::Mtp => "mtp",
            Self::Redundant => "redundant",
        }
    }

    pub(super) fn of(path: &str, config: &Config) -> Self {
        let name = path.rsplit('.').next().unwrap_or_default();
        match path.split('.').next() {
            _ if ["input_scale", "input_global_scale", "k_scale", "v_scale"].contains(&name) => {
                Self::Redundant
            }
            Some(TOWER) => Self::Vision,
            Some(MTP) => Self::Mtp,
            _ if path.ends_with(".rotary_emb.inv_freq") => Self::Redundant,
            _ if config.tied_embedding && path.ends_with("lm_head.weight") => Self::Redundant,
            _ => Self::Language,
        }
    }
}

/// Stored prefixes and what they become. The first that matches applies.
const RENAMES: [(&str, &str); 5] = [
    ("model.language_model.", "language_model.model."),
    ("model.visual.", "vision_tower."),
    ("model.", "language_model.model."),
    ("lm_head.", "language_model.lm_head."),
    ("language_model.mtp.", "mtp."),
];

/// The parameter path of a tensor stored as `name`.
pub(super) fn path_of(name: &str, family: Family) -> String {
    let renamed = |(from, to): &(&str, &str)| Some(format!("{to}{}", name.strip_prefix(from)?));
    RENAMES
        .iter()
        .filter(|_| family == Family::Qwen35)
        .find_map(renamed)
        .unwrap_or_else(|| name.to_owned())
}

/// The name under which the parameter at `path` is published.
pub(super) fn published_name(path: &str) -> String {
    let renamed = |(from, to): &(&str, &str)| Some(format!("{from}{}", path.strip_prefix(to)?));
    RENAMES
        .iter()
        .filter(|(_, to)| *to != "mtp.")
        .find_map(renamed)
        .unwrap_or_else(|| path.to_owned())
}

/// Whether a `qwen3_5` checkpoint is laid out as published. The convolution's shape is the only
/// safe sign: the presence of `mtp.*` and the norms' means have both misled other loaders.
pub(super) fn is_published(files: &safetensors::Checkpoint) -> bool {
    match files.tensors().find(|tensor| tensor.name.ends_with(".conv1d.weight")) {
        Some(convolution) => convolution.shape.last() != Some(&1),
        None => !files.tensors().any(|tensor| tensor.name.starts_with("language_model.")),
    }
}

/// Whether a tensor stays in its stored dtype. These two set how long the recurrent state
/// remembers, and are only ever used in `float32`.
pub(super) fn keeps_precision(path: &str) -> bool {
    path.ends_with(".A_log") || path.ends_with(".dt_bias")
}

/// A published tensor with its axes in MLX's order, which puts a convolution's input channels last.
pub(super) fn with_mlx_axes(path: &str, published: Array) -> Result<Array> {
    match published.ndim() {
        3 if path.ends_with(".conv1d.weight") => published.transpose(&[0, 2, 1])?.contiguous(),
        5 if path.ends_with(".patch_embed.proj.weight") => {
            published.transpose(&[0, 2, 3, 4, 1])?.contiguous()
        }
        _ => Ok(published),
    }
}

/// A published parameter with the 1 added, if it is the weight of a norm that adds one.
pub(super) fn with_whole_gain(path: &str, value: Array) -> Result<Array> {
    let is_norm = path.rsplit('.').nth(1).is_some_and(|module| module.contains("norm"));
    let has_plain_gain = path.starts_with(TOWER) || path.ends_with(".linear_attn.norm.weight");
    if !is_norm || has_plain_gain {
        return Ok(value);
    }
    add(value.astype(Dtype::F32)?, 1.0)?.astype(value.dtype())
}
