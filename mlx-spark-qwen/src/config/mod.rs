//! A model's `config.json`, checked and reduced to what the blocks need.

mod quantization;
mod rope;

use std::path::Path;

use mlx_spark_array::{Dtype, Result};
use mlx_spark_io::read_json;
use serde_json::{Map, Value, json};

pub use quantization::Quantization;
pub use rope::{RopeConfig, RopeScaling};

use crate::json::Fields;

// With these limits no product of sizes overflows, and a hostile file is refused at once.
const MAX_LAYERS: usize = 1024;
const MAX_HEADS: usize = 4096;
const MAX_WIDTH: usize = 1 << 22;
const MAX_CONTEXT: usize = 1 << 30;

/// The architectures that load, by `model_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `qwen3_5`: Gated DeltaNet and gated attention. Qwen3.8-27B is one.
    Qwen35,
    /// `qwen3`: attention with normalised queries and keys.
    Qwen3,
    /// `qwen2`: attention with biased queries, keys and values.
    Qwen2,
    /// `llama`: plain attention.
    Llama,
}

/// What mixes tokens in a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerKind {
    /// Causal attention, with a cache that grows.
    Attention,
    /// Gated DeltaNet, with a state of fixed size.
    Delta,
}

/// The shape of the attention layers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionConfig {
    /// Query heads.
    pub heads: usize,
    /// Key and value heads; a divisor of `heads`.
    pub kv_heads: usize,
    /// The size of every head.
    pub head_dim: usize,
    /// Whether the query, key and value projections have a bias.
    pub input_bias: bool,
    /// Whether the output projection has a bias.
    pub output_bias: bool,
    /// Whether queries and keys are normalised per head.
    pub qk_norm: bool,
    /// Whether the query projection also gives a sigmoid gate for the output.
    pub gated: bool,
}

/// The shape of the Gated DeltaNet layers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeltaConfig {
    /// Query and key heads; a divisor of `value_heads`.
    pub key_heads: usize,
    /// The size of a query or key head.
    pub key_dim: usize,
    /// Value heads.
    pub value_heads: usize,
    /// The size of a value head.
    pub value_dim: usize,
    /// Taps of the causal convolution.
    pub conv_taps: usize,
}

impl DeltaConfig {
    /// The channels of the convolution: queries, keys and values, side by side.
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim
    }
}

/// The shape of the vision tower, and the tokens that stand for its rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VisionConfig {
    /// Transformer blocks.
    pub depth: usize,
    /// The width of a patch's state.
    pub hidden_size: usize,
    /// The width inside each MLP.
    pub intermediate_size: usize,
    /// Attention heads.
    pub heads: usize,
    /// The side of a patch, in pixels.
    pub patch_size: usize,
    /// Frames in a patch.
    pub patch_frames: usize,
    /// The side of the block of patches that makes one token.
    pub merge_size: usize,
    /// The side of the square table of learned positions.
    pub position_side: usize,
    /// The token that an image's rows replace.
    pub image_token: u32,
    /// The token that a video's rows replace.
    pub video_token: u32,
}

/// A model's architecture.
#[derive(Clone, Debug)]
pub struct Config {
    /// The architecture's name.
    pub family: Family,
    /// Rows of the embedding, and logits a position.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The width inside each MLP.
    pub intermediate_size: usize,
    /// The kind of each layer, in order.
    pub layers: Vec<LayerKind>,
    /// The attention layers' shape.
    pub attention: AttentionConfig,
    /// The Gated DeltaNet layers' shape; all zero in a family that has none.
    pub delta: DeltaConfig,
    /// Rotary positions.
    pub rope: RopeConfig,
    /// The epsilon of every RMS norm.
    pub norm_eps: f64,
    /// Whether the MLP's projections have a bias.
    pub mlp_bias: bool,
    /// Whether the embedding also serves as the output projection.
    pub tied_embedding: bool,
    /// The most tokens that a sequence may hold.
    pub context: usize,
    /// Whether a multi-token prediction layer is announced. The weights may still lack it.
    pub mtp: bool,
    /// The vision tower, if one is announced. The weights may still lack it.
    pub vision: Option<VisionConfig>,
    /// The format of matrices in MLX's affine quantization.
    pub quantization: Option<Quantization>,
    json: Map<String, Value>,
}

