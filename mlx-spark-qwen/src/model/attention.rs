//! Causal attention with grouped heads, and Qwen's optional norms and output gate.

use mlx_spark_array::{Array, Dtype, Result};
use mlx_spark_nn::{Projection, module};
use mlx_spark_ops::fast::{self, AttentionOptions};
use mlx_spark_ops::{multiply, sigmoid};

use super::Parts;
use super::block::Norm;
use super::cache::KeyValues;
use super::pass::Pass;
use crate::axes::{dims, last_steps, narrow, swap_heads_and_steps};
use crate::config::{AttentionConfig, Config};

pub(super) struct Attention {
    q_proj: Projection,
    k_proj: Projection,
    v_proj: Projection,
    o_proj: Projection,
    q_norm: Option<Norm>,
    k_norm: Option<Norm>,
    shape: AttentionConfig,
}

module!(Attention { q_proj, k_proj, v_proj, o_proj, q_norm, k_norm });

impl Attention {
    pub fn assemble(parts: &mut dyn Parts, path: &str, config: &Config) -> Result<Self> {
        let at = |name: &str| format!("{path}.{name}");
        let shape = config.attention;
        let (width, bias) = (config.hidden_size, shape.input_bias);
        let (queries, keys) = (shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim);
        let mut norm = |name| {
            shape
                .qk_norm
                .then(|| Norm::assemble(parts, &at(name), shape.head_dim, config))
                .transpose()
        };
        Ok(Self {
            q_norm: norm("q_norm")?,
            k_norm: norm("k_norm")?,
            q_proj: parts.projection(
                &at("q_proj"),
                width,
                queries * (1 + usize::from(shape.gated)),
                bias,
            )?,
            k_proj: parts.projection(&at("k_proj"), width, keys, bias)?,
            v_proj: parts.projection(&at("v_proj"), width, keys, bias)?,
            o_proj: parts.projection(&at("o_proj"), queries, width, shape.output_bias)?,
            shape,
        })
    }

    /// The output for the last `wanted` steps of `x`.
    pub fn forward(
        &self,
        x: &Array,
        wanted: usize,
        pass: &Pass,
        cache: Option<&mut KeyValues>,
    ) -> Result<Array> {
        let AttentionConfig { heads, kv_heads, head_dim, gated, .. } = self.shape;
        let [batch, steps, _] = dims(x)?;
        let positioned = |x: Array, norm: &Option<Norm>| {
            let normed = norm.as_ref().map(|norm| norm.forward(&x)).transpose()?;
            pass.rotate(&swap_heads_and_steps(&normed.unwrap_or(x))?)
        };

        let kv_shape = [batch, steps, kv_heads, head_dim];
        let mut keys = positioned(self.k_proj.forward(x)?.reshape(&kv_shape)?, &self.k_norm)?;
        let mut values = swap_heads_and_steps(&self.v_proj.forward(x)?.reshape(&kv_shape)?)?;
        if let Some(cache) = cache {
            (keys, values) = cache.append(&keys, &values, pass.start, pass.capacity)?;
        }

        // A gated head's outputs are its query followed by its gate.
        let per_head = head_dim * (1 + usize::from(gated));
        let projected = self
            .q_proj
            .forward(&last_steps(x, wanted)?)?
            .reshape(&[batch, wanted, heads, per_head])?;
        let queries = positioned(narrow(&projected, 3, 0..head_dim)?, &self.q_norm)?;

        let scale = (head_dim as f32).powf(-0.5);
        let options =
            AttentionOptions { mask: pass.visible_keys.as_ref(), ..AttentionOptions::CAUSAL };
        let attended =
            fast::scaled_dot_product_attention(&queries, &keys, &values, scale, options)?;
        let mut attended = swap_heads_and_steps(&attended)?;
        if gated {
            let gate = sigmoid(&narrow(&projected, 3, head_dim..per_head)?.astype(Dtype::F32)?)?;
            attended = multiply(attended.astype(Dtype::F32)?, gate)?.astype(x.dtype())?;
        }
        self.o_proj.forward(&attended.reshape(&[batch, wanted, heads * head_dim])?)
    }
}
