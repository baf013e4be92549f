//! Multi-head attention and the encoder-decoder Transformer, with MLX's parameter names.

use mlx_spark_array::{Array, Result, bail, ensure};
use mlx_spark_ops as ops;

use crate::{Dropout, Layer, LayerNorm, Linear, Projection, activations, functional, module};

/// [`functional::multi_head_attention`] between learned projections.
pub struct MultiHeadAttention {
    /// How many heads the projected features are split into.
    pub num_heads: usize,
    /// Projects the queries.
    pub query_proj: Projection,
    /// Projects the keys.
    pub key_proj: Projection,
    /// Projects the values.
    pub value_proj: Projection,
    /// Projects the joined heads.
    pub out_proj: Projection,
}

module!(MultiHeadAttention { query_proj, key_proj, value_proj, out_proj });

impl MultiHeadAttention {
    /// A layer whose inputs and output all have `dims` features. Replace a projection to vary that.
    pub fn new(dims: usize, num_heads: usize, bias: bool) -> Result<Self> {
        let divides = num_heads > 0 && dims.is_multiple_of(num_heads);
        ensure!(divides, "multi_head_attention", "cannot split {dims} into {num_heads} heads");
        let projection = || Linear::new(dims, dims, bias).map(Projection::new);
        Ok(Self {
            num_heads,
            query_proj: projection()?,
            key_proj: projection()?,
            value_proj: projection()?,
            out_proj: projection()?,
        })
    }

    /// Attends from each query to the keys that `mask` allows.
    pub fn forward(
        &self,
        queries: &Array,
        keys: &Array,
        values: &Array,
        mask: Option<&Array>,
    ) -> Result<Array> {
        self.out_proj.forward(&functional::multi_head_attention(
            &self.query_proj.forward(queries)?,
            &self.key_proj.forward(keys)?,
            &self.value_proj.forward(values)?,
            self.num_heads,
            mask,
        )?)
    }
}

/// The shape of a Transformer's layers.
#[derive(Clone, Copy, Debug)]
pub struct TransformerConfig {
    /// The features of each position.
    pub dims: usize,
    /// The heads of each attention.
    pub num_heads: usize,
    /// The hidden features of each MLP.
    pub mlp_dims: usize,
    /// The probability of dropout after attention and inside the MLP.
    pub dropout: f64,
    /// The MLP's activation.
    pub activation: fn(&Array) -> Result<Array>,
    /// Whether each norm comes before its branch rather than after the sum.
    pub norm_first: bool,
    /// Whether the backward pass recomputes each layer instead of keeping its activations.
    pub checkpoint: bool,
}

impl TransformerConfig {
    /// Pre-norm layers with a ReLU MLP four times as wide, and no dropout.
    pub fn new(dims: usize, num_heads: usize) -> Self {
        Self {
            dims,
            num_heads,
            mlp_dims: dims.saturating_mul(4),
            dropout: 0.0,
            activation: activations::relu,
            norm_first: true,
            checkpoint: false,
        }
    }
}

/// An encoder layer, or a decoder layer: the same with attention to a memory in the middle.
struct Block {
    encoder: Option<MultiHeadAttention>,
    decoder: Option<MultiHeadAttention>,
    cross_attention: Option<MultiHeadAttention>,
    ln1: LayerNorm,
    ln2: LayerNorm,
    ln3: Option<LayerNorm>,
    linear1: Projection,
    linear2: Projection,
    dropout: Dropout,
}

module!(Block {
    encoder as "attention",
    decoder as "self_attention",
    cross_attention, ln1, ln2, ln3, linear1, linear2, dropout,
});

const NORM_EPS: f64 = 1e-5;

impl Block {
    fn new(config: &TransformerConfig, decodes: bool) -> Result<Self> {
        let TransformerConfig { dims, num_heads, mlp_dims, .. } = *config;
        let attention = |wanted: bool| {
            wanted.then(|| MultiHeadAttention::new(dims, num_heads, false)).transpose()
        };
        let norm = || LayerNorm::new(dims, NORM_EPS);
        Ok(Self {
            encoder: attention(!decodes)?,
            decoder: attention(decodes)?,
            cross_attention: attention(decodes)?,
            ln1: norm()?,
            ln2: norm()?,
            ln3: decodes.then(norm).transpose()?,
            linear1: Projection::new(Linear::new(dims, mlp_dims, true)?),
            linear2: Projection::new(Linear::new(mlp_dims, dims, true)?),
            dropout: Dropout::new(config.dropout)?,
        })
    }