impl Config {
    /// Reads `config.json` in a model folder. A feature that is not implemented is an error.
    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join("config.json");
        Self::parse(&file, read_json(&file)?)
    }

    /// Checks a configuration that is already parsed.
    pub fn from_json(json: Map<String, Value>) -> Result<Self> {
        Self::parse(Path::new("config.json"), json)
    }

    /// The published configuration of Qwen3.8-27B.
    pub fn qwen3_8_27b() -> Self {
        let json = json!({
            "model_type": "qwen3_5", "image_token_id": 248056, "video_token_id": 248057,
            "text_config": {
                "vocab_size": 248320, "hidden_size": 5120, "intermediate_size": 17408,
                "num_hidden_layers": 64, "full_attention_interval": 4, "mtp_num_hidden_layers": 1,
                "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256,
                "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_conv_kernel_dim": 4,
                "linear_num_value_heads": 48, "linear_value_head_dim": 128,
                "max_position_embeddings": 262144, "eos_token_id": 248044,
                "rope_parameters": {"rope_theta": 1e7, "partial_rotary_factor": 0.25},
            },
            "vision_config": {
                "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16,
                "patch_size": 16, "temporal_patch_size": 2, "spatial_merge_size": 2,
                "num_position_embeddings": 2304, "out_hidden_size": 5120,
            },
        });
        let json = json.as_object().cloned().unwrap_or_default();
        Self::from_json(json).expect("the built-in configuration is valid")
    }

    /// The JSON that this configuration was read from.
    pub fn json(&self) -> &Map<String, Value> {
        &self.json
    }

    /// The bytes of keys and values that one token of one sequence adds to a cache.
    pub fn kv_bytes_per_token(&self, dtype: Dtype) -> usize {
        let AttentionConfig { kv_heads, head_dim, .. } = self.attention;
        self.count(LayerKind::Attention) * 2 * kv_heads * head_dim * dtype.size()
    }

    /// The bytes of recurrent state and convolution history that one sequence holds.
    pub fn state_bytes(&self, dtype: Dtype) -> usize {
        let delta = &self.delta;
        let state = delta.value_heads * delta.value_dim * delta.key_dim * Dtype::F32.size();
        let history = delta.conv_taps.saturating_sub(1) * delta.channels() * dtype.size();
        self.count(LayerKind::Delta) * (state + history)
    }

    /// The number of layers of one kind.
    pub fn count(&self, kind: LayerKind) -> usize {
        self.layers.iter().filter(|&&layer| layer == kind).count()
    }

    fn parse(file: &Path, json: Map<String, Value>) -> Result<Self> {
        let root = Fields::new(file, &json);
        let family = match root.text("model_type")? {
            Some("qwen3_5" | "qwen3_5_text") => Family::Qwen35,
            Some("qwen3") => Family::Qwen3,
            Some("qwen2") => Family::Qwen2,
            Some("llama") => Family::Llama,
            Some(_) => return Err(root.refuse("model_type", "qwen3_5, qwen3, qwen2 and llama")),
            None => return Err(root.invalid("model_type", "is missing")),
        };
        let hybrid = family == Family::Qwen35;
        let text = root.object("text_config")?.unwrap_or_else(|| root.clone());
        refuse_other_features(&text)?;
        let hidden_size = text.size("hidden_size", MAX_WIDTH)?;
        let attention = attention(&text, family, hidden_size)?;
        let tied = root.flag("tie_word_embeddings")?.or(text.flag("tie_word_embeddings")?);
        let default_context = if family == Family::Llama { 2048 } else { 32768 };
        let context =
            text.whole("max_position_embeddings", 1, MAX_CONTEXT)?.unwrap_or(default_context);
        let rope = RopeConfig::parse(&text, hybrid, attention.head_dim, context)?;
        Ok(Self {
            family,
            vocab_size: text.size("vocab_size", MAX_WIDTH)?,
            hidden_size,
            intermediate_size: text.size("intermediate_size", MAX_WIDTH)?,
            layers: layers(&text, hybrid)?,
            attention,
            delta: if hybrid { delta(&text)? } else { DeltaConfig::default() },
            rope,
            norm_eps: text.positive("rms_norm_eps")?.unwrap_or(1e-6),
            mlp_bias: family == Family::Llama && text.flag("mlp_bias")?.unwrap_or(false),
            tied_embedding: tied.unwrap_or(false),
            context: context.max(rope.extended_context()),
            mtp: hybrid && text.whole("mtp_num_hidden_layers", 0, 1)? == Some(1),
            vision: if hybrid { vision(&root, hidden_size)? } else { None },
            quantization: Quantization::parse(&root)?,
            json,
        })
    }
}

/// Ignoring any of these would give fluent but wrong output.
fn refuse_other_features(text: &Fields) -> Result<()> {
    for key in ["hidden_act", "output_gate_type"] {
        if !matches!(text.text(key)?, None | Some("silu" | "swish")) {
            return Err(text.refuse(key, "\"silu\""));
        }
    }
    let switches = [
        "use_sliding_window",
        "rope_interleaved",
        "rope_traditional",
        "mtp_use_dedicated_embeddings",
    ];
    for key in switches {
        text.require(key, false)?;
    }
    text.require("attn_output_gate", true)?;
    text.require("num_experts", 0)?;
    text.require("num_local_experts", 0)
}