    fn forward(
        &self,
        config: &TransformerConfig,
        mut x: Array,
        mask: Option<&Array>,
        memory: Option<(&Array, Option<&Array>)>,
    ) -> Result<Array> {
        let residual =
            |x: &Array, norm: &LayerNorm, branch: &dyn Fn(&Array) -> Result<Array>| match config
                .norm_first
            {
                true => ops::add(x, branch(&norm.forward(x)?)?),
                false => norm.forward(&ops::add(x, branch(x)?)?),
            };
        let drop = |y: Array| self.dropout.forward(&y);
        for attention in self.encoder.iter().chain(&self.decoder) {
            x = residual(&x, &self.ln1, &|y| drop(attention.forward(y, y, y, mask)?))?;
        }
        match (&self.cross_attention, memory) {
            (Some(attention), Some((memory, mask))) => {
                x = residual(&x, &self.ln2, &|y| {
                    drop(attention.forward(y, memory, memory, mask)?)
                })?;
            }
            (None, None) => {}
            _ => bail!(Value, "transformer", "a decoder needs a memory, and an encoder takes none"),
        }
        residual(&x, self.ln3.as_ref().unwrap_or(&self.ln2), &|y| {
            self.linear2.forward(&drop((config.activation)(&self.linear1.forward(y)?)?)?)
        })
    }
}

/// Encoder or decoder layers, and a final norm.
pub struct TransformerStack {
    layers: Vec<Block>,
    ln: LayerNorm,
    config: TransformerConfig,
}

module!(TransformerStack { layers, ln });

impl TransformerStack {
    /// Layers of self-attention and an MLP.
    pub fn encoder(layers: usize, config: TransformerConfig) -> Result<Self> {
        Self::new(layers, config, false)
    }

    /// Layers of self-attention, attention to a memory, and an MLP.
    pub fn decoder(layers: usize, config: TransformerConfig) -> Result<Self> {
        Self::new(layers, config, true)
    }

    fn new(layers: usize, config: TransformerConfig, decodes: bool) -> Result<Self> {
        let layers = (0..layers).map(|_| Block::new(&config, decodes)).collect::<Result<_>>()?;
        Ok(Self { layers, ln: LayerNorm::new(config.dims, NORM_EPS)?, config })
    }

    /// Applies the layers to `[batch, length, dims]`. A decoder takes a `memory`, with its own mask.
    pub fn forward(
        &self,
        x: &Array,
        mask: Option<&Array>,
        memory: Option<(&Array, Option<&Array>)>,
    ) -> Result<Array> {
        let mut x = x.clone();
        for layer in &self.layers {
            let apply = || layer.forward(&self.config, x, mask, memory);
            x = match self.config.checkpoint {
                true => mlx_spark_transforms::checkpoint(|| Ok(vec![apply()?]))?.swap_remove(0),
                false => apply()?,
            };
        }
        self.ln.forward(&x)
    }
}

/// A decoder that attends to an encoder's output.
pub struct Transformer {
    /// Turns the source into the memory.
    pub encoder: TransformerStack,
    /// Turns the target and the memory into the output.
    pub decoder: TransformerStack,
}

module!(Transformer { encoder, decoder });

impl Transformer {
    /// A model with these numbers of layers.
    pub fn new(encoders: usize, decoders: usize, config: TransformerConfig) -> Result<Self> {
        let encoder = TransformerStack::encoder(encoders, config)?;
        Ok(Self { encoder, decoder: TransformerStack::decoder(decoders, config)? })
    }

    /// Encodes `source` and decodes `target` against it. The masks are those of the source's
    /// attention, the target's, and the target's attention to the source.
    pub fn forward(
        &self,
        source: &Array,
        target: &Array,
        [source_mask, target_mask, memory_mask]: [Option<&Array>; 3],
    ) -> Result<Array> {
        let memory = self.encoder.forward(source, source_mask, None)?;
        self.decoder.forward(target, target_mask, Some((&memory, memory_mask)))
    }
}