fn layers(text: &Fields, hybrid: bool) -> Result<Vec<LayerKind>> {
    let count = text.size("num_hidden_layers", MAX_LAYERS)?;
    let Some(names) = text.typed("layer_types", "a list", Value::as_array)? else {
        let interval = text.whole("full_attention_interval", 1, MAX_LAYERS)?.unwrap_or(4);
        let recurrent = |layer: usize| hybrid && !layer.is_multiple_of(interval);
        let kind = |layer| if recurrent(layer) { LayerKind::Delta } else { LayerKind::Attention };
        return Ok((1..=count).map(kind).collect());
    };
    if names.len() != count {
        let problem = format!("lists {} layers, but num_hidden_layers is {count}", names.len());
        return Err(text.invalid("layer_types", problem));
    }
    let kind = |name: &Value| match name.as_str() {
        Some("full_attention") => Ok(LayerKind::Attention),
        Some("linear_attention") if hybrid => Ok(LayerKind::Delta),
        _ => Err(text.invalid("layer_types", format!("holds {name}, which is not implemented"))),
    };
    names.iter().map(kind).collect()
}

fn attention(text: &Fields, family: Family, hidden_size: usize) -> Result<AttentionConfig> {
    let heads = text.size("num_attention_heads", MAX_HEADS)?;
    let kv_heads = text.whole("num_key_value_heads", 1, MAX_HEADS)?.unwrap_or(heads);
    if !heads.is_multiple_of(kv_heads) {
        let problem = format!("is {kv_heads}, which does not divide the {heads} attention heads");
        return Err(text.invalid("num_key_value_heads", problem));
    }
    let default_head_dim = match family {
        Family::Qwen35 => 256,
        Family::Qwen3 => 128,
        Family::Qwen2 | Family::Llama => hidden_size / heads,
    };
    let bias = text.flag("attention_bias")?.unwrap_or(false);
    Ok(AttentionConfig {
        heads,
        kv_heads,
        head_dim: text.whole("head_dim", 1, MAX_HEADS)?.unwrap_or(default_head_dim),
        input_bias: bias || family == Family::Qwen2,
        output_bias: bias && family != Family::Qwen2,
        qk_norm: matches!(family, Family::Qwen35 | Family::Qwen3),
        gated: family == Family::Qwen35,
    })
}

fn delta(text: &Fields) -> Result<DeltaConfig> {
    let delta = DeltaConfig {
        key_heads: text.size("linear_num_key_heads", MAX_HEADS)?,
        key_dim: text.size("linear_key_head_dim", MAX_HEADS)?,
        value_heads: text.size("linear_num_value_heads", MAX_HEADS)?,
        value_dim: text.size("linear_value_head_dim", MAX_HEADS)?,
        // With one tap the two layouts of the convolution could not be told apart.
        conv_taps: text.whole("linear_conv_kernel_dim", 2, 16)?.unwrap_or(4),
    };
    if !delta.value_heads.is_multiple_of(delta.key_heads) {
        let problem = format!("does not divide the {} value heads", delta.value_heads);
        return Err(text.invalid("linear_num_key_heads", problem));
    }
    Ok(delta)
}

fn vision(root: &Fields, text_width: usize) -> Result<Option<VisionConfig>> {
    let Some(fields) = root.object("vision_config")? else { return Ok(None) };
    fields.require("hidden_act", "gelu_pytorch_tanh")?;
    fields.require("in_channels", 3)?;
    fields.require("deepstack_visual_indexes", json!([]))?;
    fields.require("out_hidden_size", text_width)?;
    let positions = fields.size("num_position_embeddings", MAX_WIDTH)?;
    if positions.isqrt().pow(2) != positions {
        return Err(fields.invalid("num_position_embeddings", "must be a square"));
    }
    let vision = VisionConfig {
        depth: fields.size("depth", MAX_LAYERS)?,
        hidden_size: fields.size("hidden_size", 1 << 16)?,
        intermediate_size: fields.size("intermediate_size", MAX_WIDTH)?,
        heads: fields.size("num_heads", MAX_HEADS)?,
        patch_size: fields.size("patch_size", 64)?,
        patch_frames: fields.size("temporal_patch_size", 8)?,
        merge_size: fields.size("spatial_merge_size", 8)?,
        position_side: positions.isqrt(),
        image_token: root.size("image_token_id", MAX_WIDTH)? as u32,
        video_token: root.size("video_token_id", MAX_WIDTH)? as u32,
    };
    if !vision.hidden_size.is_multiple_of(4 * vision.heads) {
        return Err(fields.invalid("hidden_size", "must be a multiple of 4 times num_heads"));
    }
    Ok(Some(vision))
}
